"""`Instruct`: an instruction that depends on who is asking."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from outlast.agents.middleware.interface import Middleware, ModelCall, ToModel
from outlast.core.callers import Caller
from outlast.core.threads import invoke
from outlast.models.interface import ModelReply


@dataclass
class Instruct(Middleware):
    """Adds to the agent's instruction in each turn.

    Args:
        text: A sync or async function. It takes the caller, who may be None, and returns the text.

    Example:
        ```python
        Instruct(lambda caller: f"Their plan is {caller.claims['plan']}." if caller else None)
        ```
    """

    text: Callable[[Caller | None], str | Awaitable[str | None] | None]
    streams = True

    async def wrap_model(self, request: ModelCall, proceed: ToModel) -> ModelReply:
        if request.purpose == "turn" and (added := await invoke(self.text, request.caller)):
            request = replace(request, system=f"{request.system}\n\n{added}".lstrip())
        return await proceed(request)
