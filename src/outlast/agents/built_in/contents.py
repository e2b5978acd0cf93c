"""What a model is shown of a file: its text or its picture, and never raw bytes."""

import asyncio
import contextlib
import posixpath

from outlast.core.errors import OutlastError
from outlast.core.files import IMAGES, MAX_FILE_BYTES, PDF, File, detected

_DOCUMENTS = (".pdf", ".docx", ".pptx", ".xlsx", ".xlsm", ".xls", ".odt", ".ods", ".epub")


def text_in(name: str, data: bytes) -> str | None:
    """Return None for a file that is not text. A log with colour codes is text."""
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in data and not data.startswith(b"%PDF-"):
            return data.decode()
    encoding = detected(name, data)[1]
    return data.decode(encoding, errors="replace") if encoding else None


async def content_of(path: str, data: bytes) -> str | File:
    """Raises `ValueError` for a file that has neither a text nor a picture."""
    return await asyncio.to_thread(_content_of, path, data)


def _content_of(path: str, data: bytes) -> str | File:
    from outlast.services.model_setup import document_text

    if (text := text_in(path, data)) is not None:
        return text
    name, media_type = posixpath.basename(path), detected(path, data)[0]
    if media_type in (*IMAGES, PDF) and len(data) <= MAX_FILE_BYTES:
        return File(name=name, data=data)
    cause = "which cannot be shown."
    if name.lower().endswith(_DOCUMENTS):
        try:
            return document_text(name, data)
        except OutlastError as error:
            cause = f"whose text cannot be had. {error.message}"
    raise ValueError(f"{path} is {len(data):,} bytes of {media_type}, {cause}")
