"""Asking a model for JSON, and finding that JSON in what it writes."""

import re

from outlast.core.codec import Json, dumps

_THOUGHTS_END = re.compile(r"</think(?:ing)?>", re.IGNORECASE)
_FENCE_START = re.compile(r"```(?:json\w?)?", re.IGNORECASE)


def demand_for(schema: Json) -> str:
    """Return a system instruction that asks for JSON. Not every provider can enforce a schema."""
    return f"Your final answer must be only JSON that fits this schema: {dumps(schema)}"


def json_in(answer: str) -> str:
    """Extract the JSON from an answer, dropping leading reasoning and any code fence around it."""
    text = answer.strip()
    thoughts = _THOUGHTS_END.search(text)
    # Some servers put the opening tag into the prompt, so that only the closing one is written.
    is_in_answer = thoughts and (_begins_json(text) or "```" in text[: thoughts.start()])
    if thoughts and (text.startswith("<") or not is_in_answer):
        text = text[thoughts.end() :].strip()
    if _begins_json(text) or not (fence := _FENCE_START.search(text)):
        return text
    inside = text[fence.end() :].strip()
    # No line of JSON begins with a fence, but a string in it may hold one.
    return inside.rpartition("\n```")[0] or inside.removesuffix("```")


def _begins_json(text: str) -> bool:
    return text.startswith(("{", "[", '"'))
