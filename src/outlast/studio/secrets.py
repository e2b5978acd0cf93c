"""Secrets, which can be written here and never read."""

from fastapi import Response

from outlast.studio.faults import about
from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()


@routes.get("/secrets")
async def list_secrets(visit: Visiting, agent: str = "") -> Response:
    secrets = (await visit.owner(agent).secrets.list()).unwrap()
    return await visit.page("secrets.html", owner=agent, secrets=secrets)


@routes.post("/secrets/set")
async def set_secret(visit: Visiting, agent: str = "") -> Response:
    form, secrets = await visit.form(), visit.owner(agent).secrets
    name, value = form.get("name", "").strip(), form.get("value", "")
    level = (agent or None, visit.whose.get("tenant"))
    own = [s.name for s in (await secrets.list()).unwrap() if (s.agent, s.tenant) == level]
    doubts = [
        f"This replaces the value of {name}, for good." if name in own else "",
        "The value begins or ends with a space or a line break, which is kept."
        * (value != value.strip()),
    ]
    if any(doubts):
        visit.confirm(" ".join([*filter(None, doubts), "Save it?"]))
    with about("value" if name else "name", "request_invalid", "value_invalid", "value_too_large"):
        (await secrets.set(name, value)).unwrap()
    return visit.done(f"Saved {name}.")


@routes.post("/secrets/remove")
async def remove_secret(visit: Visiting, name: str, agent: str = "") -> Response:
    (await visit.owner(agent).secrets.remove(name)).unwrap()
    return visit.done(f"Removed {name}.")
