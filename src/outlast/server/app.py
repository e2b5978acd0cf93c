"""Putting the routes and guards together."""

from importlib.metadata import version

from fastapi import FastAPI, Response

from outlast import studio
from outlast.protocols import agui, anthropic, openai
from outlast.protocols.http import JsonResponse
from outlast.runtime.manifest import Manifest
from outlast.runtime.runtime import Runtime
from outlast.server import (
    config,
    errors,
    objects,
    platform,
    prompts,
    runs,
    schedules,
    sessions,
    waits,
)
from outlast.server.guards import BodyLimit, KnownCallers


def create_app(runtime: Runtime) -> FastAPI:
    """The Studio, the chat wires and the operator API of an open runtime."""
    # The interactive docs pages are off, because they load their scripts from other sites.
    app = FastAPI(
        title="Outlast",
        version=version("outlast"),
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": errors.ErrorBody}},
    )

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/api/manifest", response_model=Manifest)
    async def manifest() -> Response:
        """The agents and workflows that are not internal."""
        return JsonResponse(runtime.manifest())

    for part in (
        runs,
        waits,
        sessions,
        schedules,
        config,
        prompts,
        objects,
        platform,
    ):
        app.include_router(part.router(runtime))
    for wire in (openai, anthropic, agui):
        app.include_router(wire.router(runtime))
    studio.install(app, runtime)
    errors.install(app)
    app.add_middleware(BodyLimit)
    app.add_middleware(KnownCallers, lambda: runtime.platform.environment)
    return app
