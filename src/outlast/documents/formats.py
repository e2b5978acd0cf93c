"""Reading files. Each format becomes Markdown or plain text, in parts that can be cited."""

import codecs
import importlib
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from outlast.core.documents import Parsed
from outlast.core.errors import OutlastError
from outlast.core.extras import needing
from outlast.documents.files import MAX_FILE_BYTES, DocumentFile

_READERS = {
    "pdf.read": ".pdf",
    "word.read": ".docx",
    "slides.read": ".pptx",
    "workbooks.read_xlsx": ".xlsx .xlsm",
    "workbooks.read_xls": ".xls",
    "open_document.read_text": ".odt",
    "open_document.read_sheets": ".ods",
    "web.read_page": ".html .htm .xhtml",
    "web.read_book": ".epub",
    "mail.read": ".eml",
    "texts.read_markdown": ".md .markdown .mdx",
    "texts.read_text": ".txt .text .log .rst",
    "texts.read_json": ".json .jsonl .ndjson",
    "separated.read": ".csv .tsv",
}
"""Each is imported only for a file of its kind, because the libraries are slow to load."""
_READER_OF = {suffix: name for name, suffixes in _READERS.items() for suffix in suffixes.split()}
_ON_SCANS = "To read scans, bind a model as [models.vision], or install the extra `ocr` for OCR."
_NOT_TEXT = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\ud800-\udfff\u200b\ufeff\ufffe]")
_LINE_END = re.compile(r"\r\n?|[\x0b\x0c\x85\u2028\u2029]")


def admit(name: str, size: int) -> str:
    """The reader of a file, if its name and size allow it to be read."""
    file, suffix = DocumentFile(name, b""), PurePosixPath(name).suffix.lower()
    if suffix in (".doc", ".ppt"):
        raise file.fault("document_unsupported", f"it is in an old format. Save it as {suffix}x")
    if suffix not in _READER_OF:
        raise file.fault("document_unsupported", f"its name ends in none of {' '.join(_READER_OF)}")
    if size > MAX_FILE_BYTES:
        raise file.too_large(f"{MAX_FILE_BYTES // 2**20} MiB")
    if not size:
        raise file.fault("document_empty", "it is empty")
    return _READER_OF[suffix]


def read(file: DocumentFile) -> Parsed:
    """Read a file in this process. A server uses `isolation.parse`, and then `finished`."""
    module, _, function = admit(file.name, len(file.data)).partition(".")
    checked_encoding(file.encoding)
    try:
        with needing("rag", "Reading files"):
            reader = getattr(importlib.import_module(f"outlast.documents.{module}"), function)
            return tidied(file, reader(file))
    except (OutlastError, MemoryError):
        raise
    except RecursionError:
        raise file.fault("document_too_large", "it nests too deeply") from None
    except Exception as error:  # The libraries may raise any exception for a broken file.
        problem = f"it is damaged, or not what its name says ({error!s:.200})"
        raise file.fault("document_unreadable", problem) from None


def tidied(file: DocumentFile, parsed: Parsed) -> Parsed:
    """Clean the text, and say what was left out."""
    file.require_characters(sum(len(part.text) for part in parsed.parts))
    parts = [part.model_copy(update={"text": cleaned(part.text)}) for part in parsed.parts]
    hidden = ", ".join(f"{what}: {count:,}" for what, count in file.left_out.items())
    report = [f"What is hidden was left out ({hidden})."] if hidden else []
    return parsed.model_copy(update={"parts": parts, "warnings": [*file.warnings, *report]})


def finished(file: DocumentFile, parsed: Parsed, advice: str = _ON_SCANS) -> Parsed:
    """Drop the parts that have no text, and report the pages that gave none."""
    if not (kept := [part for part in parsed.parts if any(map(str.isalnum, part.text))]):
        notes = [*parsed.warnings, *[advice] * bool(parsed.scans)]
        raise file.fault("document_empty", " ".join(["it has no text.", *notes]).removesuffix("."))
    empty = sorted({p.page for p in parsed.parts if p.page} - {p.page for p in kept})
    blank = [page for page in empty if page not in parsed.scans]
    warnings = [
        *parsed.warnings,
        *[f"No text on page {listed(blank)}."] * bool(blank),
        *[f"Page {listed(parsed.scans)} is a scan, and was not read. {advice}"]
        * bool(parsed.scans),
    ]
    return parsed.model_copy(update={"parts": kept, "empty_pages": empty, "warnings": warnings})


def listed(pages: Sequence[int]) -> str:
    return ", ".join(map(str, pages[:30])) + (", ..." if pages[30:] else "")


def cleaned(text: str) -> str:
    return _NOT_TEXT.sub("", _LINE_END.sub("\n", text)).strip()


def checked_encoding(encoding: str | None) -> str | None:
    try:
        "".encode(encoding or "utf-8")
        return encoding and codecs.lookup(encoding).name
    except (LookupError, ValueError):
        problem = f"{encoding!r:.100} is no encoding. Give one such as utf-8, cp1252 or shift_jis."
        raise OutlastError("request_invalid", problem) from None
