"""The operator API for blueprints' artifacts and records."""

from fastapi import APIRouter, Response

from outlast.blueprints.storage import PAGE
from outlast.core.artifacts import Artifact, StoredRecord
from outlast.core.pages import Page
from outlast.protocols.http import JsonResponse
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Whose


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api/blueprints/{name}", tags=["blueprints"])

    @routes.get("/artifacts", response_model=Page[Artifact])
    async def list_artifacts(
        name: str,
        whose: Whose,
        stage: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Response:
        return JsonResponse(
            await runtime.storage_of(name, whose).list_artifacts(
                stage=stage, cursor=cursor, limit=limit
            )
        )

    @routes.get("/records", response_model=Page[StoredRecord])
    async def list_records(
        name: str,
        whose: Whose,
        stage: str | None = None,
        kind: str | None = None,
        run_id: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Response:
        return JsonResponse(
            await runtime.storage_of(name, whose).list_records(
                stage=stage, kind=kind, run_id=run_id, cursor=cursor, limit=limit
            )
        )

    return routes
