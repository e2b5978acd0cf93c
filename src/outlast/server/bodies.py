"""Request parsing and responses that the operator API's routes share."""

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
"""The name of the caller's key. If the server needs no keys, the name that the caller gives."""


def owner_of(runtime: Runtime, agent: str | None) -> AmbientClient:
    """Return the agent's ambient client, or the workspace's client if no agent is given."""
    if agent and agent not in runtime.workspace.agents:
        raise OutlastError("agent_not_found", f"The workspace has no agent {agent!r:.200}.")
    return runtime.client.for_agent(agent) if agent else runtime.client


def served(result: Result[object], status: int = 200) -> Response:
    data = result.unwrap()
    if data is None:
        return Response(status_code=204)
    return JsonResponse(Page(data=data) if isinstance(data, list) else data, status)


class Strict(BaseModel, extra="forbid"):
    """A request body that rejects unknown fields."""


def takes(model: type[BaseModel] | None = None) -> dict[str, Json]:
    """Describe for OpenAPI a request body that the route parses itself, to apply our limits."""
    schema = model.model_json_schema() if model else {}
    definitions = schema.pop("$defs", {})  # They are inlined: this schema cannot add components.
    schema = loads(dumps(schema), object_hook=lambda node: _spelled_out(node, definitions))
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


def _spelled_out(node: dict[str, Json], definitions: dict[str, Json]) -> Json:
    return definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
