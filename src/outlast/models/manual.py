"""`manual`: a stand-in for a model, in which the user plays the model by typing its tool calls."""

import itertools
import json
import re
from dataclasses import replace

from outlast.core.codec import Json
from outlast.core.messages import Cost, Message, ToolCall, ToolSpec
from outlast.models.attachments import FROM_TOOLS
from outlast.models.config import NoProvider
from outlast.models.interface import ModelReply, ModelRequest, Stream

LABEL = "(This is the manual stand-in, not an AI.)"
HOW_TO_CONNECT = (
    "To connect a real model, put OUTLAST_PROVIDER (openai, anthropic or google), OUTLAST_MODEL "
    "and that provider's key in the workspace's .env. The README shows OpenRouter and Ollama too."
)
_KEY = re.compile(r"(?:^|\s)(\w+)=")


class ManualModel:
    name = "manual"
    takes_pdf = True

    def __str__(self) -> str:
        return "manual (a stand-in, not an AI: you type the tool calls)"

    async def reply(self, request: ModelRequest, stream: Stream) -> ModelReply:
        if request.logprobs:  # An evaluation needs a real model.
            raise NoProvider
        last = request.messages[-1]
        if last.content == FROM_TOOLS:
            return await self.reply(replace(request, messages=request.messages[:-1]), stream)
        tools = {tool.name: tool for tool in request.tools}
        if last.role != "tool" and (calls := _calls(last.content, tools)):
            return ModelReply(Message(role="assistant", tool_calls=calls), Cost(usd=0))
        if request.answer_schema is not None:  # So does an answer of a given shape.
            raise NoProvider
        text = _report(request) if last.role == "tool" else _help(request)
        stream("text", content := f"{text}\n\n{LABEL}")
        return ModelReply(Message(role="assistant", content=content), Cost(usd=0))


def _calls(text: str, tools: dict[str, ToolSpec]) -> list[ToolCall]:
    """One call for each line, if every line is a tool's name followed by name=value pairs."""
    calls = []
    for line in filter(str.strip, text.splitlines()):
        name, _, rest = line.strip().partition(" ")
        before, *pairs = _KEY.split(rest)
        if name not in tools or before.strip():
            return []
        properties = tools[name].parameters.get("properties", {})
        arguments = {
            key: _value(value.strip(), properties.get(key, {}))
            for key, value in zip(pairs[::2], pairs[1::2], strict=True)
        }
        calls.append(ToolCall(id="", name=name, arguments=json.dumps(arguments)))
    return calls


def _value(text: str, schema: Json) -> Json:
    """Parse one argument's value. It extends to the next `name=`, so quotes are optional."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    if any(option.get("type") == "string" for option in schema.get("anyOf", [schema])):
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text


def _report(request: ModelRequest) -> str:
    results = list(itertools.takewhile(lambda m: m.role == "tool", reversed(request.messages)))
    calls = request.messages[-len(results) - 1].tool_calls
    return "\n".join(
        f"{call.name}{':' if result.is_error else ' returned:'} {result.content}"
        for call, result in zip(calls, reversed(results), strict=True)
    )


def _help(request: ModelRequest) -> str:
    lines = [
        " ".join([f"- `{tool.name}", *(f"{p}=..." for p in tool.parameters.get("properties", {}))])
        + f"` {tool.description.partition(chr(10))[0]}".rstrip()
        for tool in request.tools
    ]
    tools = "Call a tool by typing it:\n\n" + "\n".join(lines) if lines else "It has no tools."
    return f"No model is connected, so you play this agent's model. {tools}\n\n{HOW_TO_CONNECT}"
