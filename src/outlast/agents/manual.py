"""`manual`: a stand-in for a model, in which the user plays the model by typing its tool calls."""

import itertools
import json
import shlex

from outlast.agents.models import Prompt, Reply, Stream, ToolSpec
from outlast.core.codec import Json
from outlast.core.messages import Message, ToolCall

LABEL = "(This is the manual stand-in, not an AI.)"
HOW_TO_CONNECT = (
    "To connect a real model, put OUTLAST_MODEL and MODEL_PROVIDER_API_KEY (for OpenRouter) or "
    "MODEL_PROVIDER_BASE_URL (for any OpenAI-compatible server) in the workspace's .env."
)


class ManualModel:
    def __str__(self) -> str:
        return "manual (a stand-in, not an AI: you type the tool calls)"

    async def reply(self, prompt: Prompt, stream: Stream) -> Reply:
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
        try:
            name, *words = shlex.split(line)
            properties = tools[name].parameters.get("properties", {})
            pairs = (word.split("=", 1) for word in words)
            arguments = {key: _value(value, properties.get(key, {})) for key, value in pairs}
        except (ValueError, KeyError):
            return []
        calls.append(ToolCall(id="", name=name, arguments=json.dumps(arguments)))
    return calls


def _value(text: str, schema: Json) -> Json:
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
