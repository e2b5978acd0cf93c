"""Chatting with an agent. The page shows only what is stored, so a reload loses nothing."""

from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import RedirectResponse

from outlast.agents.built_in.planning import KEY as TODOS
from outlast.core import key_prefixes
from outlast.core.errors import OutlastError
from outlast.core.ids import checked_label, new_id
from outlast.core.messages import Message
from outlast.core.runs import FOR_PEOPLE
from outlast.sessions.operations import SessionDetail
from outlast.studio.inbox import cards
from outlast.studio.request_context import RequestContext, Visiting, section
from outlast.studio.transcript import transcript

SHOWN = 100

routes = section()


@routes.get("/playground")
async def choose(visit: Visiting, cursor: str | None = None) -> Response:
    sessions = await visit.runtime.sessions.list(cursor=cursor, limit=20)
    return await visit.page("playground.html", workspace=visit.runtime.workspace, sessions=sessions)


@routes.get("/playground/agents/{agent}")
async def chat(
    visit: Visiting, agent: str, session: str = "", last: Annotated[int, Query(ge=1)] = SHOWN
) -> Response:
    runtime, client = visit.runtime, visit.owner(agent)
    if not session:
        return RedirectResponse(visit.url("playground", "agents", agent, session=new_id("chat")))
    checked_label("A session's name", session, "request_invalid")
    # Read the run before its messages, so that a run shown as ended has all of its messages.
    unfinished = await runtime.chat.unfinished(agent, session)
    latest = (
        unfinished
        or (
            await runtime.runs.list(
                kind="agent", name=agent, session_id=session, children=False, limit=1
            )
        ).data
    )
    diagnosis = await runtime.monitor.diagnose(latest[0].id) if latest else None
    run = diagnosis.run if diagnosis else None
    draft = await runtime.chat.draft(run.id) if run and run.status == "running" else None
    stored = await _conversation(visit, agent, session)
    messages = list(stored.messages) if stored else []
    messages += [draft] if draft and all(draft.id != message.id for message in messages) else []
    queued = [each for each in unfinished if not each.started_at]
    messages += [Message(**last) for each in queued for last in each.input["messages"][-1:]]
    state = dict(stored.state) if stored else {}
    todos = state.pop(TODOS) if _is_plan(state.get(TODOS)) else []
    waits = [wait for wait in diagnosis.waits if wait.kind in FOR_PEOPLE] if diagnosis else []
    entries, prefix = transcript(messages), f"{key_prefixes.of_session(session)}/"
    return await visit.page(
        "chat.html",
        agent=runtime.workspace.agents[agent],
        session=session,
        run=run,
        is_stored=stored is not None,
        entries=entries[-last:],
        earlier=last + SHOWN if len(entries) > last else None,
        waits=cards(waits),
        children=(await runtime.runs.list(parent_id=run.id)).data[::-1] if run else [],
        state=state,
        todos=todos,
        files=(await client.storage.bucket(key_prefixes.FILES).list(prefix)).data,
        prefix=prefix,
        model=runtime.describe_models()[agent],
    )


async def _conversation(visit: RequestContext, agent: str, session: str) -> SessionDetail | None:
    try:
        return await visit.runtime.sessions.get(agent, session)
    except OutlastError as error:
        if error.code != "session_not_found":
            raise
        return None


def _is_plan(value: object) -> bool:
    """Return whether the value is a to-do list. A tool may store other data under the same key."""
    return isinstance(value, list) and all(
        isinstance(v, dict) and v.keys() == {"content", "status"} for v in value
    )


@routes.post("/playground/agents/{agent}")
async def send(visit: Visiting, agent: str, session: str) -> Response:
    fields, files = await visit.form_with_files()
    if not (text := fields.get("text", "")).strip() and not files:
        raise OutlastError("request_invalid", "Type a message first.")
    await visit.runtime.send(visit.require_agent(agent), text, session=session, files=files)
    return visit.done()


@routes.post("/playground/agents/{agent}/fork")
async def fork(visit: Visiting, agent: str, session: str) -> Response:
    new = await visit.runtime.sessions.fork(visit.require_agent(agent), session)
    return visit.done(
        "This is the fork: a copy that goes its own way.",
        to=visit.url("playground", "agents", agent, session=new.id),
    )


@routes.post("/playground/agents/{agent}/delete")
async def delete(visit: Visiting, agent: str, session: str) -> Response:
    await visit.runtime.sessions.delete(visit.require_agent(agent), session)
    return visit.done("The session is deleted.", to=visit.url("playground"))
