"""The logic that calls to all providers share, whichever protocol they use.

A list of what each model accepts would soon be out of date. So a request uses every feature that it
wants. If the provider refuses an optional feature, the request is sent again without it.
"""

import contextlib
import enum
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Set
from dataclasses import replace
from typing import Generic, TypeVar

from outlast.core.messages import Cost, Message, ToolCall
from outlast.models import reasoning
from outlast.models.answers import demand_for
from outlast.models.errors import ModelError
from outlast.models.interface import ModelReply, ModelRequest, Stream
from outlast.models.tool_schemas import LegalTools, with_legal_ids

Payload = TypeVar("Payload")

MUST_CALL = "Reply by calling one of the tools."
MALFORMED_CALL = ToolCall(id="", name="unnamed", arguments="", fault="The call was malformed.")
"""Stands for a call that Gemini's model began, and that Gemini itself could not read."""


class Workaround(enum.Enum):
    """A change to a request that a provider has refused.

    Each value is a pattern that matches the refusal's message. They are tried in this order.
    """

    UNFORCED_TOOL = r"tool.?choice"
    UNCONSTRAINED = (
        r"response.?format|json.?(schema|mode)|structured output|output_(config|format)"
        r"|response.?mime.?type|text\.format"
    )
    NEW_TOKEN_LIMIT = r"max_completion_tokens"
    NO_CACHE = r"cache.?(control|point)|prompt caching"
    NO_STREAM_OPTIONS = r"stream_options"
    EMPTY_REASONING = r"reasoning_content.*(missing|must be passed)|missing.*reasoning_content"
    DUMMY_SIGNATURE = r"missing.*thought.?signature"
    NO_PLAIN_REASONING = r"^(?=.*reasoning)(?=.*(unsupported|not permitted|unknown|unrecognized))"
    NO_REASONING = r"signature|thinking|reasoning|encrypted.content"


class ProviderModel(ABC, Generic[Payload]):
    """The base class of provider models. It resends a refused request with workarounds."""

    name: str
    protocol: str | None
    takes_pdf: bool
    constrains_with_tools: bool
    """Whether the model is known to call tools while a schema is enforced. Many do not."""

    def __init__(self) -> None:
        self.workarounds: Set[Workaround] = frozenset()
        """The workarounds that this model has needed so far."""

    @abstractmethod
    def _payload(self, request: ModelRequest, workarounds: Set[Workaround]) -> Payload: ...

    @abstractmethod
    async def _send(self, payload: Payload, stream: Stream) -> ModelReply: ...

    async def reply(self, request: ModelRequest, stream: Stream) -> ModelReply:
        tools, workarounds = LegalTools(request), self.workarounds
        while True:
            sent = self._adapted(tools.request, workarounds)
            try:
                reply = await self._send(self._payload(sent, workarounds), stream)
                break
            except ModelError as error:
                if rejected := _rejected_generation(error):
                    reply = rejected
                    break
                workarounds = workarounds | {self._workaround(error, tools.request, workarounds)}
        self.workarounds = self.workarounds | (workarounds - {Workaround.NO_REASONING})
        origin = {"model": self.name, "protocol": self.protocol}
        message = tools.restored(reply.message).model_copy(update=origin)
        if reasoning.bound_signatures(message):
            message = message.model_copy(update={"prefix": reasoning.prefix_of(sent)})
        return replace(reply, message=message)

    def _workaround(
        self, error: ModelError, request: ModelRequest, used: Set[Workaround]
    ) -> Workaround:
        """Return the first workaround that fits the error and changes the request, or raise."""

        def payload(workarounds: Set[Workaround]) -> Payload:
            return self._payload(self._adapted(request, workarounds), workarounds)

        for each in Workaround if error.code == "model_request_refused" else ():
            said = f"{error.details.get('param') or ''} {error.reason}"
            if re.search(each.value, said, re.I | re.S) and payload(used | {each}) != payload(used):
                return each
        raise error

    def _adapted(self, request: ModelRequest, workarounds: Set[Workaround]) -> ModelRequest:
        request = replace(request, messages=self._history(request, workarounds))
        if request.must_call and Workaround.UNFORCED_TOOL in workarounds:
            request = replace(_instructed(request, MUST_CALL), must_call=False)
        is_free = Workaround.UNCONSTRAINED in workarounds or not self._can_constrain(request)
        if request.answer_schema is not None and is_free:
            request = replace(
                _instructed(request, demand_for(request.answer_schema)), answer_schema=None
            )
        return reasoning.without_stale(request)

    def _can_constrain(self, request: ModelRequest) -> bool:
        return self.constrains_with_tools or not request.tools

    def _history(self, request: ModelRequest, workarounds: Set[Workaround]) -> list[Message]:
        history, is_own, keeps = [], False, Workaround.NO_REASONING not in workarounds
        for message in request.messages:
            if message.role == "assistant":  # `is_own` also covers its tool results.
                is_own = message.model == self.name and message.protocol == self.protocol
            if not is_own and (message.tool_calls or message.tool_call_id):
                message = with_legal_ids(message)
            if not (is_own and keeps):
                message = reasoning.without_reasoning(message)
            history.append(message)
        return history


def _instructed(request: ModelRequest, instruction: str) -> ModelRequest:
    if instruction in request.system:
        return request
    return replace(request, system=f"{request.system}\n\n{instruction}".strip())


def _rejected_generation(error: ModelError) -> ModelReply | None:
    """Turn Groq's rejection of its model's output into a reply, so the model can correct it."""
    code, written = error.details.get("code"), str(error.details.get("failed_generation") or "")
    cost = error.cost or Cost(usd=0)
    if code == "json_validate_failed":
        return ModelReply(Message(role="assistant", content=written, completion="complete"), cost)
    if code != "tool_use_failed":
        return None
    call = MALFORMED_CALL.model_copy(update={"fault": f"{error.reason} You wrote: {written:.2000}"})
    with contextlib.suppress(ValueError, TypeError, LookupError, RecursionError):
        call = call.model_copy(update={"name": str(json.loads(written)["name"])})
    return ModelReply(Message(role="assistant", tool_calls=[call], completion="tool_calls"), cost)
