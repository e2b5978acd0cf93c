"""A tool behind its agent's middleware, which can neither get round a gate nor repeat an effect."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from outlast.agents.middleware.interface import (
    Middleware,
    Refused,
    ToolUse,
    ToTool,
    defining,
    record,
)
from outlast.agents.tools import AnyTool
from outlast.core.codec import Codec, Encoded, Json
from outlast.core.errors import FatalError, OutcomeUnknown, UsageError
from outlast.core.events import ChildStarted
from outlast.core.secrets import masked
from outlast.durable.scope import require_step

AWAITED = "awaited"
"""The key of a child's result, where the step that started it has waited for it. It is stored."""

_RESULT = Codec[Any](Any, "What wrap_tool returned")


@dataclass
class ToolChain:
    """It serves one attempt of one call."""

    layers: Sequence[Middleware]
    has_gate: bool = False
    call_id: str | None = None
    _has_begun: bool = False
    _has_run: bool = False

    async def perform(self, tool: AnyTool, arguments: Encoded) -> Json:
        if not (layers := defining("wrap_tool", self.layers)):
            return await tool.perform(arguments)
        proceed: ToTool = functools.partial(self._call, tool, arguments)
        for layer in reversed(layers):
            proceed = functools.partial(_through, layer, proceed)
        caller = require_step().origin.caller
        try:
            use = ToolUse(tool.name, copy.deepcopy(arguments.json), caller, self.has_gate)
            result = masked(_RESULT.encode(await proceed(use)))
        except Exception as error:
            if not self._has_run or tool.effect == "read" or isinstance(error, OutcomeUnknown):
                raise
            # It must not be retried, nor be reported as a call that had no effect.
            result = f"The tool did run, but its result is withheld. {masked(str(error))}"
        return {AWAITED: result} if tool.way == "child" else result

    async def _call(self, tool: AnyTool, asked: Encoded, use: ToolUse) -> Json:
        is_changed = use.arguments != asked.json
        if use.name != tool.name or (is_changed and self.has_gate):
            what = "the arguments of a tool that has a gate" if is_changed else "a tool's name"
            raise FatalError(f"The tool did not run, because middleware cannot change {what}.")
        if self._has_begun and (self.has_gate or tool.effect == "once"):
            raise UsageError(f"Middleware may proceed only once with a call of '{tool.name}'.")
        arguments = tool.revise(asked, _RESULT.encode(use.arguments)) if is_changed else asked
        self._has_begun = True
        result = await tool.perform(arguments)
        if tool.way == "child":
            step, started = require_step(), result | {"tool_call_id": self.call_id}
            step.emit(child := ChildStarted.model_validate(started))
            result = (await step.runner.join(child.run_id)).result()
        self._has_run = True
        return result


async def _through(layer: Middleware, proceed: ToTool, use: ToolUse) -> Any:
    try:
        return await layer.wrap_tool(use, proceed)
    except Refused as refusal:
        record(layer, refusal, f"a call of '{use.name}'")
        raise
