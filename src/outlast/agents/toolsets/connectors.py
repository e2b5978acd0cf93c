"""`connector_tool`: one operation of a connection, as a tool."""

from dataclasses import dataclass

from outlast.agents.tools import AnyTool
from outlast.connect.broker import Broker
from outlast.connect.client import call_connector
from outlast.core.codec import Codec, Encoded, Json
from outlast.core.connections import Connector, Operation, python_name
from outlast.core.errors import OutcomeUnknown, OutlastError, RetryableError
from outlast.core.ids import checked_name
from outlast.core.journal import Effect
from outlast.core.messages import ToolSpec
from outlast.services.scope import step_platform

_RESULT = Codec[Json](Json, "The operation's result")


def connector_tool(
    connector: str, operation: str, *, name: str | None = None, description: str | None = None
) -> AnyTool:
    """Turn one operation of a connection into a tool.

    The tool's schema is read from the installed connection for each turn.

    Args:
        connector: The connection's id.
        operation: The name of the operation.
        name: The tool's name, for the model and for `interrupt_on`. The default is the operation's
            Python name.
        description: The text that the model reads. The default is the operation's description.
    """
    name = checked_name("a tool", name or python_name(operation)[:64])
    return _Declared(name, connector, operation, description)


@dataclass(eq=False)
class _Declared(AnyTool):
    """A connector tool as the code declares it, before its connection is read."""

    name: str
    connection: str
    operation: str
    description: str | None
    is_late = True

    @property
    def spec(self) -> ToolSpec:
        """A placeholder for the manifest, which is built from the code alone."""
        about = self.description or f"{self.operation} of the connection '{self.connection}'."
        return ToolSpec(name=self.name, description=about, parameters={"type": "object"})

    async def described(self) -> AnyTool:
        from outlast.connect.requests import operation_named

        _, connector = await step_platform().resource(Broker).open(self.connection)
        return _Described(
            self, connector, operation_named(connector, self.connection, self.operation)
        )


class _Described(AnyTool):
    """A connector tool with the schema and effect of the installed operation."""

    def __init__(self, declared: _Declared, connector: Connector, operation: Operation) -> None:
        self.name, self._declared = declared.name, declared
        self._connector, self._operation = connector, operation
        is_keyed = operation.idempotency_header
        self.effect = "read" if operation.is_read else "idempotent" if is_keyed else "once"

    @property
    def spec(self) -> ToolSpec:
        from outlast.connect.schemas import standing_alone

        operation, key = self._operation, self._operation.idempotency_header
        members = {k: v for k, v in operation.arguments.get("properties", {}).items() if k != key}
        schema = operation.arguments | {"properties": members}
        return ToolSpec(
            name=self.name,
            description=self._declared.description or operation.description,
            parameters=standing_alone(schema, self._connector.definitions),
        )

    async def perform(self, arguments: Encoded) -> Json:
        connection, operation = self._declared.connection, self._operation.name
        result = await call_in_step(connection, operation, arguments.json, self.effect)
        return f"[{len(result):,} bytes]" if isinstance(result, bytes) else _RESULT.encode(result)


async def call_in_step(connection: str, operation: str, arguments: Json, effect: Effect) -> Json:
    """Call an operation.

    If it fails, the type of the error says whether the step may be retried.
    """
    try:
        return await call_connector(connection, operation, arguments)
    except OutlastError as error:
        if error.code == "connection_rate_limited":
            raise RetryableError(error.message, retry_after=error.retry_after) from None
        if error.transient and effect == "once":
            raise OutcomeUnknown(f"{error.message}\nCheck before doing it again.") from None
        raise
