"""Installing, authorizing and testing connections. The page also lists the live sandboxes."""

from fastapi import Response
from fastapi.responses import RedirectResponse

from outlast.connect.errors import failure
from outlast.connect.oauth import CALLBACK
from outlast.core.connections import Auth, python_name
from outlast.sandboxes import store as sandboxes
from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()


@routes.get("/connections")
async def list_connections(visit: Visiting) -> Response:
    platform = visit.runtime.platform
    return await visit.page(
        "connections.html",
        connections=await visit.runtime.connections.list(),
        callback=platform.links.base_url + CALLBACK,
        sandboxes=await platform.store.read(sandboxes.latest, None),
    )


@routes.get(CALLBACK)
async def come_back(
    visit: Visiting, state: str = "", code: str = "", error: str = "", iss: str | None = None
) -> Response:
    if not code:
        problem = f"The provider did not authorize the connection: {error[:200] or 'no code came'}."
        raise failure("connection_authorization_failed", problem)
    await visit.runtime.connections.authorized(state, code, iss)
    return RedirectResponse(visit.url("connections"), 303)


@routes.get("/connections/{id}/authorize")
async def authorize(visit: Visiting, id: str) -> Response:
    return RedirectResponse(await visit.runtime.connections.authorization_page(id), 303)


@routes.get("/connections/{id}/operations")
async def operations(visit: Visiting, id: str) -> Response:
    found = await visit.runtime.connections.operations(id)
    return await visit.page("operations.html", id=id, operations=found, python_name=python_name)


@routes.post("/connections/add")
async def add(visit: Visiting) -> Response:
    typed, files = await visit.form_with_files()
    form = {name: text for name, text in typed.items() if text.strip() and name != "$once"}
    id, connections = form.pop("id", "").strip(), visit.runtime.connections
    if any(each.id == id for each in await connections.list()):
        visit.confirm(f"{id} is installed. Replace it, and drop its credential and authorization?")
    auth: dict[str, object] = {n: form.pop(n).strip() for n in Auth.model_fields if n in form}
    if scopes := auth.get("scopes"):
        auth["scopes"] = str(scopes).replace(",", " ").split()
    document = {"openapi": files[0].data.decode("utf-8-sig", "replace")} if files else {}
    added = await connections.add(id, auth=auth, **form | document)
    warnings = visit.render("warnings.html", added=added) if added.warnings else ""
    return visit.done(f"Installed {added.id}.", html=warnings)


@routes.post("/connections/{id}/test")
async def test(visit: Visiting, id: str) -> Response:
    return visit.done(await visit.runtime.connections.test(id))


@routes.post("/connections/{id}/remove")
async def remove(visit: Visiting, id: str) -> Response:
    await visit.runtime.connections.remove(id)
    return visit.done(f"Removed {id}.")


@routes.post("/connections/delete-sandbox")
async def delete_sandbox(visit: Visiting, pool: str, agent: str, session: str) -> Response:
    (await visit.runtime.client.sandboxes(pool).delete_sandbox(agent, session)).unwrap()
    return visit.done("Deleted the sandbox.")
