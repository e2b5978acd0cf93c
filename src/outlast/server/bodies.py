"""What the operator API's routes share in reading a request."""

from typing import Annotated

from fastapi import Depends, Response
from pydantic import BaseModel

from outlast.ambient_client.client import AmbientClient
from outlast.core.callers import Credential
from outlast.core.codec import Json, dumps, loads
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.core.results import Result
from outlast.protocols.http import JsonResponse, caller_of
from outlast.runtime.runtime import Runtime

Calling = Annotated[Credential, Depends(caller_of)]


def _user(caller: Calling) -> str:
    return caller.name


User = Annotated[str, Depends(_user)]
"""The name of the caller's key or, where there are none, who they say that they are."""


def owner_of(runtime: Runtime, agent: str | None) -> AmbientClient:
    """The data plane as an agent has it, or as the workspace does."""
    if agent and agent not in runtime.workspace.agents:
        raise OutlastError("agent_not_found", f"The workspace has no agent {agent!r:.200}.")
    return runtime.client.for_agent(agent) if agent else runtime.client


def served(result: Result[object], status: int = 200) -> Response:
    data = result.unwrap()
    if data is None:
        return Response(status_code=204)
    return JsonResponse(Page(data=data) if isinstance(data, list) else data, status)


class Strict(BaseModel, extra="forbid"):
    """A body in which a misspelt member is an error."""


def takes(model: type[BaseModel] | None = None) -> dict[str, Json]:
    """The OpenAPI description of a body that a route reads itself, under our own limits."""
    schema = model.model_json_schema() if model else {}
    definitions = schema.pop("$defs", {})  # The document has no place for them.
    schema = loads(dumps(schema), object_hook=lambda node: _spelled_out(node, definitions))
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


def _spelled_out(node: dict[str, Json], definitions: dict[str, Json]) -> Json:
    return definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
