"""A person authorizes their own account. Both ends of that need the same person."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from outlast.connect.errors import failure
from outlast.connect.oauth import FOR_PEOPLE, TO_AUTHORIZE
from outlast.core.callers import Partition
from outlast.core.credentials import Credential
from outlast.core.errors import OutlastError
from outlast.protocols.http import parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Calling, Strict, takes

_COOKIE = "outlast_authorizing"


class Redirected(Strict):
    """The parameters with which the provider has sent the person back."""

    state: str
    code: str
    iss: str | None = None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(tags=["connections"])
    own = "/api/connections/{id}/authorization"

    async def meant(request: Request, credential: Credential, id: str, short: str) -> Partition:
        """Without keys everybody is an operator, who may act as anyone."""
        is_free = credential.staff and not request.app.state.has_keys()
        person = (
            await runtime.connections.awaited_from(id, short) if is_free else credential.partition
        )
        if person is None or person.id != short:
            raise OutlastError("forbidden", "This link is somebody else's. Sign in as them.")
        return person

    @routes.get(FOR_PEOPLE + "/{id}", include_in_schema=False)
    async def open_link(
        id: str,
        request: Request,
        credential: Calling,
        short: Annotated[str, Query(alias="for")] = "",
    ) -> Response:
        person = await meant(request, credential, id, short)
        response = RedirectResponse(await runtime.connections.authorization_page(id, person), 303)
        response.set_cookie(_COOKIE, short, TO_AUTHORIZE, httponly=True)
        return response

    @routes.get(FOR_PEOPLE + "/{id}/callback", include_in_schema=False)
    async def come_back(
        id: str,
        request: Request,
        credential: Calling,
        state: str = "",
        code: str = "",
        iss: str | None = None,
    ) -> Response:
        person = await meant(request, credential, id, request.cookies.get(_COOKIE, ""))
        await finish(id, person, Redirected(state=state, code=code, iss=iss))
        return PlainTextResponse("Your account is connected. You can close this page.")

    @routes.post(own)
    async def begin_authorization(id: str, credential: Calling) -> dict[str, str]:
        """For a page of your own. Send the person to `url`."""
        return {"url": await runtime.connections.authorization_page(id, _person(credential))}

    @routes.post(f"{own}/finish", status_code=204, openapi_extra=takes(Redirected))
    async def finish_authorization(id: str, request: Request, credential: Calling) -> None:
        await finish(id, _person(credential), await parsed_body(request, Redirected))

    @routes.delete(own, status_code=204)
    async def revoke_authorization(id: str, credential: Calling) -> None:
        person = _person(credential)
        await runtime.connections.revoke(id, person.user or "", person.tenant)

    async def finish(id: str, person: Partition, given: Redirected) -> None:
        if not given.code or not given.state.startswith(f"{id}."):
            problem = "The provider did not authorize your account. Open the link to try again."
            raise failure("connection_authorization_failed", problem)
        await runtime.connections.authorized(given.state, given.code, given.iss, person)

    return routes


def _person(credential: Credential) -> Partition:
    if credential.partition is None:
        raise OutlastError("forbidden", "Only a person authorizes their own account.")
    return credential.partition
