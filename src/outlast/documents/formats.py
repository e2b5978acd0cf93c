"""Reading files. Each format becomes Markdown or plain text, in parts that can be cited."""

import codecs
import re
from collections.abc import Callable
from pathlib import PurePosixPath

from outlast.core.documents import Parsed
from outlast.core.errors import OutlastError
from outlast.core.extras import needing
from outlast.documents.files import MAX_CHARACTERS, MAX_FILE_BYTES, DocumentFile

_KINDS = {
    "pdf": ".pdf",
    "word": ".docx",
    "slides": ".pptx",
    "workbook": ".xlsx .xlsm",
    "html": ".html .htm .xhtml",
    "markdown": ".md .markdown .mdx",
    "text": ".txt .text .log .rst",
    "separated": ".csv .tsv",
    "json": ".json .jsonl .ndjson",
}
_KIND_OF = {suffix: kind for kind, suffixes in _KINDS.items() for suffix in suffixes.split()}
_NOT_TEXT = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\ud800-\udfff\u200b\ufeff\ufffe]")
_LINE_END = re.compile(r"\r\n?|[\x0b\x0c\x85\u2028\u2029]")


def admit(name: str, size: int) -> str:
    """The kind of a file, if its name and size allow it to be read."""
    file, suffix = DocumentFile(name, b""), PurePosixPath(name).suffix.lower()
    if suffix in (".doc", ".xls", ".ppt"):
        raise file.fault("document_unsupported", f"it is in an old format. Save it as {suffix}x")
    if suffix not in _KIND_OF:
        raise file.fault("document_unsupported", f"its name ends in none of {' '.join(_KIND_OF)}")
    if size > MAX_FILE_BYTES:
        raise file.too_large(f"{MAX_FILE_BYTES // 2**20} MiB")
    if not size:
        raise file.fault("document_empty", "it is empty")
    return _KIND_OF[suffix]


def parse(name: str, data: bytes, encoding: str | None) -> Parsed:
    file = DocumentFile(name, data, checked_encoding(encoding))
    read = _reader(admit(name, len(data)))
    try:
        parsed = read(file)
    except OutlastError:
        raise
    except RecursionError:
        raise file.fault("document_too_large", "it nests too deeply") from None
    except Exception as error:  # The libraries may raise any exception for a broken file.
        problem = f"it is damaged, or not what its name says ({error!s:.200})"
        raise file.fault("document_unreadable", problem) from None
    return finished(file, parsed)


def finished(file: DocumentFile, parsed: Parsed) -> Parsed:
    """Clean the text, drop the parts that have none, and warn about empty pages."""
    if sum(len(part.text) for part in parsed.parts) > MAX_CHARACTERS:
        raise file.too_large(f"{MAX_CHARACTERS:,} characters")
    parts = [part.model_copy(update={"text": cleaned(part.text)}) for part in parsed.parts]
    if not (kept := [part for part in parts if any(map(str.isalnum, part.text))]):
        hint = ". If its pages are scans or pictures, run OCR on it first"
        raise file.fault(
            "document_empty", f"it has no text{hint if parts and parts[0].page else ''}"
        )
    empty = sorted({p.page for p in parts if p.page} - {p.page for p in kept})
    listed = ", ".join(map(str, empty[:30])) + (", ..." if empty[30:] else "")
    report = [f"No text on page {listed}: blank, or a scan or picture."] if empty else []
    return Parsed(parts=kept, empty_pages=empty, warnings=[*file.warnings, *report])


def cleaned(text: str) -> str:
    return _NOT_TEXT.sub("", _LINE_END.sub("\n", text)).strip()


def checked_encoding(encoding: str | None) -> str | None:
    try:
        "".encode(encoding or "utf-8")
        return encoding and codecs.lookup(encoding).name
    except (LookupError, ValueError):
        problem = f"{encoding!r:.100} is no encoding. Give one such as utf-8, cp1252 or shift_jis."
        raise OutlastError("request_invalid", problem) from None


def _reader(kind: str) -> Callable[[DocumentFile], Parsed]:
    with needing("rag", "Reading files"):
        from outlast.documents import office, pdf, tables, texts, word

    return {
        "pdf": pdf.read,
        "word": word.read,
        "slides": office.read_slides,
        "workbook": office.read_workbook,
        "html": texts.read_html,
        "markdown": texts.read_markdown,
        "text": texts.read_text,
        "separated": tables.read_separated,
        "json": texts.read_json,
    }[kind]
