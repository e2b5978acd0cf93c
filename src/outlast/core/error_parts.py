"""Storing an exception's arguments and fields: masked, limited in size, without request headers."""

import importlib
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from outlast.core import exact
from outlast.core.codec import Json, conformed
from outlast.core.redaction import redacted

MAX_PART = 2**20
"""The most characters or bytes that are kept of one string in an exception."""
MAX_BODY = 2**16
MAX_FAULTS = 100

_HTTP_CLIENTS = ("httpx", "httpx2")
_HEADERS = ("content-type", "retry-after")


class PartWriter(exact.Writer):
    """Writes exact forms, including those of nested exceptions and HTTP requests and responses."""

    def __init__(self, write_error: Callable[[BaseException], Json]) -> None:
        self._write_error = write_error

    def write(self, value: Any, depth: int = 0) -> Json:
        if type(value) in (str, bytes):
            value = redacted(value)[:MAX_PART]
        return super().write(value, depth)

    def other(self, value: Any) -> Json:
        if isinstance(value, BaseException):
            return {"$": "error", "failure": self._write_error(value)}
        client, name = type(value).__module__.partition(".")[0], type(value).__name__
        if client not in _HTTP_CLIENTS or name not in ("Request", "Response"):
            return super().other(value)
        if name == "Request":
            url = self.write(str(value.url))
            return {"$": "request", "client": client, "method": value.method, "url": url}
        return {
            "$": "response",
            "client": client,
            "status": value.status_code,
            "headers": {name: value.headers[name] for name in _HEADERS if name in value.headers},
            "body": self.write(_body_of(value)),
            "request": self.write(value._request),
        }


def _body_of(response: Any) -> bytes:
    body: bytes = getattr(response, "_content", b"")[: 2 * MAX_BODY]  # A stream may be unread.
    text = redacted(body.decode(errors="surrogateescape"))
    return bytes(text.encode(errors="surrogateescape")[:MAX_BODY])


class PartReader(exact.Reader):
    """Rebuilds the values that `PartWriter` has written."""

    def __init__(self, read_error: Callable[[Json], Exception]) -> None:
        super().__init__(lambda path: None, conformed)
        self._read_error = read_error

    def other(self, form: dict[str, Any]) -> object:
        if form["$"] == "error":
            return self._read_error(form["failure"])
        if form.get("client") not in _HTTP_CLIENTS:
            return super().other(form)
        client = importlib.import_module(form["client"])
        if form["$"] == "request":
            return client.Request(form["method"], form["url"])
        body, request = self.read(form["body"]), self.read(form["request"])
        return client.Response(
            form["status"], headers=form["headers"], content=body, request=request
        )


def faults_of(error: ValidationError, writer: PartWriter) -> Json:
    """Return the details of a Pydantic error, which does not keep them in Python attributes."""

    def written(value: object) -> Json:
        try:
            return writer.write(value)
        except Exception:
            return writer.write(repr(value))

    faults = error.errors(include_url=False)[:MAX_FAULTS]
    return {"title": error.title, "faults": [{k: written(v) for k, v in f.items()} for f in faults]}


def validation_error(stored: Json, reader: PartReader) -> ValidationError:
    faults = reader.read(stored["faults"])
    for fault in faults:
        try:
            ValidationError.from_exception_data("", [fault])
        except (KeyError, TypeError):  # The author has defined this error type.
            fault["type"] = PydanticCustomError(fault["type"], fault["msg"], fault.pop("ctx", None))
    return ValidationError.from_exception_data(stored["title"], faults)
