"""A model for tests. It replies from a script, and reports unexpected and unused turns."""

import json
from collections import deque
from collections.abc import Sequence

from outlast.core.errors import FatalError
from outlast.core.messages import Cost, Message, ToolCall
from outlast.models.interface import ModelReply, ModelRequest, Stream

Scripted = str | ToolCall | Sequence[str | ToolCall] | Exception
"""One turn: some text, a tool call, several of those together, or a failure to raise."""


def call(tool: str, /, **arguments: object) -> ToolCall:
    """Make a tool call for a `ScriptedModel`, as in `call("lookup_order", order_id="A1")`."""
    return ToolCall(id="", name=tool, arguments=json.dumps(arguments))


class ScriptedModel:
    """A model for tests that replies with the given turns, in order.

    Args:
        *turns: One reply for each model call: a string, a `call(...)`, a list of those, or an
            exception to raise.
        context_window: The context window that the model reports, in tokens.

    Example:
        ```python
        model = ScriptedModel(call("lookup_order", order_id="A1"), "It was delivered.")
        async with TestRuntime(model=model) as runtime:
            await runtime.result(await runtime.send("support", "Where is A1?"))
        model.verify()
        ```
    """

    name = "scripted"
    takes_pdf = True
    prompts: list[ModelRequest]
    """What the model was sent for each turn: `system`, `messages` and `tools`."""

    def __init__(self, *turns: Scripted, context_window: int | None = None) -> None:
        self.context_window = context_window
        self.prompts = []
        self._turns = deque(turns)
        self._unexpected: list[str] = []

    def script(self, *turns: Scripted) -> None:
        """Add turns to the end of the script."""
        self._turns += turns

    def verify(self) -> None:
        """Raise AssertionError if a model call had no scripted turn, or a turn was never used."""
        faults = self._unexpected + [f"A scripted turn was never used: {t!r}" for t in self._turns]
        if faults:
            raise AssertionError("\n".join(faults))

    async def reply(self, request: ModelRequest, stream: Stream) -> ModelReply:
        """Record the request in `prompts`, and reply with the next turn. The runtime calls this."""
        self.prompts.append(request)
        if not self._turns:
            last = request.messages[-1]
            fault = (
                f"Turn {len(self.prompts)} was not scripted. It follows {last.role}: {last.text!r}"
            )
            self._unexpected.append(fault)
            raise FatalError(fault)
        turn = self._turns.popleft()
        if isinstance(turn, Exception):
            raise turn
        parts = [turn] if isinstance(turn, str | ToolCall) else turn
        text = "".join(part for part in parts if isinstance(part, str))
        calls = [part for part in parts if isinstance(part, ToolCall)]
        if text:
            stream("text", text)
        return ModelReply(Message(role="assistant", content=text, tool_calls=calls), Cost(usd=0))
