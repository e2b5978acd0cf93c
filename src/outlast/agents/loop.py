"""The default handler: call the model until it answers without asking for a tool.

Stored runs replay through this. A change to its order of calls needs a new `VERSION`, with the
old behaviour kept for the runs that recorded the old one.
"""

from outlast.agents.context import Context
from outlast.agents.conversation import Turn
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.models.errors import incomplete

VERSION = 1
MAX_MISSES = 3
"""The run fails after this many replies in a row that are empty, invalid or unreadable."""


async def default_loop(message: Message, ctx: Context) -> Json:
    """The default handler: call the model and its tools until the model gives an answer.

    Your own handler may call this. The agent's `limits` bound the number of turns.

    Args:
        message: The run's message. If you pass a changed copy, the model gets the copy.
        ctx: The handler's context.
    """
    ctx._handle_as(message)
    misses = 0
    while True:
        turn = await ctx.turn(history=ctx.history, tools=ctx.tools, show=True)
        reply, fault = turn.message, turn.verdict and turn.verdict.fault
        if any(not call.fault for call in reply.tool_calls) and not turn.for_client:
            misses = 0
        elif turn.is_cut_off:
            raise ctx.blame_last_turn(incomplete(reply))
        elif turn.for_client or (reply.text.strip() and not fault and not reply.tool_calls):
            return turn.verdict.output if turn.verdict else reply.text
        elif (misses := misses + 1) == MAX_MISSES:
            raise ctx.blame_last_turn(_given_up(turn))
        elif fault:
            ctx.tell_model(f"{fault}\nAnswer again, with only the JSON.")


def _given_up(turn: Turn) -> OutlastError:
    if turn.tool_calls:
        problem = f"The provider could not read its model's tool calls in {MAX_MISSES} tries."
        return OutlastError("model_reply_invalid", f"{problem} {turn.tool_calls[0].fault}")
    if turn.verdict:
        problem = f"The model gave no answer of the right shape in {MAX_MISSES} tries."
        return OutlastError("model_reply_invalid", f"{problem} {turn.verdict.fault}")
    return OutlastError(
        "model_reply_empty",
        f"The model replied with nothing {MAX_MISSES} times in a row (it ended the last reply as "
        f"'{turn.message.completion}'). Try another model, or a higher output limit.",
    )
