"""Turns every failure into a response with an error code, in the format of its protocol."""

import contextlib

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from outlast import studio
from outlast.connect.errors import ConnectorError
from outlast.core.codec import Record
from outlast.core.credentials import ANONYMOUS
from outlast.core.error_codes import CATALOGUE, ErrorCode
from outlast.core.errors import OutlastError, path_of
from outlast.protocols import anthropic, openai
from outlast.protocols.http import failure, route


class ErrorDetail(Record):
    code: ErrorCode
    message: str


class ErrorBody(Record):
    error: ErrorDetail


def response_for(path: str, error: OutlastError) -> Response:
    if path.startswith(f"{openai.PREFIX}/"):
        return openai.error_response(error)
    if path.startswith("/anthropic/"):
        return anthropic.error_response(error)
    details = {"details": error.details} if isinstance(error, ConnectorError) else {}
    return failure(error, {"error": {"code": error.code, "message": error.message, **details}})


def is_navigation(request: Request) -> bool:
    """Whether a browser will show the response to a person."""
    return request.method == "GET" and "text/html" in request.headers.get("accept", "")


def install(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        named = _named(request, error)
        if is_navigation(request) and getattr(request.state, "credential", ANONYMOUS).staff:
            with contextlib.suppress(OutlastError):  # The page needs the database.
                return await studio.error_page(request, named)
        response = response_for(route(request.scope), named)
        if isinstance(error, HTTPException):
            response.status_code = error.status_code
            response.headers.update(error.headers or {})
        return response

    for kind in (OutlastError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, handle)


def _named(request: Request, error: Exception) -> OutlastError:
    match error:
        case OutlastError():
            return error
        case RequestValidationError():
            faults = (
                f"{path_of(fault['loc'][1:]) or 'body'}: {fault['msg']}"
                for fault in error.errors()[:10]
            )
            return OutlastError("request_invalid", f"The request is invalid: {'; '.join(faults)}")
        case HTTPException():
            return no_route(request.scope)
        case ClientDisconnect():
            return OutlastError("request_invalid", "The request broke off before its end.")
        case _:
            return OutlastError("internal", CATALOGUE["internal"].text)


def no_route(scope: Scope) -> OutlastError:
    line = f"{scope['method']} {scope['path'][:200]}"
    if route(scope).startswith(f"{openai.PREFIX}/"):
        hint = "Of OpenAI's API, only responses, chat completions and the list of models are served"
    else:
        hint = "Base URLs end in /openai/v1 or /anthropic, and /openapi.json lists the rest"
    return OutlastError("not_found", f"There is no route {line}. {hint}.")
