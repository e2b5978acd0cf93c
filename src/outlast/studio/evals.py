"""Evals over time, one eval, two side by side, backtests of a prompt, and feedback."""

from typing import Annotated

from fastapi import Query, Response

from outlast.core.feedback import Rating
from outlast.studio.request_context import Visiting
from outlast.studio.routing import section
from outlast.studio.transcript import transcript

SHOWN = 25
SAMPLE = 50

routes = section()

Page = Annotated[int, Query(ge=1)]


@routes.get("/evals")
async def list_evals(visit: Visiting, name: str = "", cursor: str | None = None) -> Response:
    page = await visit.runtime.evals.list(name=name or None, cursor=cursor, limit=SHOWN)
    return await visit.page("evals.html", page=page, name=name)


@routes.get("/evals/compare")
async def compare(visit: Visiting, before: str, after: str, page: Page = 1) -> Response:
    found = await visit.runtime.evals.compare(before, after)
    shown = {
        "cases": found.cases[(page - 1) * SHOWN :][:SHOWN],
        "has_more": len(found.cases) > page * SHOWN,
    }
    return await visit.page(
        "eval_comparison.html", comparison=found, page=page, entries_of=transcript, **shown
    )


@routes.get("/evals/{id}")
async def show(visit: Visiting, id: str, page: Page = 1) -> Response:
    evals = visit.runtime.evals
    about, order = await evals.get(id), ["error", "failed", "passed", None]
    results = sorted(await evals.results(id), key=lambda each: order.index(each.outcome))
    alike = (await evals.list(name=about.name, agent=about.agent, limit=SHOWN)).data
    return await visit.page(
        "eval.html",
        about=about,
        run=await visit.runtime.runs.get(id),
        results=results[(page - 1) * SHOWN :][:SHOWN],
        page=page,
        has_more=len(results) > page * SHOWN,
        others=[
            each for each in alike if each.id != id and (each.budget == about.budget or each.name)
        ],
        entries_of=transcript,
    )


@routes.post("/evals/backtest")
async def backtest(visit: Visiting, agent: str, key: str, version: int) -> Response:
    visit.confirm(
        f"Try version {version} on up to {SAMPLE} conversations of the last 7 days? No tool will "
        "execute, but the model's calls cost about as much as they did then."
    )
    await visit.runtime.evals.backtest(agent, sample=SAMPLE, prompts=[version], prompt_key=key)
    return visit.done("The backtest has begun. Its result appears beside the version.")


@routes.post("/runs/{run_id}/feedback")
async def give_feedback(visit: Visiting, run_id: str, rating: Rating) -> Response:
    await visit.runtime.runs.give_feedback(run_id, rating, by=visit.user)
    return visit.done(f"Rated {rating}. The list of runs can be filtered by that.")
