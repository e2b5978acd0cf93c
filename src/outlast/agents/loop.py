"""The default handler: call the model until it answers without asking for a tool.

Stored runs replay through this. A change to its order of calls needs a new `VERSION`, with the
old behaviour kept for the runs that recorded the old one.
"""

from outlast.agents.context import Context
from outlast.core.errors import OutlastError
from outlast.core.messages import Message

VERSION = 1
MAX_TURNS = 250
MAX_EMPTY_REPLIES = 3


async def default_loop(message: Message, ctx: Context) -> str:
    empty = 0
    for _ in range(ctx.max_turns):
        reply = (await ctx.turn(history=ctx.history)).message
        if reply.tool_calls:
            empty = 0
        elif reply.text.strip():
            return reply.text
        elif (empty := empty + 1) == MAX_EMPTY_REPLIES:
            error = OutlastError(
                "model_reply_empty",
                f"The model replied with nothing {empty} times in a row (it ended the last reply "
                f"as '{reply.completion}'). Try another model, or a higher output limit.",
            )
            raise ctx.blame_last_turn(error)
    raise OutlastError(
        "turn_limit_exceeded",
        f"The agent made {ctx.max_turns} model calls for one message and had no answer yet. Its "
        "work is kept, so in a session another message lets it go on.",
    )
