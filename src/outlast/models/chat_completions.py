"""A model on any OpenAI-compatible server, called through Outlast's own HTTP client."""

import re
from collections.abc import Set
from urllib.parse import urlsplit

from outlast.core.codec import Json, dumps
from outlast.core.derived import derived
from outlast.core.errors import OutlastError
from outlast.core.messages import Message, ToolSpec
from outlast.models.attachments import data_url
from outlast.models.config import ModelBinding
from outlast.models.endpoint import Endpoint
from outlast.models.errors import ModelError
from outlast.models.interface import ModelReply, ModelRequest, Stream
from outlast.models.prices import cost_in
from outlast.models.provider import ProviderModel, Workaround
from outlast.models.reasoning import joined
from outlast.models.stream import IN_CONTENT, StreamAssembler

_CONSTRAINS_WITH_TOOLS = re.compile(r"\bgpt-(4o|4\.1|[5-9])")
_AZURE = (".azure.com", ".azure.us", ".azure.cn")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""The signature that Gemini's docs prescribe for a tool call that Gemini did not write."""


class ChatCompletions(ProviderModel[str]):
    protocol = None

    def __init__(self, binding: ModelBinding, endpoint: Endpoint) -> None:
        super().__init__()
        self.name, self.endpoint, self._binding = binding.model, endpoint, binding
        host = urlsplit(endpoint.base_url).hostname or ""
        self.takes_pdf = host == "openrouter.ai"  # OpenRouter reads PDFs for any model.
        self.constrains_with_tools = bool(_CONSTRAINS_WITH_TOOLS.search(binding.model))
        if host.endswith(_AZURE) or "max_completion_tokens" in binding.options:
            self.workarounds = {Workaround.NEW_TOKEN_LIMIT}

    async def _send(self, payload: str, stream: Stream) -> ModelReply:
        if self._binding.protocol != "chat":
            raise OutlastError(
                "binding_invalid", f"{self.name} only evaluates, and cannot take a turn."
            )
        assembly, errors = StreamAssembler(stream), self.endpoint.errors

        def read(chunk: Json) -> None:
            assembly.add(chunk)
            if chunk.get("error"):
                raise errors.failure(None, chunk["error"])

        try:
            await self.endpoint.stream("/chat/completions", payload, read)
            return ModelReply(assembly.message(), cost_in(assembly.usage), assembly.logprobs)
        except (ValueError, TypeError, AttributeError) as error:
            raise errors.failure(None, f"its reply is not a chat completion ({error})") from None
        except ModelError as error:
            error.cost = cost_in(assembly.usage) if assembly.usage else None
            raise

    def _payload(self, request: ModelRequest, workarounds: Set[Workaround]) -> str:
        """The request's JSON. Each message and tool is encoded once, however often it is sent."""
        system = [dumps({"role": "system", "content": request.system})] if request.system else []
        used = frozenset(workarounds)
        messages = system + [derived(each, _encoded, used) for each in request.messages]
        members = [dumps(self._options(request, used))[1:-1], f'"messages":[{",".join(messages)}]']
        if tools := [derived(tool, _encoded_tool) for tool in request.tools]:
            members.append(f'"tools":[{",".join(tools)}]')
        return f"{{{','.join(members)}}}"

    def _options(self, request: ModelRequest, workarounds: Set[Workaround]) -> dict[str, Json]:
        body: dict[str, Json] = {**self._binding.options, "model": self.name, "stream": True}
        body.pop("messages", None)
        if Workaround.NO_STREAM_OPTIONS not in workarounds:
            body["stream_options"] = {"include_usage": True}
        if "claude" in self.name.lower() and Workaround.NO_CACHE not in workarounds:
            body.setdefault("cache_control", {"type": "ephemeral"})  # Others cache by default.
        if request.tools:
            body.pop("tools", None)
        if request.must_call:
            body["tool_choice"] = "required"
        if request.answer_schema is not None:
            shape = {"name": "answer", "schema": request.answer_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        if request.logprobs and body.get("logprobs", True):
            body = {"top_logprobs": 20, **body, "logprobs": True}
        if limit := request.max_tokens or body.get("max_tokens"):
            # Reasoning models at OpenAI and Azure refuse the old name. Many others ignore the new.
            is_new = Workaround.NEW_TOKEN_LIMIT in workarounds
            body.pop("max_tokens", None)
            body["max_completion_tokens" if is_new else "max_tokens"] = limit
        return body


def _encoded_tool(tool: ToolSpec) -> str:
    return dumps({"type": "function", "function": dict(tool)})


def _encoded(message: Message, workarounds: Set[Workaround]) -> str:
    return dumps(_message(message, workarounds))


def _message(message: Message, workarounds: Set[Workaround]) -> dict[str, Json]:
    sent: dict[str, Json] = {"role": message.role, "content": _content(message)}
    if message.role == "tool":
        sent["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        sent["content"] = sent["content"] or None
        sent["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
                **call.opaque,
            }
            for call in message.tool_calls
        ]
        if Workaround.DUMMY_SIGNATURE in workarounds:
            sent["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
    if message.role == "assistant" and Workaround.EMPTY_REASONING in workarounds:
        sent["reasoning_content"] = " "  # Kimi takes an empty text for a missing one.
    unwanted = [IN_CONTENT]
    if Workaround.NO_PLAIN_REASONING in workarounds:
        unwanted += ["reasoning", "reasoning_content"]
    # Stored sessions may hold reasoning blocks as fragments, so join them.
    return sent | {
        member: joined(value) if isinstance(value, list) else value
        for member, value in message.opaque.items()
        if member not in unwanted
    }


def _content(message: Message) -> Json:
    text = [{"type": "text", "text": message.text}] if message.text else []
    if thoughts := message.opaque.get(IN_CONTENT):
        return [{"type": "thinking", "thinking": [{"type": "text", "text": thoughts}]}, *text]
    images = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
    files = [
        {"type": "file", "file": {"filename": file.name, "file_data": data_url(file)}}
        for file in message.files
    ]
    return [*text, *images, *files] if images or files else message.text
