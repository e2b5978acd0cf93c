"""Reading a multipart form one part at a time.

Starlette's own reader keeps every file open until the end, which fails with thousands of files.
"""

from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import IO

from python_multipart import MultipartParser
from python_multipart.exceptions import MultipartParseError
from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from outlast.core.errors import OutlastError

IN_MEMORY = 2**20


@dataclass
class FormPart:
    content: IO[bytes] = field(default_factory=lambda: SpooledTemporaryFile(IN_MEMORY))  # noqa: SIM115
    name: str = ""
    filename: str | None = None


async def form_parts(request: Request) -> AsyncGenerator[FormPart]:
    """Yield the parts of a form. Each part is closed when the next part is requested."""
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind != b"multipart/form-data" or b"boundary" not in options:
        raise OutlastError("request_invalid", "The body must be multipart/form-data.")
    reader = _Reader(options[b"boundary"])
    try:
        async for chunk in request.stream():
            reader.parser.write(chunk)
            while reader.complete:
                with (part := reader.complete.popleft()).content:
                    part.content.seek(0)
                    yield part
    except MultipartParseError as error:
        raise OutlastError("request_invalid", f"The form cannot be read: {error}.") from None
    finally:
        for part in (*reader.complete, reader.current):
            part.content.close()
    if not reader.has_ended:
        raise OutlastError("request_invalid", "The form is cut short.")


class _Reader:
    """Collects complete form parts from the callbacks of the multipart parser."""

    def __init__(self, boundary: bytes) -> None:
        self.current, self.complete, self.has_ended = FormPart(), deque[FormPart](), False
        self._name, self._value = bytearray(), bytearray()
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_part_data": self._add,
                "on_part_end": self._end_part,
                "on_end": self._end,
            },
        )

    def _end_header(self) -> None:
        if self._name.lower() == b"content-disposition":
            options = parse_options_header(bytes(self._value))[1]
            self.current.name = options.get(b"name", b"").decode(errors="replace")
            if b"filename" in options:
                self.current.filename = options[b"filename"].decode(errors="replace")
        self._name.clear()
        self._value.clear()

    def _add(self, data: bytes, start: int, end: int) -> None:
        self.current.content.write(data[start:end])

    def _end_part(self) -> None:
        self.complete.append(self.current)
        self.current = FormPart()

    def _end(self) -> None:
        self.has_ended = True
