"""Signing in, with a key or through an identity provider, and out again."""

import hmac
import math
import re
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import URL

from outlast.auth.authenticator import COOKIE
from outlast.auth.sign_ins import LIFETIME, Attempt
from outlast.core.error_codes import CATALOGUE
from outlast.core.errors import OutlastError
from outlast.core.url_policy import LOOPBACK
from outlast.studio.request_context import RequestContext, Visiting

if TYPE_CHECKING:
    from outlast.auth.openid import OpenIdProvider

routes = APIRouter()

_OWN_PAGE = re.compile(r"/(\w[!-~]{0,1000})?")
_ATTEMPT = "outlast_signing_in"
_ATTEMPT_LASTS = 600


@routes.get("/sign-in")
async def show_form(visit: Visiting, back: str = "/") -> Response:
    if not visit.has_keys:
        return RedirectResponse(visit.url())
    return visit.fragment("sign_in.html", problem=None, back=back)


@routes.post("/sign-in")
async def sign_in(visit: Visiting, back: str = "/") -> Response:
    request = visit.request
    is_https = request.url.scheme == "https"
    try:
        # Behind a proxy, only `Origin` may show that the browser uses HTTPS.
        is_secure = is_https or request.headers.get("origin", "").startswith("https://")
        _require_private(is_secure, request.url.hostname)
        secret = (await visit.form()).get("key", "").strip()
        token = await visit.runtime.authenticator.sign_in(
            secret, request.client.host if request.client else ""
        )
    except OutlastError as problem:
        return _refusal(visit, problem, back)
    return _signed_in(visit, token, back, is_secure=is_secure)


@routes.get("/sign-in/provider")
async def go_to_provider(visit: Visiting, back: str = "/") -> Response:
    try:
        callback = _callback(visit)
        url, attempt = await _provider(visit).begin(callback, _own_page(back))
    except OutlastError as problem:
        return _refusal(visit, problem, back)
    response, kept = RedirectResponse(url, 303), urlencode(dict(attempt))
    is_secure, path = callback.startswith("https://"), visit.url("sign-in")
    response.set_cookie(_ATTEMPT, kept, _ATTEMPT_LASTS, path=path, secure=is_secure, httponly=True)
    return response


@routes.get("/sign-in/callback")
async def come_back(visit: Visiting, state: str = "", code: str = "", error: str = "") -> Response:
    kept = dict(parse_qsl(visit.request.cookies.get(_ATTEMPT, "")))
    try:
        is_ours = hmac.compare_digest(state.encode(), kept.get("state", "").encode())
        if kept.keys() != Attempt.model_fields.keys() or not is_ours:
            raise OutlastError("unauthorized", "That sign-in did not begin here, or took too long.")
        if error:
            raise OutlastError("unauthorized", f"The identity provider refused: {error[:100]}.")
        callback = _callback(visit)
        staff = await _provider(visit).finish(Attempt(**kept), code, callback)
        token = await visit.runtime.authenticator.sign_in_staff(staff)
    except OutlastError as problem:
        return _refusal(visit, problem, kept.get("back", "/"))
    response = _signed_in(visit, token, kept["back"], is_secure=callback.startswith("https://"))
    response.delete_cookie(_ATTEMPT, path=visit.url("sign-in"))
    return response


@routes.post("/sign-out")
async def sign_out(visit: Visiting) -> Response:
    await visit.runtime.authenticator.sign_out(visit.request.cookies.get(COOKIE, ""))
    response = RedirectResponse(visit.url("sign-in"), 303)
    response.delete_cookie(COOKIE, path=visit.url())
    return response


def _provider(visit: RequestContext) -> "OpenIdProvider":
    if provider := visit.runtime.identity_providers.staff:
        return provider
    raise OutlastError("not_found", "No identity provider is set up in [auth.studio].")


def _callback(visit: RequestContext) -> str:
    """The browser's own address for us. Behind a proxy, `OUTLAST_URL` says that it has TLS."""
    url, public = visit.request.url, URL(visit.runtime.platform.environment.url)
    is_public = public.scheme == "https" and public.hostname == url.hostname
    origin = public if is_public else url
    _require_private(origin.scheme == "https", origin.hostname)
    return f"{origin.scheme}://{origin.netloc}{visit.url('sign-in', 'callback')}"


def _require_private(is_secure: bool, host: str | None) -> None:
    if not is_secure and host not in LOOPBACK:
        problem = "Signing in needs HTTPS. Put a proxy with TLS in front, and set OUTLAST_URL."
        raise OutlastError("forbidden", problem)


def _own_page(back: str) -> str:
    return back if _OWN_PAGE.fullmatch(back) else "/"


def _signed_in(visit: RequestContext, token: str, back: str, *, is_secure: bool) -> Response:
    response = RedirectResponse(visit.url() + _own_page(back)[1:], 303)
    lifetime = int(LIFETIME.total_seconds())
    response.set_cookie(COOKIE, token, lifetime, path=visit.url(), secure=is_secure, httponly=True)
    return response


def _refusal(visit: RequestContext, problem: OutlastError, back: str) -> Response:
    refusal = visit.fragment("sign_in.html", problem=problem, back=back)
    refusal.status_code = CATALOGUE[problem.code].status
    if problem.retry_after:
        refusal.headers["retry-after"] = str(math.ceil(problem.retry_after))
    return refusal
