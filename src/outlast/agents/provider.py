"""A model behind any OpenAI-compatible endpoint."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from outlast.agents.chunks import Assembly
from outlast.agents.models import Prompt, Reply, Stream
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.services.bindings import Bound


@dataclass(frozen=True)
class ProviderModel:
    bound: Bound

    def __str__(self) -> str:
        return f"{self.bound.model} at {urlsplit(self.bound.provider.base_url).hostname}"

    async def window(self) -> int | None:
        bound = self.bound
        return bound.window or await bound.provider.window(bound.model)

    async def reply(self, prompt: Prompt, stream: Stream) -> Reply:
        provider, model, request = self.bound.provider, self.bound.model, self._request(prompt)
        if self.bound.protocol != "chat":
            raise OutlastError(
                "binding_invalid", f"{model} only evaluates, and cannot take a turn."
            )
        assembly = Assembly(stream)

        def read(chunk: Json) -> None:
            if chunk.get("error"):
                raise provider.failure(None, chunk["error"])
            assembly.add(chunk)

        try:
            await provider.stream("/chat/completions", request, read)
        except (ValueError, TypeError, AttributeError) as error:
            raise provider.failure(None, f"its reply is not a chat completion ({error})") from None
        message = assembly.message(model)
        cost = await provider.cost(model, assembly.usage)
        return Reply(message, cost, assembly.logprobs)

    def _request(self, prompt: Prompt) -> dict[str, Json]:
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        request = {
            **self.bound.options,
            "model": self.bound.model,
            "messages": system + [self._spelled(message) for message in prompt.messages],
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if prompt.tools:
            request["tools"] = [{"type": "function", "function": dict(t)} for t in prompt.tools]
        if prompt.must_call:
            request["tool_choice"] = "required"
        if prompt.answer_schema is not None:
            shape = {"name": "answer", "schema": prompt.answer_schema}
            request["response_format"] = {"type": "json_schema", "json_schema": shape}
        if prompt.logprobs and request.get("logprobs", True):
            request = {"top_logprobs": 20, **request, "logprobs": True}
        if prompt.max_tokens:
            # OpenAI's newer models refuse the old name, and many other servers ignore the new.
            is_openai = urlsplit(self.bound.provider.base_url).hostname == "api.openai.com"
            is_new = is_openai or "max_completion_tokens" in request
            request["max_completion_tokens" if is_new else "max_tokens"] = prompt.max_tokens
        return request

    def _spelled(self, message: Message) -> dict[str, Json]:
        spelled: dict[str, Json] = {"role": message.role, "content": message.text}
        own = message.model == self.bound.model  # Another model would refuse its signatures.
        if message.images:
            text = [{"type": "text", "text": message.text}] if message.text else []
            images = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
            spelled["content"] = [*text, *images]
        if message.role == "tool":
            spelled["tool_call_id"] = message.tool_call_id
        if message.tool_calls:
            spelled["content"] = message.text or None
            spelled["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                    **(call.opaque if own else {}),
                }
                for call in message.tool_calls
            ]
        return spelled | (message.opaque if own else {})
