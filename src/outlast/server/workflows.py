"""The API: starting workflows, by a request or a webhook, and operating their queues."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import StrictBool

from outlast.core.callers import own_id
from outlast.core.codec import Json, Record
from outlast.core.errors import OutlastError
from outlast.core.ids import checked_run_id, derived_id
from outlast.core.pages import Page
from outlast.core.runs import Priority
from outlast.engine.new_runs import StartOptions
from outlast.engine.queue_operations import BulkResult, RunFilter
from outlast.engine.store.queues import QueueInfo
from outlast.protocols.http import JsonResponse, json_body, parsed, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Calling, Strict, Whose, started_for, takes
from outlast.server.runs import Accepted, accepted
from outlast.webhooks import WebhookRequest

Key = Annotated[str | None, Header()]


class Inputs(Strict):
    inputs: list[Json]


class AcceptedMany(Record):
    run_ids: list[str]


class Selection(RunFilter):
    dry_run: StrictBool = False


def _starting(
    name: str, request: Request, credential: Calling, whose: Whose, priority: Priority | None = None
) -> StartOptions:
    runtime: Runtime = request.app.state.runtime
    known = runtime.workspace.workflows_for(credential)
    if not credential.is_operator and name not in known:
        problem = f"There is no workflow {name[:200]!r}. Known: {', '.join(known)}."
        raise OutlastError("workflow_not_found", problem)
    if whose and not credential.is_operator:
        raise OutlastError("forbidden", "Only an operator may give tenant or user.")
    if priority and credential.caller and not credential.key_id:
        raise OutlastError("forbidden", "A person may not choose a run's priority.")
    options = StartOptions(caller=credential.caller, key_id=credential.key_id, priority=priority)
    return options | started_for(whose)


Starting = Annotated[StartOptions, Depends(_starting)]


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["workflows"])
    _add_starting(routes, runtime)
    _add_webhooks(routes, runtime)
    _add_queues(routes, runtime)
    return routes


def _add_starting(routes: APIRouter, runtime: Runtime) -> None:
    @routes.post(
        "/workflows/{name}/start", status_code=202, response_model=Accepted, openapi_extra=takes()
    )
    async def start_workflow(
        name: str,
        request: Request,
        credential: Calling,
        options: Starting,
        idempotency_key: Key = None,
        id: str | None = None,
    ) -> Response:
        """Start a workflow. The request body has its arguments by name. `id` sets the run's id."""
        id = derived_id("run", "start", name, idempotency_key) if idempotency_key else id
        run_id = None if id is None else own_id(checked_run_id(id), credential.partition)
        try:
            input = await json_body(request, if_empty={}, is_value=True)
        except OutlastError as error:
            if error.code != "request_invalid":
                raise
            raise OutlastError("workflow_input_invalid", error.message) from None
        given = {} if input is None else input
        return accepted(await runtime.engine.start("workflow", name, given, id=run_id, **options))

    @routes.post(
        "/workflows/{name}/start-many",
        status_code=202,
        response_model=AcceptedMany,
        openapi_extra=takes(Inputs),
    )
    async def start_many(
        name: str,
        request: Request,
        credential: Calling,
        options: Starting,
        idempotency_key: Key = None,
    ) -> Response:
        """Start a run for each of up to 10,000 inputs, all or none. A bare list is taken too."""
        body = await json_body(request)
        inputs = parsed({"inputs": body} if isinstance(body, list) else body, Inputs).inputs
        key = own_id(idempotency_key, credential.partition) if idempotency_key else None
        run_ids = await runtime.engine.start_many(name, inputs, key, **options)
        return JsonResponse(AcceptedMany(run_ids=run_ids), 202)


def _add_webhooks(routes: APIRouter, runtime: Runtime) -> None:
    @routes.post("/webhooks/{name}", response_model=Accepted, openapi_extra=takes())
    async def receive_webhook(name: str, request: Request) -> Response:
        """Start a workflow for its sender. This needs no key, and a redelivery is the same run."""
        workflow = runtime.workspace.workflows.get(name)
        if workflow is None or (sender := workflow.webhook) is None:
            raise OutlastError("workflow_not_found", f"There is no webhook {name[:200]!r}.")
        secret = runtime.platform.environment.variable(sender.secret_env) or ""
        if sender.secret_env and not secret:
            raise OutlastError(
                "not_ready", f"The webhook's secret, {sender.secret_env}, is not set."
            )
        sent = WebhookRequest(dict(request.headers), await request.body())
        run_id = derived_id("run", "webhook", name, await sender.verify(sent, secret))
        try:
            payload = sent.payload()
        except (ValueError, RecursionError):
            raise OutlastError("request_invalid", "The body is neither JSON nor a form.") from None
        if (reply := sender.handshake(sent, payload)) is not None:
            return JsonResponse(reply)
        input = {(workflow.signature.names or [])[0]: payload}
        try:
            run = await runtime.engine.start("workflow", name, input, id=run_id)
        except OutlastError as error:
            if error.code != "idempotency_conflict":  # A redelivery may differ in a detail.
                raise
            run = await runtime.runs.get(run_id)
        return JsonResponse(Accepted(run_id=run.id, status=run.status))  # Slack wants 200.


def _add_queues(routes: APIRouter, runtime: Runtime) -> None:
    @routes.get("/queues", response_model=Page[QueueInfo])
    async def list_queues() -> Response:
        return JsonResponse(Page(data=await runtime.queues.list()))

    @routes.post("/workflows/{name}/pause", response_model=QueueInfo)
    async def pause_queue(name: str, request: Request) -> Response:
        """Let no more runs of the workflow begin."""
        await parsed_body(request, Strict)
        return JsonResponse(await runtime.queues.pause(name))

    @routes.post("/workflows/{name}/resume", response_model=QueueInfo)
    async def resume_queue(name: str, request: Request) -> Response:
        await parsed_body(request, Strict)
        return JsonResponse(await runtime.queues.resume(name))

    @routes.post("/runs/cancel", response_model=BulkResult, openapi_extra=takes(Selection))
    async def cancel_runs(request: Request) -> Response:
        """Cancel the unfinished root runs that match a filter."""
        return JsonResponse(
            await runtime.queues.cancel(**dict(await parsed_body(request, Selection)))
        )

    @routes.post("/runs/retry", response_model=BulkResult, openapi_extra=takes(Selection))
    async def retry_runs(request: Request) -> Response:
        """Retry the failed and blocked root runs that match a filter."""
        return JsonResponse(
            await runtime.queues.retry(**dict(await parsed_body(request, Selection)))
        )
