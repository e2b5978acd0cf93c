"""The operator API for sandboxes and their images. No route runs anything."""

from fastapi import APIRouter, Response

from outlast.core.pages import Page
from outlast.protocols.http import JsonResponse
from outlast.runtime.runtime import Runtime
from outlast.sandboxes import store as sandboxes
from outlast.sandboxes.store import LiveSandbox


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api/sandboxes", tags=["sandboxes"])

    @routes.get("", response_model=Page[LiveSandbox])
    async def list_sandboxes(pool: str | None = None) -> Response:
        """List the newest 1,000 live sandboxes."""
        return JsonResponse(Page(data=await runtime.platform.store.read(sandboxes.latest, pool)))

    @routes.delete("")
    async def delete_sandbox(agent: str, session: str, pool: str = "default") -> dict[str, bool]:
        deleted = await runtime.client.sandboxes(pool).delete_sandbox(agent, session)
        return {"deleted": deleted.unwrap()}

    @routes.get("/images")
    async def list_images(pool: str | None = None) -> Response:
        found = [
            {"id": image.id, "pool": name, "cache_key": image.cache_key}
            for name in ([pool] if pool else {"default": None, **runtime.workspace.toml.sandboxes})
            for image in (await runtime.client.sandboxes(name).list_images()).unwrap()
        ]
        return JsonResponse(Page(data=found))

    @routes.delete("/images/{id}")
    async def delete_image(id: str, pool: str = "default") -> dict[str, bool]:
        return {"deleted": (await runtime.client.sandboxes(pool).image(id).delete()).unwrap()}

    return routes
