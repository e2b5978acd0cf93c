"""`manual`: a stand-in for a model, in which the user plays the model by typing its tool calls."""

import itertools
import json
import re

from outlast.agents.models import Prompt, Reply, Stream
from outlast.agents.records import ToolSpec
from outlast.core.codec import Json
from outlast.core.messages import Message, ToolCall
from outlast.services.bindings import NoProvider

LABEL = "(This is the manual stand-in, not an AI.)"
HOW_TO_CONNECT = (
    "To connect a real model, put OUTLAST_MODEL and MODEL_PROVIDER_API_KEY (for OpenRouter) or "
    "MODEL_PROVIDER_BASE_URL (for any OpenAI-compatible server) in the workspace's .env."
)
_KEY = re.compile(r"(?:^|\s)(\w+)=")


class ManualModel:
    def __str__(self) -> str:
        return "manual (a stand-in, not an AI: you type the tool calls)"

    async def window(self) -> None:
        return None

    async def reply(self, prompt: Prompt, stream: Stream) -> Reply:
        if prompt.logprobs:  # Nobody could play a judge.
            raise NoProvider
        last = prompt.messages[-1]
        if last.role == "tool":
            text = _report(prompt)
        elif calls := _calls(last.content, {tool.name: tool for tool in prompt.tools}):
            return Reply(Message(role="assistant", tool_calls=calls, model="manual"))
        else:
            text = _help(prompt)
        stream("text", content := f"{text}\n\n{LABEL}")
        return Reply(Message(role="assistant", content=content, model="manual"))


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
    """A value reaches to the next name=, so it needs no quotes, though it may have them."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    if any(option.get("type") == "string" for option in schema.get("anyOf", [schema])):
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text


def _report(prompt: Prompt) -> str:
    results = list(itertools.takewhile(lambda m: m.role == "tool", reversed(prompt.messages)))
    calls = prompt.messages[-len(results) - 1].tool_calls
    return "\n".join(
        f"{call.name}{':' if result.is_error else ' returned:'} {result.content}"
        for call, result in zip(calls, reversed(results), strict=True)
    )


def _help(prompt: Prompt) -> str:
    lines = [
        " ".join([f"- `{tool.name}", *(f"{p}=..." for p in tool.parameters.get("properties", {}))])
        + f"` {tool.description.partition(chr(10))[0]}".rstrip()
        for tool in prompt.tools
    ]
    tools = "Call a tool by typing it:\n\n" + "\n".join(lines) if lines else "It has no tools."
    return f"No model is connected, so you play this agent's model. {tools}\n\n{HOW_TO_CONNECT}"
