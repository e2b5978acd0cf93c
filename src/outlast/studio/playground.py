"""Chatting with an agent. The page shows only what is stored, so a reload loses nothing."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import RedirectResponse

from outlast.agents.built_in.planning import KEY as TODOS
from outlast.core import key_prefixes
from outlast.core.errors import OutlastError
from outlast.core.events import CommandOutput, StepEnded
from outlast.core.ids import checked_label, new_id
from outlast.core.runs import FOR_PEOPLE, UNFINISHED, Run
from outlast.sessions.operations import SessionDetail
from outlast.studio import waterfall
from outlast.studio.request_context import RequestContext, Visiting
from outlast.studio.routing import section
from outlast.studio.status_text import StatusText, status_text
from outlast.studio.transcript import chat_parts
from outlast.studio.waits import Card

SHOWN = 100

_UNDER_WAY = (*UNFINISHED, "retrying")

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
    stored = await _conversation(visit, agent, session)
    exchanges = (
        stored.exchanges if stored else await runtime.chat.exchanges_before_storing(agent, session)
    )
    parts, is_cut = await chat_parts(runtime, stored.messages if stored else [], exchanges, last)
    active = next((each for each in exchanges if each.outcome in _UNDER_WAY), None)
    latest = active or next((each for each in exchanges[::-1] if not each.is_pruned), None)
    state = dict(stored.state) if stored else {}
    todos = state.pop(TODOS) if _is_plan(state.get(TODOS)) else []
    prefix = f"{key_prefixes.of_session(session)}/"
    return await visit.page(
        "chat.html",
        agent=runtime.workspace.agents[agent],
        session=session,
        is_stored=stored is not None,
        parts=parts,
        earlier=last + SHOWN if is_cut else None,
        active=await _progress(visit, active.run_id) if active else None,
        children=(await runtime.runs.list(parent_id=latest.run_id)).data[::-1] if latest else [],
        state=state,
        todos=todos,
        files=(await client.storage.bucket(key_prefixes.FILES).list(prefix)).data,
        prefix=prefix,
        model=runtime.describe_models()[agent],
    )


@dataclass(frozen=True)
class Progress:
    """The run that is handling a message now."""

    run: Run
    why: StatusText
    waits: list[Card]
    output: str
    """The last lines of the commands that are running."""


async def _progress(visit: RequestContext, run_id: str) -> Progress:
    runs, diagnosis = visit.runtime.runs, await visit.runtime.monitor.diagnose(run_id)
    is_running = diagnosis.run.status == "running"
    events = [event async for event in runs.events(run_id, follow=False)] if is_running else []
    rows = waterfall.with_running(await runs.steps(run_id), events)
    waits = [await Card.of(visit, wait) for wait in diagnosis.waits if wait.kind in FOR_PEOPLE]
    ended = {event.step_id for event in events if isinstance(event, StepEnded)}
    said = "".join(
        e.delta for e in events if isinstance(e, CommandOutput) and e.step_id not in ended
    )
    output = "\n".join(said[-4_000:].splitlines()[-15:])
    return Progress(diagnosis.run, status_text(visit, diagnosis, rows), waits, output)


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
    key = f"studio {fields['$once']}" if fields.get("$once") else None
    agent, steer = visit.require_agent(agent), "$steer" in fields
    await visit.runtime.send(
        agent, text, session=session, files=files, steer=steer, idempotency_key=key
    )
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
