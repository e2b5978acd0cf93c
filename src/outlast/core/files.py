"""Files in a conversation: as authors give them, and as a stored message refers to them."""

import asyncio
import base64
import hashlib
import mimetypes
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import ConfigDict, Field

from outlast.core.codec import Record
from outlast.core.errors import OutlastError, UsageError
from outlast.core.key_prefixes import ATTACHMENTS

MAX_FILE_BYTES = 10 * 2**20
MAX_FILES = 20
"""In one message, or in one tool's result."""
PDF = "application/pdf"
BINARY = "application/octet-stream"
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff\"<>]")


class File(Record):
    """A file of any type, for `runtime.send(files=)` or as a tool's result.

    The file's type and a text's encoding are detected from its bytes. The size limit is 10 MiB.

    Example:
        ```python
        orders = File(name="orders.csv", data=b"id,total")
        await runtime.send("clerk", "Compare these.", files=[orders, File.read("invoice.pdf")])
        ```
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    type: Literal["outlast.file"] = "outlast.file"
    """Marks a file in a tool's result, once that result is JSON."""
    name: str
    """The file name that the model sees, such as `orders.csv`."""
    data: bytes = Field(repr=False)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a local file. Raises `OutlastError` if it is unreadable or too large."""
        path = Path(path)
        try:
            with path.open("rb") as opened:
                data = opened.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            problem = f"The file {path} cannot be read: {error.strerror}."
            raise OutlastError("request_invalid", problem) from None
        _require_size(path.name, data)
        return cls(name=path.name, data=data)

    @classmethod
    def from_base64(cls, name: str | None, text: str) -> Self:
        """Create a file from base64 text, or from a `data:` URL that contains base64."""
        name, encoded = name or "file", text.partition(",")[2] if text.startswith("data:") else text
        try:
            return cls(
                name=name, data=base64.b64decode("".join(encoded.split()), b"-_", validate=True)
            )
        except ValueError:
            raise OutlastError(
                "request_invalid", f"The file {name!r:.200} is not in base64."
            ) from None


class Attachment(Record):
    """A message's reference to a file. The bytes are stored with the conversation's files."""

    name: str
    media_type: str
    size: int
    """The size in bytes."""
    sha256: str
    encoding: str | None = None
    """The text encoding. None if the file is not text."""
    area: str | None = None
    """The storage key prefix, if it is not that of the message's own conversation.

    It is an earlier run's if a client sends that run's reply back as part of its history.
    """
    owner: str | None = Field(default=None, exclude_if=lambda owner: not owner)
    """The agent that has the bytes, if that is another."""
    data: bytes | None = Field(default=None, exclude=True, repr=False)
    """The bytes, while they are being stored or sent to a model. None in a stored message."""

    @classmethod
    def of(cls, file: File) -> Self:
        _require_size(file.name, file.data)
        media_type, encoding = detected(name := plain_name(file.name), file.data)
        return cls(
            name=name,
            media_type=media_type,
            size=len(file.data),
            sha256=hashlib.sha256(file.data).hexdigest(),
            encoding=encoding,
            data=file.data,
        )

    @property
    def kind(self) -> Literal["text", "pdf", "image", "other"]:
        if self.media_type == PDF:
            return "pdf"
        return "text" if self.encoding else "image" if self.media_type in IMAGES else "other"

    @property
    def path(self) -> str:
        """The path among the conversation's files. The same file always has the same path."""
        return f"{ATTACHMENTS}/{self.sha256[:12]}/{self.name}"


def attachments_of(files: Sequence[File]) -> list[Attachment]:
    if len(files) > MAX_FILES:
        raise OutlastError("request_invalid", f"A message may carry {MAX_FILES} files at most.")
    return [Attachment.of(file) for file in files]


def sent_files(files: Sequence[File]) -> list[Attachment]:
    """Convert the files of an incoming message."""
    if empty := next((file for file in files if not file.data), None):
        raise OutlastError("request_invalid", f"The file {empty.name!r:.200} is empty.")
    return attachments_of(files)


async def given_files(files: Sequence[File | str | os.PathLike[str]]) -> list[Attachment]:
    """Convert the files that an author's code sends, reading those that are paths."""
    if not isinstance(files, list | tuple) or not all(
        isinstance(file, File | str | os.PathLike) for file in files
    ):
        raise UsageError("files= takes a list of paths, or of File(name=, data=).")
    read = (file if isinstance(file, File) else File.read(file) for file in files)
    return await asyncio.to_thread(lambda: sent_files([*read])) if files else []


def plain_name(given: str) -> str:
    """Return the last part of a path, in a form that is safe among a conversation's files."""
    name = _NOT_IN_A_NAME.sub("_", re.split(r"[/\\]", given)[-1]).strip()[-150:]
    return name if name.strip(".") else "file"


def detected(name: str, data: bytes) -> tuple[str, str | None]:
    """Return a file's media type, and its encoding if it is text."""
    import chardet

    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=MAX_FILE_BYTES,
        exclude_encodings=["utf-7"],
    )
    named = mimetypes.guess_type(name)[0] or ""
    is_named = found["encoding"] and named.startswith("text/")
    return named if is_named else found["mime_type"] or BINARY, found["encoding"]


def _require_size(name: str, data: bytes) -> None:
    if len(data) > MAX_FILE_BYTES:
        problem = f"The file {name!r:.200} is over the limit of {MAX_FILE_BYTES // 2**20} MiB."
        raise OutlastError("value_too_large", problem)
