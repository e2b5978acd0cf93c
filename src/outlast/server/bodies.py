"""Request parsing and responses that the operator API's routes share."""

from typing import Annotated

from fastapi import Depends, Response
from pydantic import BaseModel

from outlast.ambient_client.client import AmbientClient
from outlast.core.callers import Caller, Partition
from outlast.core.codec import Json, dumps, loads
from outlast.core.credentials import Credential
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.core.results import Result
from outlast.engine.new_runs import StartOptions
from outlast.protocols.http import JsonResponse, credential_of
from outlast.runtime.runtime import Runtime
from outlast.services.scope import PlatformSource

Calling = Annotated[Credential, Depends(credential_of)]


def _actor(credential: Calling) -> str:
    return credential.name


Actor = Annotated[str, Depends(_actor)]
"""The name of the caller's key. If the server needs no keys, the name that the caller gives."""


def _partition(tenant: str | None = None, user: str | None = None) -> Partition | None:
    return Partition.of(tenant, user)


def _tenant(tenant: str | None = None) -> Partition | None:
    return Partition.of(tenant)


Whose = Annotated[Partition | None, Depends(_partition)]
"""The query parameters `tenant` and `user`, with which an operator selects whose data is meant."""
Tenant = Annotated[Partition | None, Depends(_tenant)]


def owner_of(
    runtime: Runtime, agent: str | None, partition: Partition | None = None
) -> AmbientClient:
    """Return the client of the workspace or an agent, and of a tenant or user if one is given."""
    if agent and agent not in runtime.workspace.agents:
        raise OutlastError("agent_not_found", f"The workspace has no agent {agent!r:.200}.")
    return AmbientClient(PlatformSource({}, runtime.platform), agent or None, partition)


def started_for(whose: Partition | None) -> StartOptions:
    """The arguments that start a run for the person or the tenant whom an operator has named."""
    if whose is None or whose.user is None:
        return {"tenant": whose.tenant if whose else None}
    return {"caller": Caller(whose.user, whose.tenant)}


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
