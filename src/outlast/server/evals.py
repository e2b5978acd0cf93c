"""The API for evals, backtests, cases and feedback."""

from fastapi import APIRouter, Request, Response
from pydantic import Field

from outlast.core.codec import Json
from outlast.core.feedback import MAX_COMMENT, Rating
from outlast.core.pages import Page
from outlast.core.runs import Run
from outlast.db.paging import PAGE
from outlast.evals import dataset_files
from outlast.evals.comparing import Comparison
from outlast.evals.operations import Variants
from outlast.evals.results import Eval, Result
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Calling, Strict, takes


class EvalRequest(Variants):
    dataset: Json
    """What its YAML file holds."""


class BacktestRequest(Variants):
    agent: str
    since: str | float = "7d"
    sample: int = 100
    feedback: Rating | None = None


class FeedbackRequest(Strict):
    rating: Rating
    comment: str | None = Field(default=None, max_length=MAX_COMMENT)


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["evals"])

    @routes.post(
        "/evals", status_code=202, response_model=Page[Eval], openapi_extra=takes(EvalRequest)
    )
    async def start_eval(request: Request) -> Response:
        """Each eval is a run with the same id, which shows its progress and can be cancelled."""
        given = await parsed_body(request, EvalRequest)
        return JsonResponse(Page(data=await runtime.evals.run(**dict(given))), 202)

    @routes.post(
        "/evals/backtest",
        status_code=202,
        response_model=Page[Eval],
        openapi_extra=takes(BacktestRequest),
    )
    async def start_backtest(request: Request) -> Response:
        given = await parsed_body(request, BacktestRequest)
        return JsonResponse(Page(data=await runtime.evals.backtest(**dict(given))), 202)

    @routes.get("/evals", response_model=Page[Eval])
    async def list_evals(
        name: str | None = None,
        agent: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Response:
        return JsonResponse(
            await runtime.evals.list(name=name, agent=agent, cursor=cursor, limit=limit)
        )

    @routes.get("/evals/{id}", response_model=Eval)
    async def get_eval(id: str) -> Response:
        return JsonResponse(await runtime.evals.get(id))

    @routes.get("/evals/{id}/results", response_model=Page[Result])
    async def list_results(id: str) -> Response:
        return JsonResponse(Page(data=await runtime.evals.results(id)))

    @routes.get("/evals/{id}/compare/{other}", response_model=Comparison)
    async def compare_evals(id: str, other: str) -> Response:
        return JsonResponse(await runtime.evals.compare(id, other))

    @routes.get("/runs/{run_id}/case", responses={200: {"content": {"application/yaml": {}}}})
    async def case_of_run(run_id: str, redact: bool = True) -> Response:
        """A dataset of this one run, with no real caller and no secret."""
        dataset = await runtime.evals.case_of(run_id, redact=redact)
        saved_as = {"content-disposition": f'attachment; filename="{dataset.cases[0].name}.yaml"'}
        text = dataset_files.as_yaml(dataset.agent, dataset.cases)
        return Response(text, media_type="application/yaml", headers=saved_as)

    @routes.post(
        "/runs/{run_id}/feedback", response_model=Run, openapi_extra=takes(FeedbackRequest)
    )
    async def give_feedback(run_id: str, credential: Calling, request: Request) -> Response:
        """Say whether a run was good. It replaces the same person's earlier feedback."""
        run = await runtime.authenticator.own_run(credential, run_id)
        given = await parsed_body(request, FeedbackRequest)
        run = await runtime.runs.give_feedback(run.id, **dict(given), by=credential.name)
        return JsonResponse(credential.view_of_run(run))

    return routes
