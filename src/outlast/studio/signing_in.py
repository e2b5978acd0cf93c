"""Signing in with an operator's key, and out again."""

import re

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from outlast.auth.authenticator import COOKIE, SIGNED_IN_FOR
from outlast.core.error_codes import CATALOGUE
from outlast.core.errors import OutlastError
from outlast.studio.request_context import RequestContext, Visiting

routes = APIRouter()

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_OWN_PAGE = re.compile(r"/(\w[!-~]*)?")


@routes.get("/sign-in")
async def show_form(visit: Visiting) -> Response:
    return (
        visit.fragment("sign_in.html", problem=None)
        if visit.has_keys
        else RedirectResponse(visit.url())
    )


@routes.post("/sign-in")
async def sign_in(visit: Visiting, back: str = "/") -> Response:
    request = visit.request
    try:
        is_secure, secret = _is_secure(visit), (await visit.form()).get("key", "").strip()
        token = await visit.runtime.authenticator.sign_in(
            secret, request.client.host if request.client else ""
        )
    except OutlastError as problem:
        refusal = visit.fragment("sign_in.html", problem=problem)
        refusal.status_code = CATALOGUE[problem.code].status
        refusal.headers.update(
            {"retry-after": f"{problem.retry_after:.0f}"} if problem.retry_after else {}
        )
        return refusal
    response = RedirectResponse(visit.url() + (back[1:] if _OWN_PAGE.fullmatch(back) else ""), 303)
    lifetime = int(SIGNED_IN_FOR.total_seconds())
    response.set_cookie(COOKIE, token, lifetime, path=visit.url(), secure=is_secure, httponly=True)
    return response


def _is_secure(visit: RequestContext) -> bool:
    """Return whether the browser uses HTTPS. Behind a proxy, only `Origin` may show this."""
    url, origin = visit.request.url, visit.request.headers.get("origin", "")
    is_secure = url.scheme == "https" or origin.startswith("https://")
    if not is_secure and url.hostname not in _LOOPBACK:
        raise OutlastError("forbidden", "Signing in needs HTTPS. Put a proxy with TLS in front.")
    return is_secure


@routes.post("/sign-out")
async def sign_out(visit: Visiting) -> Response:
    await visit.runtime.authenticator.sign_out(visit.request.cookies.get(COOKIE, ""))
    response = RedirectResponse(visit.url("sign-in"), 303)
    response.delete_cookie(COOKIE, path=visit.url())
    return response
