"""The operator API: prompts. The `agent` parameter selects the owner."""

from fastapi import APIRouter, Request, Response
from pydantic import StrictBool, StrictInt

from outlast.core.pages import Page
from outlast.protocols.http import parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Actor, Strict, owner_of, served, takes
from outlast.services.prompts import Prompt


class Forceable(Strict):
    """A change to a prompt that `force` can push through."""

    force: StrictBool = False
    """Make the change even if the agent's instruction would be empty."""


class Draft(Forceable):
    """A new version of a prompt."""

    text: str
    publish: StrictBool = False


class VersionChoice(Forceable):
    version: StrictInt | None = None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api/prompts", tags=["prompts"])

    @routes.get("", response_model=Page[Prompt])
    async def list_prompts(agent: str | None = None) -> Response:
        return served(await owner_of(runtime, agent).prompts.list())

    @routes.get("/{key:path}/versions", response_model=Page[Prompt])
    async def prompt_history(key: str, agent: str | None = None) -> Response:
        return served(await owner_of(runtime, agent).prompts.history(key))

    @routes.post("/{key:path}/publish", response_model=Prompt, openapi_extra=takes(VersionChoice))
    async def publish_prompt(key: str, request: Request, agent: str | None = None) -> Response:
        choice = await parsed_body(request, VersionChoice)
        return served(await owner_of(runtime, agent).prompts.publish(key, **dict(choice)))

    @routes.post("/{key:path}/rollback", response_model=Prompt, openapi_extra=takes(Forceable))
    async def roll_prompt_back(key: str, request: Request, agent: str | None = None) -> Response:
        force = (await parsed_body(request, Forceable)).force
        return served(await owner_of(runtime, agent).prompts.rollback(key, force=force))

    @routes.get("/{key:path}", response_model=Prompt)
    async def get_prompt(
        key: str, version: int | None = None, agent: str | None = None
    ) -> Response:
        return served(await owner_of(runtime, agent).prompts.get(key, version))

    @routes.put("/{key:path}", response_model=Prompt, openapi_extra=takes(Draft))
    async def put_prompt(
        key: str, request: Request, actor: Actor, agent: str | None = None
    ) -> Response:
        """Add a version of a prompt. The prompt is created if it does not exist."""
        prompts, draft = owner_of(runtime, agent).prompts, await parsed_body(request, Draft)
        return served(await prompts.save(key, **dict(draft), by=actor))

    return routes
