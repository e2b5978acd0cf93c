"""The Studio: server-rendered pages that use the same operations as the operator API."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from starlette.staticfiles import StaticFiles

from outlast.studio import (
    accounts,
    administration,
    agents,
    analytics,
    blueprints,
    citations,
    config,
    connections,
    documents,
    evals,
    inbox,
    overview,
    playground,
    prompts,
    queues,
    releases,
    run_list,
    runs,
    schedules,
    search,
    secrets,
    signing_in,
    starting,
    storage,
    waits,
)
from outlast.studio.routing import error_page

__all__ = ["error_page", "install"]

_SECTIONS = (
    signing_in,
    administration,
    accounts,
    overview,
    run_list,
    runs,
    queues,
    releases,
    inbox,
    waits,
    search,
    playground,
    starting,
    agents,
    analytics,
    blueprints,
    prompts,
    evals,
    config,
    secrets,
    storage,
    documents,
    citations,
    connections,
    schedules,
)


class _Assets(StaticFiles):
    """A browser must ask whether a file has changed, or it would run old scripts on new pages."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["cache-control"] = "no-cache"
        return response


def install(app: FastAPI) -> None:
    app.mount("/static", _Assets(directory=Path(__file__).with_name("static")))
    for section in _SECTIONS:
        app.include_router(section.routes, include_in_schema=False)
