"""One trial, inside a step of its eval: run the agent, score it, store that, and delete the run."""

import asyncio
import contextlib
import dataclasses
import importlib
from collections.abc import Iterator
from datetime import datetime

import sqlalchemy as sa

from outlast.agents.agent import Agent
from outlast.agents.middleware.evaluations import request_for
from outlast.agents.program import agent_program
from outlast.agents.records import AgentInput
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.evaluation import Evaluation, Noul
from outlast.core.events import Usage
from outlast.core.ids import derived_id
from outlast.core.runs import Run, RunError
from outlast.core.trials import RecordedCall, Trial
from outlast.db.transaction import Tx
from outlast.durable import scope
from outlast.durable.scope import require_step
from outlast.engine import tables
from outlast.engine.engine import Engine
from outlast.engine.run_hooks import Cleanup
from outlast.engine.store import run_admin, runs, stop_conditions
from outlast.engine.store.admission import NewRun
from outlast.evals import differences, store
from outlast.evals.cases import Case
from outlast.evals.observing import Observed, inputs_of, observe
from outlast.evals.results import Details, Score
from outlast.models import budgets, metering
from outlast.services.platform import Platform

JUDGE = "judge"
ATTEMPTS = 6
COSTS_MORE = 1.25
"""A backtest reports a trial that costs more than this many times its real run."""


def trial_id(eval_id: str, number: int) -> str:
    return derived_id("run", "trial", eval_id, number)


async def import_scorers() -> None:
    await asyncio.to_thread(importlib.import_module, "outlast.evals.scorers")


class Trials:
    def __init__(self, platform: Platform, engine: Engine) -> None:
        self._platform, self._engine = platform, engine
        self._read, self._clock = platform.store.read, platform.clock

    async def perform(self, eval_id: str, number: int) -> bool:
        """Return whether the eval may go on. Another attempt finds the run of the first."""
        if (subject := await self._read(store.untried, eval_id, number)) is None:
            return True
        about, run_id = await self._read(store.get, eval_id), trial_id(eval_id, number)
        try:
            agent = agent_program(self._engine, about.agent).agent
            case, real = await self._read(_case_of, subject, agent, self._clock.now())
            case = _as_tools_take_it(case, agent)
            variant = about.model_dump(include={*Trial.model_fields})
            trial = Trial(recording=case.inputs.recording, **variant)
            run = await self._run(run_id, case, trial)
            if run.error and run.error.message.startswith(f"{budgets.EVAL} has used up"):
                await self.delete(run_id)
                return False
            details, usd = await self._scored(run, case, trial, real)
        except Exception as error:  # One trial must not end the eval.
            is_lasting = isinstance(error, OutlastError) and not error.transient
            if not is_lasting and require_step().step.attempt < ATTEMPTS:
                raise
            details, usd = Details(error=RunError.of(error).summary), None
        await self.delete(run_id, (eval_id, number, details, usd))
        return True

    async def delete(
        self, run_id: str, result: tuple[str, int, Details, float | None] | None = None
    ) -> None:
        """Its result is stored in the same transaction."""

        def delete(tx: Tx, now: datetime) -> list[Cleanup]:
            if result:
                store.put_result(tx, *result)
            if runs.find(tx, run_id) is None:
                return []
            while left := runs.unfinished_in_family(tx, run_id):
                run_admin.abort(tx, left, now)
            return run_admin.erase_family(tx, run_id, self._engine.context.hooks.on_delete)

        for cleanup in await self._platform.store.write(delete, self._clock.now()):
            await cleanup()

    async def _run(self, run_id: str, case: Case, trial: Trial) -> Run:
        """It is a root run, so that erasing its caller finds it."""
        inputs, program = case.inputs, agent_program(self._engine, trial.agent)
        said = [each.message() for each in (*inputs.history, *inputs.messages)]
        input = program.validate(AgentInput(messages=said, after=None, system=inputs.system))
        new = NewRun(
            id=run_id,
            request=run_id,
            kind="agent",
            name=trial.agent,
            input=input.json,
            priority="low",
            trial=trial,
            caller=inputs.caller,
            tenant=inputs.tenant,
        )
        await self._engine.admit(new)
        with require_step().runner.idling():
            return await self._engine.until(_has_stopped, run_id)

    async def _scored(
        self, run: Run, case: Case, trial: Trial, real: Observed | None
    ) -> tuple[Details, float | None]:
        seen = await self._read(
            observe, run, agent_program(self._engine, trial.agent).agent, self._clock.now()
        )
        found, judged = [*differences.unrecorded(trial.recording, seen)], list[Usage]()
        error = None
        if run.status != "completed":
            error, scores = run.error.summary if run.error else f"It is {run.status}.", []
        elif real:
            scores, found = _against(real, trial, seen), []
        else:
            with _judging(trial, judged):
                scores = await self._by_scorers(case, trial, seen)
        details = Details(
            error=error,
            output=seen.output,
            scores=scores,
            differences=found,
            turns=seen.turns,
            messages=seen.messages[len(case.inputs.history) :],
            real_messages=real.messages if real else [],
            real_usd=real.cost if real else None,
        )
        extra = sum(each.cost.usd or 0 for each in judged)
        return details, None if seen.cost is None else seen.cost + extra

    async def _by_scorers(self, case: Case, trial: Trial, seen: Observed) -> list[Score]:
        await import_scorers()
        from outlast.evals.scorers import scorers_of, scores_of

        program = agent_program(self._engine, trial.agent)

        async def ask(question: str, state: Json) -> float:
            """Through the agent's middleware, so that the judge sees no more than the agent."""
            dependencies, agent = program.dependencies, program.agent
            model = dependencies.models(
                JUDGE if JUDGE in self._platform.toml.models else agent.model
            )
            request = request_for(state, {"verdict": Noul(instructions=question)})
            reply = await dependencies.chain(agent, model, case.inputs.caller).reply(request)
            return Evaluation.model_validate_json(reply.message.content).nouls["verdict"].noul

        return await scores_of(case, seen, scorers_of(case, self._platform.code_root), ask)


def _has_stopped(tx: Tx, run_id: str, now: datetime) -> bool:
    """Also if a subagent is blocked, since nobody is told of that."""
    blocked = sa.select(tables.runs.c.id).where(tables.runs.c.id.in_(runs.family(run_id)))
    is_stuck = tx.scalar(blocked.filter_by(status="blocked", wake_at=None).limit(1))
    return bool(is_stuck) or stop_conditions.stopped(tx, run_id, now)


def _case_of(
    tx: Tx, subject: Case | Run, agent: Agent, now: datetime
) -> tuple[Case, Observed | None]:
    if isinstance(subject, Case):
        return subject, None
    real = observe(tx, subject, agent, now)
    return Case(name=subject.id, inputs=inputs_of(tx, subject, real)), real


def _as_tools_take_it(case: Case, agent: Agent) -> Case:
    """Fill in the defaults that a case has left out, as is done for the model's own calls."""
    tools = {name: tool for role in agent.roles for name, tool in role.tools.items()}

    def completed(call: RecordedCall) -> RecordedCall:
        tool = tools.get(call.name)
        if tool and not tool.is_late and call.arguments is not None:
            with contextlib.suppress(OutlastError):
                return call.model_copy(update={"arguments": tool.check(call.arguments).json})
        return call

    inputs = case.inputs.model_copy(update={"tools": [*map(completed, case.inputs.tools)]})
    return case.model_copy(update={"inputs": inputs})


def _against(real: Observed, trial: Trial, seen: Observed) -> list[Score]:
    is_dearer = seen.cost and real.cost and seen.cost > COSTS_MORE * real.cost
    problems = {
        "The same tools": differences.changed_calls(trial.recording, seen),
        "The same approvals": differences.skipped_approvals(trial.recording, seen),
        "No more cost": [f"It cost ${seen.cost:.4f}, against ${real.cost:.4f}."]
        if is_dearer
        else [],
    }
    return [
        Score(name=name, value=not some, reason=" ".join(some) or None)
        for name, some in problems.items()
    ]


@contextlib.contextmanager
def _judging(trial: Trial, calls: list[Usage]) -> Iterator[None]:
    """Scorers and a judge's middleware have the trial's budget, and no effects either."""
    step = require_step()
    within = dataclasses.replace(step, origin=step.origin.model_copy(update={"trial": trial}))
    token = scope.current.set(within)
    try:
        with metering.collected_in(calls):
            yield
    finally:
        scope.current.reset(token)
