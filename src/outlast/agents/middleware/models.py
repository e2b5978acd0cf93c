"""An agent's model behind its middleware. Every model call of an agent goes through this."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from outlast.agents.middleware import evaluations
from outlast.agents.middleware.interface import (
    Middleware,
    ModelCall,
    Refused,
    ToModel,
    defining,
    record,
)
from outlast.core.callers import Caller
from outlast.core.errors import OutlastError, UsageError
from outlast.core.messages import Cost, Message
from outlast.core.secrets import masked
from outlast.models.attachments import can_read_files, inlined
from outlast.models.bound import BoundModel
from outlast.models.interface import ModelChoice, ModelReply, discard


@dataclass
class ModelChain:
    model: BoundModel
    layers: Sequence[Middleware]
    bind: Callable[[ModelChoice], BoundModel]
    caller: Caller | None
    salt: Callable[[], str]
    offered: set[str] | None = field(default=None, init=False)
    """The names of the tools that the last turn's model was given, once it has been called."""

    async def reply(self, call: ModelCall) -> ModelReply:
        """A refusal becomes the reply of a turn that may answer in words, and else an error."""
        if not (layers := defining("wrap_model", self.layers)):
            return await self._send(call)
        can_read_on = can_read_files(call.tools)
        as_text = functools.partial(inlined, pdf_text=self.model.pdf_text, can_read_on=can_read_on)
        proceed: ToModel = self._send
        for layer in reversed(layers):
            proceed = functools.partial(_through, layer, proceed)
        try:
            known = replace(call, caller=self.caller, salt=self.salt(), files_as_text=as_text)
            return await proceed(known)
        except Refused as refusal:
            text = masked(str(refusal)) or "This was refused."
        if call.answer_schema or call.purpose not in ("turn", "side"):
            raise OutlastError("model_moderated", text)
        message = Message(role="assistant", content=text, refusal=text, source="refusal")
        return ModelReply(message.model_copy(update={"completion": "complete"}), Cost(usd=0))

    async def _send(self, call: ModelCall) -> ModelReply:
        model = self.model if call.model is None else self.bind(call.model)
        if self.layers:  # Middleware may have read a secret.
            said = [m.model_copy(update={"content": masked(m.content)}) for m in call.messages]
            call = replace(call, system=masked(call.system), messages=said)
        if call.questions:
            return await evaluations.reply_to(model, call)
        if call.purpose == "turn":
            self.offered = {tool.name for tool in call.tools}
        return await model.reply(call, call.stream, call.restart)


async def _through(layer: Middleware, proceed: ToModel, call: ModelCall) -> ModelReply:
    if not getattr(layer, "streams", False):
        call = replace(call, stream=discard, restart=lambda: None)
    try:
        reply = await layer.wrap_model(call, proceed)
    except Refused as refusal:
        record(layer, refusal, "a model call")
        raise
    if not isinstance(reply, ModelReply) or reply.message.role != "assistant":
        raise UsageError(f"{type(layer).__name__}.wrap_model must return a ModelReply.")
    return reply
