"""The list of runs, a run's page, and operating a run."""

import contextlib
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Literal, get_args

from fastapi import Query, Response
from pydantic import BaseModel

from outlast.blueprints.visits import PLACE
from outlast.core import key_prefixes
from outlast.core.codec import Json, loads
from outlast.core.errors import OutlastError
from outlast.core.events import Notice
from outlast.core.ids import wait_id
from outlast.core.runs import FOR_PEOPLE, Run, RunStatus, Wait
from outlast.core.timeline import StepRow
from outlast.studio import waterfall
from outlast.studio.blueprints import drawings
from outlast.studio.inbox import cards
from outlast.studio.request_context import RequestContext, Visiting, section
from outlast.studio.status_text import status_text
from outlast.studio.transcript import transcript

ROWS = 200
"""The number of waterfall rows on one page."""
MAX_LOGS = 200
MAX_WAITS = 20

routes = section()


class Filters(BaseModel):
    search: str = ""
    status: RunStatus | Literal[""] = ""
    name: str = ""
    days: Literal["", "1", "7", "30"] = ""
    children: bool = False
    cursor: str | None = None


@routes.get("/runs")
async def list_runs(visit: Visiting, filters: Annotated[Filters, Query()]) -> Response:
    page = await visit.runtime.runs.list(
        search=filters.search,
        status=filters.status or None,
        name=filters.name or None,
        since=visit.when.now - timedelta(days=int(filters.days)) if filters.days else None,
        children=filters.children,
        internal=False,
        cursor=filters.cursor,
    )
    is_filtered = filters != Filters(children=filters.children)
    return await visit.page(
        "runs.html",
        page=page,
        filters=filters,
        is_filtered=is_filtered,
        statuses=get_args(RunStatus),
    )


@routes.get("/runs/{run_id}")
async def show_run(visit: Visiting, run_id: str, page: Annotated[int, Query(ge=1)] = 1) -> Response:
    return await _run_page(visit, run_id, page, None)


@routes.get("/runs/{run_id}/steps/{position}")
async def show_step(visit: Visiting, run_id: str, position: int) -> Response:
    return await _run_page(visit, run_id, (position - 1) // ROWS + 1, position)


async def _run_page(
    visit: RequestContext, run_id: str, page: int, position: int | None
) -> Response:
    runtime = visit.runtime
    diagnosis = await runtime.monitor.diagnose(run_id)
    run, rows = diagnosis.run, await runtime.runs.steps(run_id)
    events = [event async for event in runtime.runs.events(run_id, follow=False)]
    journalled = len(rows)
    rows = waterfall.with_running(rows, events if run.status == "running" else ())
    if position is not None and not 1 <= position <= len(rows):
        raise OutlastError("step_not_found", f"The run has no step {position}.")
    step = None if position is None else rows[position - 1]
    logs = [e for e in events if isinstance(e, Notice) and (step is None or e.step_id == step.id)]
    return await visit.page(
        "run.html",
        run=run,
        why=status_text(diagnosis, rows, visit.when),
        waits=cards([w for w in diagnosis.waits if w.kind in (*FOR_PEOPLE, "hook")][:MAX_WAITS]),
        is_asleep=any(w.kind == "timer" and w.run_id == run_id for w in diagnosis.waits),
        unknown=(
            await runtime.runs.unknown_outcomes(run_id=run_id, resolved=True, limit=MAX_WAITS)
        ).data,
        lines=await _lines(visit, run, rows, page),
        page=page,
        pages=range(1, (len(rows) - 1) // ROWS + 2),
        step_count=len(rows),
        step=step,
        step_status=step and waterfall.status_of(step),
        step_wait=step and await _wait_of(visit, run, step),
        can_fork=position is not None and position <= journalled,
        logs=logs[-MAX_LOGS:],
        entries=transcript(await runtime.chat.messages_of(run)),
        area=_area(run),
        holds_children=any(
            child.held_by == run.id for child in await _blocked_children(visit, run)
        ),
        drawings=drawings(visit, run.name) if run.kind == "workflow" else [],
        place=next(
            (e.value for e in events[::-1] if e.type == "state_changed" and e.key == PLACE), None
        ),
        seq=events[-1].seq if events else 0,
    )


async def _wait_of(visit: RequestContext, run: Run, step: StepRow) -> Wait | None:
    with contextlib.suppress(OutlastError):  # Steps, and waits copied by a fork, have no wait row.
        return await visit.runtime.waits.get(wait_id(run.id, step.id))
    return None


async def _lines(
    visit: RequestContext, run: Run, rows: Sequence[StepRow], page: int
) -> list[waterfall.WaterfallRow]:
    shown, later = rows[(page - 1) * ROWS : page * ROWS], rows[page * ROWS :]
    children = await visit.runtime.runs.list(
        parent_id=run.id,
        since=shown[0].started_at if shown and page > 1 else None,
        until=later[0].started_at if later else None,
        limit=ROWS,
    )
    return waterfall.lines(shown, children.data[::-1], run.ended_at or visit.when.now)


@routes.post("/runs/{run_id}/cancel")
async def cancel(visit: Visiting, run_id: str) -> Response:
    await visit.runtime.runs.cancel(run_id)
    return visit.done("The run is being cancelled.")


@routes.post("/runs/{run_id}/retry")
async def retry(visit: Visiting, run_id: str) -> Response:
    """Retry the run. The button has already asked the user whether a step may be repeated."""
    await visit.runtime.runs.retry(run_id, may_repeat=True)
    return visit.done("The run is being tried again.")


@routes.post("/runs/{run_id}/resolve")
async def resolve(visit: Visiting, run_id: str, step: str) -> Response:
    form, runs = await visit.form(), visit.runtime.runs
    if form.get("$choice") == "no":
        resolved = await runs.resolve(run_id, step=step, happened=False, by=visit.user)
    else:
        resolved = await runs.resolve(run_id, step=step, result=_result_in(form), by=visit.user)
    is_recorded = resolved.status == "recorded"
    return visit.done("Recorded. The run is not changed." if is_recorded else "The run goes on.")


def _result_in(form: Mapping[str, str]) -> Json:
    try:
        return loads(form.get("result", "").strip() or "null")
    except ValueError as error:
        problem = f"The result is not JSON ({error}). Put a text in double quotes."
        raise OutlastError("value_invalid", problem) from None


@routes.post("/runs/{run_id}/wake")
async def wake(visit: Visiting, run_id: str) -> Response:
    await visit.runtime.runs.wake(run_id, by=visit.user)
    return visit.done("The run is awake.")


@routes.post("/runs/{run_id}/steps/{position}/fork")
async def fork(visit: Visiting, run_id: str, position: int) -> Response:
    new = await visit.runtime.runs.fork(run_id, step=position)
    return visit.done("This is the fork.", to=visit.url("runs", new.id))


def _area(run: Run) -> str:
    """Return the key prefix of the files in the run's messages. A subagent uses its parent's."""
    home = run.input.get("home") if run.kind == "agent" else None
    return home["state"] if home else key_prefixes.of(run.id, run.session_id)


async def _blocked_children(visit: RequestContext, run: Run) -> list[Run]:
    if run.status != "failed":
        return []
    return (await visit.runtime.runs.list(parent_id=run.id, status="blocked")).data
