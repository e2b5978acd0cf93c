"""A run's page, and operating a run."""

import contextlib
from collections.abc import Sequence
from typing import Annotated

from fastapi import Query, Response

from outlast.blueprints.topology import Blueprint
from outlast.blueprints.visits import PLACE
from outlast.core import key_prefixes
from outlast.core.errors import OutlastError
from outlast.core.events import Event, Notice
from outlast.core.ids import wait_id
from outlast.core.runs import FOR_PEOPLE, Run, Wait
from outlast.core.timeline import WORK, StepRow
from outlast.engine.store.diagnostics import Diagnosis
from outlast.evals.observing import is_repeatable
from outlast.studio import forms, waterfall
from outlast.studio.diagrams import graph_of
from outlast.studio.faults import about
from outlast.studio.request_context import RequestContext, Visiting
from outlast.studio.routing import section
from outlast.studio.status_text import status_text
from outlast.studio.transcript import transcript
from outlast.studio.waits import Card, decided

ROWS = 200
"""The number of waterfall rows on one page."""
MAX_LOGS = 200
MAX_WAITS = 20

routes = section()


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
    journalled, rows = len(rows), await _with_running_steps(visit, run, rows, events)
    if position is not None and not 1 <= position <= len(rows):
        raise OutlastError("step_not_found", f"The run has no step {position}.")
    step = None if position is None else rows[position - 1]
    logs = [e for e in events if isinstance(e, Notice) and (step is None or e.step_id == step.id)]
    places = [e.value for e in events if e.type == "state_changed" and e.key == PLACE]
    flow = runtime.workspace.workflows.get(run.name) if run.kind == "workflow" else None
    return await visit.page(
        "run.html",
        **await _for_people(visit, diagnosis),
        run=run,
        why=status_text(visit, diagnosis, rows),
        lines=await _lines(visit, run, rows, page),
        page=page,
        pages=range(1, (len(rows) - 1) // ROWS + 2),
        step_count=len(rows),
        step=step,
        step_wait=step and await _wait_of(visit, run, step),
        can_fork=position is not None and position <= journalled,
        logs=logs[-MAX_LOGS:],
        entries=transcript(await runtime.chat.messages_of(run)),
        area=_area(run),
        graph=graph_of(flow, run, places) if isinstance(flow, Blueprint) else None,
        place=places[-1] if places else None,
        temporal_url=(temporal := runtime.platform.environment.temporal)
        and temporal.link_to(run.id),
        is_repeatable=run.finished and is_repeatable(run),
        seq=events[-1].seq if events else 0,
    )


async def _for_people(visit: RequestContext, diagnosis: Diagnosis) -> dict[str, object]:
    """What people have decided in a run and its children, and what they still can."""
    runtime, run, waits = visit.runtime, diagnosis.run, diagnosis.waits
    unknown = await runtime.runs.unknown_outcomes(run_id=run.id, resolved=True, limit=MAX_WAITS)
    closed = await runtime.waits.list(
        run_id=run.id, status="closed", kinds=FOR_PEOPLE, limit=MAX_WAITS
    )
    unusual = [w for w in closed.data if w.outcome not in ("approved", "confirmed", "answered")]
    is_failed, answerable = (
        run.status == "failed",
        [w for w in waits if w.kind in (*FOR_PEOPLE, "hook")],
    )
    blocked = await runtime.runs.list(parent_id=run.id, status="blocked") if is_failed else None
    return {
        "waits": [await Card.of(visit, wait) for wait in answerable[:MAX_WAITS]],
        "may_pin": diagnosis.reason.kind == "code_changed"
        and run.release not in (None, runtime.engine.context.release),
        "is_asleep": any(w.kind == "timer" and w.run_id == run.id for w in waits),
        "unknown": unknown.data,
        "decisions": closed.data[::-1],
        "remarks": [decided(wait) for wait in unusual[:3] if wait.status != "cancelled"],
        "holds_children": blocked and any(child.held_by == run.id for child in blocked.data),
        "is_in_inbox": is_failed and await runtime.inbox.has_failure(run.id),
        # Somebody else may still retry a failed run, or settle an outcome.
        "may_change": is_failed
        or not diagnosis.is_family_finished
        or any(item.status in ("open", "resolved") for item in unknown.data),
    }


async def _with_running_steps(
    visit: RequestContext, run: Run, rows: list[StepRow], events: Sequence[Event]
) -> list[StepRow]:
    rows = waterfall.with_running(rows, events if run.status == "running" else ())
    unlogged = [r for r in rows if r.status == "started" and r.input is None and r.kind != "turn"]
    if any(row.kind in WORK for row in unlogged):
        inputs = await visit.runtime.monitor.inputs_of_running_steps(run.id)
        for row in unlogged:
            row.input = inputs.get(row.id)
    return rows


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
    runtime = visit.runtime
    visit.confirm(_before_retry(await runtime.runs.get(run_id), runtime.load_error))
    await runtime.runs.retry(run_id, may_repeat=True)
    return visit.done("The run is being tried again.")


def _before_retry(run: Run, load_error: OutlastError | None) -> str:
    if run.outcome == "outcome unknown":
        risk = "The step may have had its effect. If so, that happens twice."
    elif run.status == "failed":
        risk = "The step that failed will run again."
    else:
        risk = "It may do again what has been done." if run.held_by else "It will go on."
    old = "Your last change did not load, so the earlier code will run. " if load_error else ""
    return f"{old}{risk} Retry?"


@routes.post("/runs/{run_id}/dismiss")
async def dismiss(visit: Visiting, run_id: str) -> Response:
    await visit.runtime.inbox.dismiss(run_id)
    return visit.done("Dismissed. It can still be retried.")


@routes.post("/runs/{run_id}/resolve")
async def resolve(visit: Visiting, run_id: str, step: str) -> Response:
    form, runs, field = await visit.form(), visit.runtime.runs, forms.whole({})
    if form.get("$choice") == "no":
        visit.confirm("If the run has stopped at this step, the step will run again. Go on?")
        resolved = await runs.resolve(run_id, step=step, happened=False, by=visit.user)
    else:
        result = forms.value_of([field], form) if form.get(field.control, "").strip() else None
        with about(forms.WHOLE, "value_invalid"):
            resolved = await runs.resolve(run_id, step=step, result=result, by=visit.user)
    is_recorded = resolved.status == "recorded"
    return visit.done("Recorded. The run is not changed." if is_recorded else "The run goes on.")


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
