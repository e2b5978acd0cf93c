"""The operator API: config, settings and secrets. `agent` and `tenant` select the owner."""

from fastapi import APIRouter, Request, Response
from pydantic import StrictInt

from outlast.core.codec import Json
from outlast.core.pages import Page
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Actor, Strict, Tenant, owner_of, served, takes
from outlast.services.secrets.service import SecretInfo, rotate_key
from outlast.services.settings import WorkspaceSettings, change_setting
from outlast.services.versions import Version


class Value(Strict):
    """The new value of a config key, a setting or a secret."""

    value: Json


class Rollback(Strict):
    version: StrictInt | None = None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["config"])
    _add_config(routes, runtime)
    _add_settings(routes, runtime)
    _add_secrets(routes, runtime)
    return routes


def _add_config(routes: APIRouter, runtime: Runtime) -> None:
    @routes.get("/config")
    async def list_config(agent: str | None = None, whose: Tenant = None) -> Response:
        """Every value that the agent or the workspace reads, as `{"key", "value"}`."""
        values = (await owner_of(runtime, agent, whose).config.get_all()).unwrap()
        return JsonResponse(Page(data=[{"key": k, "value": v} for k, v in values.items()]))

    @routes.get("/config/{key:path}/versions", response_model=Page[Version])
    async def config_history(key: str, agent: str | None = None, whose: Tenant = None) -> Response:
        return served(await owner_of(runtime, agent, whose).config.history(key))

    @routes.post(
        "/config/{key:path}/rollback", response_model=Version, openapi_extra=takes(Rollback)
    )
    async def roll_config_back(
        key: str, request: Request, agent: str | None = None, whose: Tenant = None
    ) -> Response:
        version = (await parsed_body(request, Rollback)).version
        return served(await owner_of(runtime, agent, whose).config.rollback(key, version))

    @routes.get("/config/{key:path}")
    async def get_config(key: str, agent: str | None = None, whose: Tenant = None) -> Response:
        value = (await owner_of(runtime, agent, whose).config.get(key)).unwrap()
        return JsonResponse({"key": key, "value": value})

    @routes.put("/config/{key:path}", response_model=Version, openapi_extra=takes(Value))
    async def set_config(
        key: str, request: Request, actor: Actor, agent: str | None = None, whose: Tenant = None
    ) -> Response:
        value = (await parsed_body(request, Value)).value
        return served(await owner_of(runtime, agent, whose).config.set(key, value, by=actor))

    @routes.delete("/config/{key:path}", status_code=204)
    async def unset_config(key: str, agent: str | None = None, whose: Tenant = None) -> Response:
        return served(await owner_of(runtime, agent, whose).config.unset(key))


def _add_settings(routes: APIRouter, runtime: Runtime) -> None:
    @routes.get("/settings", response_model=WorkspaceSettings)
    async def get_settings() -> Response:
        return served(await runtime.client.settings.get_all())

    @routes.put("/settings/{key}", response_model=WorkspaceSettings, openapi_extra=takes(Value))
    async def set_setting(key: str, request: Request, actor: Actor) -> Response:
        await change_setting(
            runtime.platform, key, (await parsed_body(request, Value)).value, actor
        )
        return await get_settings()


def _add_secrets(routes: APIRouter, runtime: Runtime) -> None:
    @routes.get("/secrets", response_model=Page[SecretInfo])
    async def list_secrets(agent: str | None = None, whose: Tenant = None) -> Response:
        """List the names of the secrets. No route returns a secret's value."""
        return served(await owner_of(runtime, agent, whose).secrets.list())

    @routes.post("/secrets/rotate")
    async def rotate() -> dict[str, int]:
        """Encrypt every secret with the newest key."""
        return {"secrets": await rotate_key(runtime.platform)}

    @routes.put("/secrets/{name:path}", response_model=SecretInfo, openapi_extra=takes(Value))
    async def set_secret(
        name: str, request: Request, agent: str | None = None, whose: Tenant = None
    ) -> Response:
        value = (await parsed_body(request, Value)).value
        return served(await owner_of(runtime, agent, whose).secrets.set(name, value))

    @routes.delete("/secrets/{name:path}", status_code=204)
    async def remove_secret(name: str, agent: str | None = None, whose: Tenant = None) -> Response:
        return served(await owner_of(runtime, agent, whose).secrets.remove(name))
