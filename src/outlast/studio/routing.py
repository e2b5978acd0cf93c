"""What every route of the Studio shares: the guard against other sites, and how errors show."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from outlast.core.codec import dumps
from outlast.core.error_codes import CATALOGUE
from outlast.core.errors import OutlastError
from outlast.studio.faults import in_plain_words
from outlast.studio.request_context import HEADER, Unconfirmed, context_of


def section() -> APIRouter:
    return APIRouter(route_class=_Guarded)


async def error_page(request: Request, problem: OutlastError) -> Response:
    visit = await context_of(request)
    if visit.credential.caller:  # The Studio's menu and its counts are for staff.
        response = visit.fragment("one_wait.html", problem=problem)
    else:
        response = await visit.page("error.html", problem=problem)
    response.status_code = CATALOGUE[problem.code].status
    return response


class _Guarded(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            if request.method == "POST":
                _require_own_page(request)
            try:
                return await handle(request)
            except Unconfirmed as asked:
                return _json({"question": str(asked)}, 200)
            except RequestValidationError as error:
                names = ", ".join(dict.fromkeys(str(fault["loc"][1]) for fault in error.errors()))
                problem = OutlastError("request_invalid", f"The address has a wrong {names}.")
            except OutlastError as error:
                problem = error
            if request.method != "POST":
                return await error_page(request, problem)
            faults = {path: in_plain_words(fault) for path, fault in problem.faults.items()}
            shown = {"code": problem.code, "message": problem.message, "faults": faults}
            return _json({"error": shown}, CATALOGUE[problem.code].status)

        return guarded


def _json(body: object, status: int) -> Response:
    return Response(dumps(body), status, media_type="application/json")


def _require_own_page(request: Request) -> None:
    """Another site cannot send our header, because CORS forbids it."""
    site = request.headers.get("sec-fetch-site", "same-origin")
    if HEADER not in request.headers or site != "same-origin":
        raise OutlastError("forbidden", "Only the Studio's own pages may post its forms.")
