"""The Studio: server-rendered pages that use the same operations as the operator API."""

from pathlib import Path

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from outlast.runtime.runtime import Runtime as Runtime
from outlast.studio import (
    administration,
    agents,
    analytics,
    blueprints,
    config,
    connections,
    documents,
    inbox,
    overview,
    playground,
    prompts,
    runs,
    schedules,
    secrets,
    signing_in,
    starting,
    storage,
)

_SECTIONS = (
    signing_in,
    administration,
    overview,
    runs,
    inbox,
    playground,
    starting,
    agents,
    analytics,
    blueprints,
    prompts,
    config,
    secrets,
    storage,
    documents,
    connections,
    schedules,
)


def install(app: FastAPI) -> None:
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for section in _SECTIONS:
        app.include_router(section.routes, include_in_schema=False)
