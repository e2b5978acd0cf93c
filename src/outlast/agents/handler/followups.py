"""The messages that a handler schedules for later.

They are rows in the engine's schedules table.
"""

from datetime import datetime

from outlast.agents.handler.effects import as_step
from outlast.agents.records import AgentInput
from outlast.agents.run_context import AgentRunContext
from outlast.core.codec import Codec, Json, Record
from outlast.core.durations import Duration, later, seconds, seconds_or_none
from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import checked_name
from outlast.core.messages import MessageInput
from outlast.core.schedules import FollowUp, Schedule
from outlast.db.transaction import Tx
from outlast.durable.instance import require_workflow
from outlast.engine.store import runs
from outlast.sessions import follow_ups

_INPUT = Codec[Json](Json, "A follow-up's input")


class Scheduled(Record):
    """A message that `ctx.schedule` has scheduled. `every` is its interval in seconds."""

    name: str
    agent: str
    next_at: datetime
    every: float | None
    input: Json

    @classmethod
    def of(cls, schedule: Schedule) -> "Scheduled":
        assert schedule.follow_up
        [message] = schedule.input["messages"]
        input = message.get("content") or message.get("payload")
        return cls(**dict(schedule.follow_up), next_at=schedule.next_at, input=input)


def first_tick(
    now: datetime, after: Duration | None, at: datetime | None, every: Duration | None
) -> datetime:
    if (at is None) == (after is None) and (at is not None or every is None):
        raise UsageError("schedule takes after= or at=, or every= with either or neither.")
    if (at and at.tzinfo is None) or (every is not None and seconds(every) < 1):
        raise UsageError("at= needs a time zone, and every= is one second at least.")
    return at or later(now, seconds(every or 0 if after is None else after))


async def put(
    run_context: AgentRunContext,
    name: str,
    when: datetime,
    every: Duration | None,
    input: object,
    agent: str | None,
) -> Scheduled:
    origin, prefix = require_workflow("ctx.schedule").origin, _prefix(run_context)
    said = {"text": input} if isinstance(input, str) else {"payload": _INPUT.encode(input)}
    message = MessageInput(kind=checked_name("a follow-up", name), **said).message
    target, interval = agent or origin.name, seconds_or_none(every)
    # Without a session, the later run needs these prefixes to find the facts and follow-ups.
    home = run_context.setup.home if target == origin.name and not origin.session_id else None

    def write(tx: Tx) -> Scheduled:
        key_id = runs.lineage(tx, origin.run_id)[-1].key_id
        sent = FollowUp(
            name=name, agent=target, session_id=origin.session_id, key_id=key_id, every=interval
        )
        stored = AgentInput(messages=[message], home=home).model_dump(exclude_defaults=True)
        unused: Json = {"workflow": "", "cron": "", "timezone": "UTC", "declared": False}
        whose: Json = {"caller": origin.caller, "tenant": origin.tenant}
        schedule = Schedule(
            name=prefix + name, follow_up=sent, input=stored, next_at=when, **unused, **whose
        )
        follow_ups.put(tx, schedule, prefix)
        return Scheduled.of(schedule)

    async def perform() -> Scheduled:
        if target not in run_context.dependencies.agents:
            raise OutlastError("agent_not_found", f"The workspace has no agent {target!r:.100}.")
        return await run_context.dependencies.database.write(write)

    return await as_step(f"schedule {name}", said, perform, Scheduled)


async def listed(run_context: AgentRunContext) -> list[Scheduled]:
    async def perform() -> list[Scheduled]:
        found = await run_context.dependencies.database.read(follow_ups.every, _prefix(run_context))
        return [Scheduled.of(schedule) for schedule in found]

    return await as_step("list schedules", None, perform, list[Scheduled], "read")


async def cancel(run_context: AgentRunContext, name: str) -> bool:
    async def perform() -> bool:
        write = run_context.dependencies.database.write
        return await write(follow_ups.withdraw, _prefix(run_context) + name)

    return await as_step("cancel schedule", name, perform, bool)


def _prefix(run_context: AgentRunContext) -> str:
    return follow_ups.prefix_of(run_context.agent.name, run_context.setup.home.state)
