"""The operator API: starting, reading and operating runs."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    Field,
    RootModel,
    StrictBool,
    StrictInt,
)

from outlast.core.codec import Record, dumps
from outlast.core.credentials import Credential
from outlast.core.durations import seconds
from outlast.core.errors import OutlastError
from outlast.core.events import Event
from outlast.core.feedback import Rating
from outlast.core.journal import History
from outlast.core.pages import Page
from outlast.core.reasons import Reason
from outlast.core.runs import Run, RunKind, RunOrder, RunStatus
from outlast.core.timeline import StepRow
from outlast.core.unknown_outcomes import UnknownOutcome
from outlast.db.paging import MAX_PAGE, PAGE
from outlast.protocols.http import JsonResponse, event_stream, frame, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Actor, Calling, Strict, takes

MAX_WAIT = 60

Seq = Annotated[int, Field(ge=0, lt=2**63)]


class Accepted(Record):
    """The response to a request that starts a run."""

    run_id: str
    status: RunStatus


class RunWithReason(Run):
    """A run, with the reason why it is or is not making progress."""

    reason: Reason


class RunEvent(RootModel[Event]):
    """The data of one server-sent event."""


class _EventStream(Response):
    media_type = "text/event-stream"


class RunFilters(BaseModel):
    status: RunStatus | Literal["retrying"] | None = None
    kind: RunKind | None = None
    name: str | None = None
    session_id: str | None = None
    parent_id: str | None = None
    key_id: str | None = None
    user: str | None = None
    tenant: str | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    search: str = ""
    feedback: Rating | None = None
    children: bool = True
    internal: bool = True
    order: RunOrder = "newest"
    cursor: str | None = None
    limit: int = PAGE


class Retry(Strict):
    may_repeat: StrictBool = False
    """Retry even if that repeats a `once` step whose outcome is unknown."""


class Resolution(Strict):
    step: StrictInt | str
    """The step's position or id."""
    result: Any = None
    happened: StrictBool | None = None
    """False if the step had no effect. Then give no result."""


class Fork(Strict):
    step: StrictInt
    """The position of the first step to execute again."""


class Prune(Strict):
    older_than: Annotated[float, BeforeValidator(lambda given: seconds(str(given)))]
    """Seconds, or a duration such as "30d"."""
    dry_run: StrictBool = False


class Pruned(Record):
    runs: int


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["runs"])
    _add_reading(routes, runtime)
    _add_operating(routes, runtime)
    return routes


def _add_reading(routes: APIRouter, runtime: Runtime) -> None:
    async def own_run(credential: Credential, run_id: str) -> Run:
        return await runtime.authenticator.own_run(credential, run_id)

    @routes.get("/runs", response_model=Page[Run])
    async def list_runs(filters: Annotated[RunFilters, Query()], credential: Calling) -> Response:
        """Runs, the newest first."""
        given, reach = dict(filters), credential.reach
        if reach:
            if filters.search or filters.feedback:  # They would match what only staff may see.
                raise OutlastError("forbidden", "Only staff may search runs.")
            if filters.parent_id:
                given["parent_id"] = (await own_run(credential, filters.parent_id)).id
            given["session_id"] = filters.session_id and credential.prefix + filters.session_id
        page = await runtime.runs.list(**given, reach=None if filters.parent_id else reach)
        shown = [*map(credential.view_of_run, page.data)]
        return JsonResponse(page.model_copy(update={"data": shown}))

    @routes.get("/runs/{run_id}", response_model=RunWithReason)
    async def get_run(
        run_id: str, credential: Calling, wait: Annotated[float, Query(ge=0, le=MAX_WAIT)] = 0
    ) -> Response:
        """With `wait`, answer when the run has ended or is blocked, or after that many seconds."""
        id = (await own_run(credential, run_id)).id
        if wait:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await runtime.runs._stopped(id)
        diagnosis = await runtime.monitor.diagnose(id)
        run, reason = credential.view_of_run(diagnosis.run), diagnosis.reason
        if not credential.staff:
            reason = Reason(kind=reason.kind, is_resting=reason.is_resting)
        return JsonResponse(RunWithReason(**dict(run), reason=reason))

    @routes.get("/runs/{run_id}/steps", response_model=Page[StepRow])
    async def list_steps(
        run_id: str, cursor: Seq = 0, limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = MAX_PAGE
    ) -> Response:
        """The journal, with one row for each step or wait."""
        rows, end = await runtime.runs.steps(run_id), cursor + limit
        more = str(end) if end < len(rows) else None
        return JsonResponse(Page(data=rows[cursor:end], next_cursor=more))

    @routes.get(
        "/runs/{run_id}/events", response_class=_EventStream, responses={200: {"model": RunEvent}}
    )
    async def follow_events(
        run_id: str,
        credential: Calling,
        after: Seq = 0,
        follow: bool = True,
        last_event_id: Annotated[Seq, Header()] = 0,
    ) -> Response:
        """Stream the run's events until it ends. With `follow=false`, send only past events."""
        run = await own_run(credential, run_id)

        async def frames() -> AsyncGenerator[bytes]:
            events = runtime.runs.events(run.id, after=last_event_id or after, follow=follow)
            # On an error the stream ends, and the client reconnects, perhaps to another server.
            with contextlib.suppress(OutlastError):
                async for event in events:
                    if shown := credential.view_of_event(event, run):
                        yield frame(shown, id=event.seq)

        return event_stream(frames())

    @routes.get("/unknown-outcomes", response_model=Page[UnknownOutcome])
    async def list_unknown_outcomes(
        run_id: str | None = None,
        resolved: bool = False,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Response:
        """The steps that may or may not have had their effect, the newest first."""
        asked = {"cursor": cursor, "run_id": run_id}
        return JsonResponse(
            await runtime.runs.unknown_outcomes(**asked, resolved=resolved, limit=limit)
        )

    @routes.get("/runs/{run_id}/export", response_model=History)
    async def export_run(run_id: str) -> Response:
        """A history that `outlast.testing.replay` reads."""
        # NaN stays NaN here, because a replay must get exactly the values that the run got.
        history = dumps((await runtime.runs.export(run_id)).shown())
        saved_as = {"content-disposition": f'attachment; filename="{run_id}.json"'}
        return Response(history, media_type="application/json", headers=saved_as)


def _add_operating(routes: APIRouter, runtime: Runtime) -> None:
    @routes.post("/runs/{run_id}/cancel", response_model=Run)
    async def cancel_run(run_id: str, credential: Calling) -> Response:
        """Ask the run and its children to stop. Their workflow code may clean up first."""
        run = await runtime.authenticator.own_run(credential, run_id)
        credential.require_may_cancel(run)
        return JsonResponse(credential.view_of_run(await runtime.runs.cancel(run.id)))

    @routes.post("/runs/{run_id}/retry", response_model=Run, openapi_extra=takes(Retry))
    async def retry_run(run_id: str, request: Request) -> Response:
        """Continue a run that has failed or is blocked."""
        return JsonResponse(
            await runtime.runs.retry(run_id, **dict(await parsed_body(request, Retry)))
        )

    @routes.post(
        "/runs/{run_id}/fork", status_code=202, response_model=Accepted, openapi_extra=takes(Fork)
    )
    async def fork_run(run_id: str, request: Request) -> Response:
        """Start a new run that keeps the results before a step."""
        return accepted(
            await runtime.runs.fork(run_id, step=(await parsed_body(request, Fork)).step)
        )

    @routes.post(
        "/runs/{run_id}/resolve", response_model=UnknownOutcome, openapi_extra=takes(Resolution)
    )
    async def resolve_outcome(run_id: str, actor: Actor, request: Request) -> Response:
        """Say what became of a step whose outcome is unknown."""
        given = (await parsed_body(request, Resolution)).model_dump(exclude_unset=True)
        return JsonResponse(await runtime.runs.resolve(run_id, **given, by=actor))

    @routes.post("/runs/{run_id}/wake", response_model=Run)
    async def wake_run(run_id: str, actor: Actor, request: Request) -> Response:
        """End the run's sleeps now."""
        await parsed_body(request, Strict)
        return JsonResponse(await runtime.runs.wake(run_id, by=actor))

    @routes.post("/runs/prune", response_model=Pruned, openapi_extra=takes(Prune))
    async def prune_runs(request: Request) -> Response:
        """Delete runs that ended long ago."""
        count = await runtime.runs.prune(**dict(await parsed_body(request, Prune)))
        return JsonResponse(Pruned(runs=count))


def accepted(run: Run) -> Response:
    return JsonResponse(Accepted(run_id=run.id, status=run.status), 202)
