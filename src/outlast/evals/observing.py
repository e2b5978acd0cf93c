"""Reading from the journals what an agent has done, in a real run or in a trial."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from outlast.agents import attachments
from outlast.agents.agent import Agent
from outlast.agents.recorded_tools import SCRATCH
from outlast.agents.records import AgentInput, Setup, ToolCallPlan, TurnRecord
from outlast.agents.transcript import as_rewritten
from outlast.core.codec import Json, Record
from outlast.core.errors import OutlastError
from outlast.core.messages import Message, ToolCall
from outlast.core.runs import Run
from outlast.core.timeline import StepRow, timeline
from outlast.core.trials import MAX_RECORDED, RecordedCall, RecordedWait
from outlast.db.transaction import Tx
from outlast.durable.playback import WAITED, WITH_EFFECT, subagent_of
from outlast.engine import tables
from outlast.engine.store import journal
from outlast.evals.cases import Inputs, Said
from outlast.models import usage
from outlast.sessions import message_history

_OF_THE_LOOP = ("setup", "compact", "spill", "defer", "report", "evaluate", "commit")
_OF_THE_CONTEXT = ("view ", "spawn ", "retry ", "emit ")


class SeenCall(RecordedCall):
    """A call that the model has asked for."""

    problem: str | None = None
    """Why it could not run."""
    is_read: bool = False
    is_incidental: bool = False
    """True for a subagent, a question and the file tools. Their wording differs from run to run."""
    needs_recording: bool = True

    @property
    def recorded(self) -> RecordedCall:
        return RecordedCall(**self.model_dump(include={*RecordedCall.model_fields}))


class Observed(Record):
    """What a run and its subagents have done."""

    output: Json = None
    calls: list[SeenCall] = []
    steps: list[SeenCall] = []
    waits: list[RecordedWait] = []
    turns: int = 0
    cost: float | None = None
    """In dollars. None if a model's price is unknown."""
    seconds: float = 0
    messages: list[Message] = []
    scratch: set[str] = set()
    """The tools that touch only the run's own files and state."""


def observe(tx: Tx, run: Run, agent: Agent, now: datetime) -> Observed:
    declared = {n for role in agent.roles for n, tool in role.tools.items() if tool not in SCRATCH}
    seen, family = _Seen({tool.name for tool in SCRATCH} - declared), [run]
    for member in family:
        children = sa.select(tables.runs).filter_by(parent_id=member.id, kind="agent")
        below = map(Run.model_validate, tx.execute(children.order_by("number")).mappings())
        own = [child for child in below if child.input.get("home")]  # Not by `call_agent`.
        seen.add(tx, member, {child.id for child in own})
        family += own
    prices = [each.cost.usd for each in family if each.cost]
    return Observed(
        output=run.output,
        scratch=seen.scratch,
        calls=[*seen.calls.values()],
        steps=seen.steps,
        waits=seen.waits,
        turns=usage.of_family(tx, run.id).turns,
        cost=None if None in prices else sum(filter(None, prices)),
        seconds=usage.working_time(tx, run, run.ended_at or now),
        messages=message_history.of_run(tx, run),
    )


def is_repeatable(run: Run) -> bool:
    """Whether it answered a person's text, with no attachment and no tools of their client."""
    if run.kind != "agent" or run.parent_id:
        return False
    given = AgentInput.model_validate(run.input)
    last = given.messages[-1] if given.messages else None
    is_text = last and last.role == "user" and not (last.source or last.images or last.files)
    return bool(is_text and not given.tools)


def inputs_of(tx: Tx, run: Run, observed: Observed) -> Inputs:
    """What is needed to try a real run again."""
    rows = timeline(journal.entries_from(tx, run.id, 0))
    if not (is_repeatable(run) and run.finished and rows and rows[0].status == "completed"):
        raise OutlastError(
            "run_state_conflict",
            f"The run {run.id} cannot be a case. That needs an agent's finished answer to a "
            "person's text, with no attachment, no tools of the client and no parent run.",
        )
    given, setup = AgentInput.model_validate(run.input), Setup.model_validate(rows[0].output)
    earlier = [*message_history.since_summary(tx, setup.after), *given.messages[:-1]]
    recorded = (call for call in observed.calls if call.needs_recording and not call.problem)
    if max(len(observed.calls), len(observed.steps), len(observed.waits)) > MAX_RECORDED:
        problem = f"The run {run.id} has over {MAX_RECORDED:,} calls, which no case may have."
        raise OutlastError("run_state_conflict", problem)
    return Inputs(
        messages=[Said.of(given.messages[-1])],
        history=[Said.of(as_rewritten(message)) for message in earlier],
        system=given.system,
        caller=run.caller,
        tenant=None if run.caller else run.tenant,
        tools=[call.recorded for call in recorded],
        steps=[step.recorded for step in observed.steps],
        waits=observed.waits,
    )


@dataclass
class _Seen:
    scratch: set[str]
    calls: dict[tuple[str, str], SeenCall] = field(default_factory=dict)
    steps: list[SeenCall] = field(default_factory=list)
    waits: list[RecordedWait] = field(default_factory=list)

    def add(self, tx: Tx, run: Run, own_children: set[str]) -> None:
        rows = {row.id: row for row in timeline(journal.entries_from(tx, run.id, 0))}
        told = {each.tool_call_id: each for each in message_history.of_run(tx, run)}
        deferred = AgentInput.model_validate(run.input).deferred
        asked = [(deferred.call, deferred.plan, "1.0")] if deferred else [*_asked_in(rows)]
        for call, plan, number in asked:  # A deferred call's own run knows what became of it.
            key = (run.parent_id if deferred and run.parent_id else run.id), call.id
            gate = rows.pop(f"approval:{number}:1", None) or rows.pop(
                f"{WAITED}approval:{number}:1", None
            )
            ran = rows.pop(f"{call.name}:{number}:1", None)
            child = ran.output if ran and plan.way == "child" and ran.output else {}
            is_subagent = (
                plan.way == "child"
                and [*plan.arguments] == ["task"]
                and child.get("kind", "agent") == "agent"
            )
            own_children = own_children | {child.get("run_id", "")}
            self.calls[key] = _call(
                call, plan, gate, ran, told.get(call.id), is_subagent, self.scratch
            )
        for row in rows.values():
            self._add_row(row, own_children, subagent_of(run))

    def _add_row(self, row: StepRow, own_children: set[str], subagent: str | None) -> None:
        kind = row.name.removeprefix(WAITED) if row.name.startswith(WAITED) else row.kind
        if kind == "child":
            if row.input["run_id"] not in own_children and row.status == "completed":
                self.waits.append(RecordedWait(kind="child", answer=row.output, subagent=subagent))
        elif kind in ("approval", "question", "confirmation", "hook"):
            closed = row.output or {}
            answer = {
                "answer": closed.get("answer"),
                "is_expired": closed.get("status") != "answered",
            }
            self.waits.append(
                RecordedWait.model_validate({"kind": kind, "subagent": subagent, **answer})
            )
        elif (
            kind == "step"
            and row.name not in _OF_THE_LOOP
            and not row.name.startswith(_OF_THE_CONTEXT)
        ):
            result = None if row.name.startswith("start ") else row.output
            error = row.error.message if row.error else None
            taken = {"name": row.name, "arguments": row.input, "result": result, "error": error}
            self.steps.append(SeenCall(**taken, is_read=WITH_EFFECT not in row.id))


def _asked_in(rows: Mapping[str, StepRow]) -> Iterator[tuple[ToolCall, ToolCallPlan, str]]:
    for row in rows.values():
        if row.kind == "turn" and row.output and "message" in row.output:
            turn, number = TurnRecord.model_validate(row.output), row.id.split(":")[1]
            for index, pair in enumerate(zip(turn.message.tool_calls, turn.rulings, strict=True)):
                yield *pair, f"{number}.{index}"


def _call(
    call: ToolCall,
    plan: ToolCallPlan,
    gate: StepRow | None,
    ran: StepRow | None,
    told: Message | None,
    is_subagent: bool,
    scratch: set[str],
) -> SeenCall:
    is_part = is_subagent or plan.way in ("question", "client")
    is_scratch, is_read = call.name in scratch, plan.effect == "read"
    found: dict[str, Json] = {}
    if plan.gate is not None:
        closed = (gate.output if gate else None) or {}
        answer = closed.get("answer") or {"approved": closed.get("fallback") == "approve"}
        found = {"reason": answer.get("reason"), "edited": answer.get("payload")}
        found["approval"] = "approved" if answer["approved"] else "rejected"
    if ran and ran.error:
        found["error"] = ran.error.message
    elif ran and plan.way == "step":
        found["result"] = attachments.split_files(ran.output)[0]
    elif told and found.get("approval") != "rejected":
        found["error" if told.is_error else "result"] = told.content
    return SeenCall(
        name=call.name,
        arguments=call.arguments if plan.problem else plan.arguments,
        problem=plan.problem,
        is_read=is_read,
        is_incidental=is_part or is_scratch,
        needs_recording=not is_part and (is_read or not is_scratch),
        **found,
    )
