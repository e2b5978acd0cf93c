"""One real exchange with a binding's model, to see what works and what to change."""

from dataclasses import dataclass, field, replace
from secrets import token_hex

from outlast.core.errors import OutlastError
from outlast.core.messages import Message, ToolSpec
from outlast.models.bound import BoundModel
from outlast.models.interface import ModelRequest

_TOOL = ToolSpec(
    name="look_up_code",
    description="Gives the code of a locker.",
    parameters={
        "type": "object",
        "properties": {"locker": {"type": "integer"}},
        "required": ["locker"],
    },
)
_QUESTION = Message(role="user", content="What is the code of locker 7? Look it up with the tool.")
_ADVICE = {
    "model_request_refused": "Check the binding's key, its model's id and its options.",
    "model_credit_exhausted": "Add credit to the account.",
    "model_rate_limited": "A run would wait for this. Try again later.",
    "model_unavailable": "Check the address, and that the server is running.",
}


@dataclass
class Trial:
    """The result of trying a model: the features that work, and the first problem."""

    works: list[str] = field(default_factory=list)
    problem: str | None = None


async def try_out(model: BoundModel) -> Trial:
    """The model has to call a tool, and then repeat a result that it could not have guessed."""
    trial, code, pieces = Trial(), token_hex(3), list[str]()
    request = ModelRequest("", [_QUESTION], [_TOOL])
    try:
        first = await model.reply(request, lambda kind, _: pieces.append(kind))
        trial.works.append("the key and the address")
        said = first.message
        calls = [
            call.model_copy(update={"id": call.id or f"call_{n}"})
            for n, call in enumerate(said.tool_calls)
        ]
        if not calls or any(call.name != _TOOL.name or call.fault for call in calls):
            trial.problem = (
                f"It did not call the tool, and said {said.text!r:.200}. Choose a model that "
                "supports tools."
            )
            return trial
        trial.works.append("tool calls")
        results = [Message(role="tool", tool_call_id=call.id, content=code) for call in calls]
        history = [_QUESTION, said.model_copy(update={"tool_calls": calls}), *results]
        second = await model.reply(
            replace(request, messages=history), lambda kind, _: pieces.append(kind)
        )
    except OutlastError as error:
        trial.problem = f"{error.message.rstrip('.')}. {_ADVICE.get(error.code, '')}".strip()
        return trial
    cost, is_used = first.cost + second.cost, code in second.message.text.lower()
    seen = {
        "tool results": is_used,
        "streaming": "text" in pieces,
        "reasoning": "reasoning" in pieces
        or any(block.kind == "reasoning" for block in said.blocks),
        "token counts": cost.tokens.input > 0,
        "prices": cost.usd is not None,
    }
    trial.works += [what for what, works in seen.items() if works]
    if not is_used:
        trial.problem = (
            f"It did not use the tool's result, and said {second.message.text!r:.200}. Choose a "
            "stronger model."
        )
    return trial
