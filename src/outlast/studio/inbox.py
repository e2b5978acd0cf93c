"""The inbox: everything that needs a person, deciding several at once, and past decisions."""

from datetime import datetime
from typing import Literal

from fastapi import Response

from outlast.core.errors import OutlastError
from outlast.core.inbox import InboxKind
from outlast.core.runs import FOR_PEOPLE
from outlast.studio.request_context import RequestContext, Visiting
from outlast.studio.routing import section
from outlast.studio.waits import Card, decided, decision

SHOWN = 25

routes = section()


@routes.get("/inbox")
async def inbox(
    visit: Visiting, kind: InboxKind | Literal[""] = "", name: str = "", cursor: str | None = None
) -> Response:
    listed, kinds = visit.runtime.inbox, [kind] if kind else []
    page = await listed.list(kinds=kinds, name=name or None, cursor=cursor, limit=SHOWN)
    return await visit.page(
        "inbox.html",
        page=page,
        counts=await listed.counts(name=name or None),
        kind=kind,
        name=name,
        cards={item.wait.id: await Card.of(visit, item.wait) for item in page.data if item.wait},
    )


@routes.get("/inbox/history")
async def history(visit: Visiting, cursor: str | None = None) -> Response:
    waits = visit.runtime.waits
    page = await waits.list(status="closed", kinds=FOR_PEOPLE, cursor=cursor, limit=SHOWN)
    return await visit.page("history.html", page=page)


@routes.post("/inbox/decide")
async def decide_several(visit: Visiting) -> Response:
    """Decide the waits that are ticked. Each stands or fails alone."""
    form = await visit.form()
    ids, choice = [name for name in form if not name.startswith("$")], form.get("$choice")
    if not ids or choice not in ("yes", "no"):
        raise OutlastError("request_invalid", "Tick the ones to decide first.")
    verb, reason = "Approve" if choice == "yes" else "Reject", form.get("$reason", "").strip()
    visit.confirm(f"{verb} the {len(ids)} that you have ticked?")
    refusals = [await _decide(visit, id, choice == "yes", reason or None) for id in ids]
    done = f"{verb.removesuffix('e')}ed {refusals.count(None)} of {len(ids)}."
    return visit.done(" ".join([done, *filter(None, refusals)]), is_warning=any(refusals))


async def _decide(visit: RequestContext, id: str, yes: bool, reason: str | None) -> str | None:
    """Return why the decision was not used, or None if it was."""
    waits = visit.runtime.waits
    try:
        visit.credential.require_may_answer(wait := await waits.get(id))
        await waits.answer(id, decision(wait, yes, reason), by=visit.credential)
    except OutlastError as error:
        return decided(await waits.get(id)) if error.code == "wait_closed" else error.message
    return None


@routes.post("/inbox/dismiss")
async def dismiss_all(visit: Visiting, name: str = "") -> Response:
    """Only the failures up to the newest that the page has shown."""
    try:
        until = datetime.fromisoformat((await visit.form()).get("$version", "")).astimezone()
    except ValueError:
        raise OutlastError("request_invalid", "Load the page again.") from None
    count = await visit.runtime.inbox.dismiss_all(name=name or None, until=until)
    return visit.done(f"Dismissed {count:,}. They are still among the runs.")


@routes.get("/inbox/notifications")
async def notifications(visit: Visiting, cursor: str | None = None) -> Response:
    page = await visit.runtime.notifications.list(cursor=cursor, limit=SHOWN)
    return await visit.page("notifications.html", page=page)
