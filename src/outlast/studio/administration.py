"""Workers, keys and the audit log."""

from typing import get_args

from fastapi import Response

from outlast.auth.keys import KeyScope
from outlast.studio.faults import about
from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()


@routes.get("/workers")
async def list_workers(visit: Visiting) -> Response:
    monitor = visit.runtime.monitor
    workers, loads = await monitor.workers(), await monitor.loads()
    waiting = [queue for queue, load in loads.items() if load.depth]
    return await visit.page(
        "workers.html",
        workers=workers,
        backlog=await monitor.backlog(),
        unserved=[queue for queue in waiting if not any(each.serves(queue) for each in workers)],
    )


@routes.get("/audit")
async def audit(
    visit: Visiting, actor: str | None = None, action: str | None = None, cursor: str | None = None
) -> Response:
    page = await visit.runtime.monitor.audit(actor=actor, action=action, cursor=cursor)
    return await visit.page("audit.html", page=page, is_filtered=bool(actor or action))


@routes.get("/keys")
async def list_keys(visit: Visiting) -> Response:
    return await visit.page("keys.html", keys=await visit.runtime.keys.list())


@routes.post("/keys/create")
async def create_key(visit: Visiting) -> Response:
    form = await visit.form()
    scope: KeyScope = next((s for s in get_args(KeyScope) if s == form.get("scope")), "chat")
    agents = [visit.require_agent(form["agent"])] if form.get("agent") else []
    name = form.get("name", "").strip()
    with about("name", "key_exists"), about("scope" if name else "name", "request_invalid"):
        new = await visit.runtime.keys.create(
            name,
            scope=scope,
            agents=agents,
            workflows=[form["workflow"]] if form.get("workflow") else [],
            roles=[role.strip() for role in form.get("roles", "").split(",") if role.strip()],
            may_approve="may_approve" in form,
            on_behalf="on_behalf" in form,
            expires_in=form.get("expires_in") or None,
        )
    return visit.done(html=visit.render("new_key.html", new=new))


@routes.post("/keys/revoke")
async def revoke_key(visit: Visiting, id: str) -> Response:
    keys = await visit.runtime.keys.list()
    working = [key for key in keys if key.works_at(visit.when.now)]
    operators = [key.id for key in working if key.scope == "operator"]
    name = next((key.name for key in keys if key.id == id), "it")
    if operators == [id]:
        risk = "It is the last operator's key. Only `outlast keys create` can then make another."
    elif id == visit.credential.key_id:
        risk = "You are signed in with it, and will be signed out."
    else:
        risk = "Whoever uses it is locked out at once."
    visit.confirm(f"Revoke {name} for good? {risk}")
    return visit.done(f"Revoked {(await visit.runtime.keys.revoke(id)).name}.")


@routes.post("/keys/release")
async def release_key(visit: Visiting, id: str) -> Response:
    return visit.done(f"Released {(await visit.runtime.keys.release(id)).name}.")
