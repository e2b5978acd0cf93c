"""Sorts support tickets, with control flow of its own."""

import asyncio

from pydantic import BaseModel

from outlast import Agent
from outlast.agents import Bindings, Choice, Context, Fact, Limits, Message, Score, View

QUESTIONS: dict[str, Choice | Score] = {
    "team": Choice(
        instructions="Who should handle this?",
        criteria={"billing": "Charges and refunds", "shipping": "Parcels", "other": None},
    ),
    "urgency": Score(instructions="How urgent is it?", criteria=["Can wait", "This week", "Today"]),
}


class Triaged(BaseModel):
    team: str
    urgency: float


def count_tickets(count: int, fact: Fact) -> int:
    return count + (fact.kind == "Triaged")


TICKETS = View("tickets", init=int, apply=count_tickets)


async def summarise(ticket: str, ctx: Context) -> str:
    turn = await ctx.turn(objective="Sum this ticket up in one line.", context=ticket)
    await ctx.commit(turn.message.content, kind="Summary")
    return turn.message.content


async def draft_reply(ticket: str, ctx: Context) -> str:
    turn = await ctx.turn(objective="Write a short, kind first reply.", context=ticket)
    return turn.message.content or "Thank you. We are looking into it."


async def handle(message: Message, ctx: Context) -> str:
    if message.kind == "check_in":
        return f"Has your ticket for {message.payload['team']} been solved?"
    judged = await ctx.evaluate(message.text, QUESTIONS, model="judge")
    triaged = Triaged(team=judged.choices["team"].choice, urgency=judged.scores["urgency"].score)
    await ctx.commit(triaged)
    await ctx.analytics.emit(triaged)
    _, reply = await asyncio.gather(
        ctx.spawn(summarise, message.text, limits=Limits(turns=1)),
        ctx.spawn(draft_reply, message.text, limits=Limits(turns=1), retries=1),
    )
    await ctx.schedule("check_in", after="4h" if triaged.urgency > 1 else "3d", input=triaged)
    return f"{reply} (Ticket {await ctx.ledger.view(TICKETS)}, for {triaged.team}.)"


agent = Agent(
    name="triage",
    version="1",
    description="Sorts a ticket, answers it, and checks in later.",
    on_message=handle,
    bindings=Bindings(models=["judge"]),
)
