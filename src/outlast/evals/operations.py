"""`runtime.evals`: starting evals and backtests, reading their results, and making cases."""

import asyncio
import builtins
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated, TypeVar, Unpack

from pydantic import ConfigDict, Field, ValidationError
from typing_extensions import TypedDict

from outlast.agents.middleware.redact import Redact
from outlast.agents.program import AgentProgram, agent_program
from outlast.core.codec import Json, Record
from outlast.core.durations import Duration, seconds
from outlast.core.errors import OutlastError, explain
from outlast.core.feedback import Rating
from outlast.core.ids import digest, new_id
from outlast.core.pages import Page
from outlast.core.runs import EVAL, Run
from outlast.db.paging import PAGE
from outlast.db.transaction import Tx
from outlast.engine.engine import Engine
from outlast.engine.store import runs, stop_conditions
from outlast.engine.store.admission import NewRun
from outlast.evals import store
from outlast.evals.anonymising import anonymised
from outlast.evals.cases import MAX_CASES, Case, Dataset, Inputs
from outlast.evals.comparing import Comparison, compare
from outlast.evals.observing import inputs_of, observe
from outlast.evals.results import Eval, Result
from outlast.evals.trials import import_scorers
from outlast.services import versions
from outlast.services.platform import Platform
from outlast.services.prompts import undeclared
from outlast.services.secrets.service import every_value
from outlast.services.versions import VersionKey

T = TypeVar("T")

MAX_TRIALS = 5_000


class Options(TypedDict, total=False):
    prompts: Sequence[int]
    models: Sequence[str]
    prompt_key: str | None
    repeat: int
    max_cost: float | None


class Variants(Record):
    """What to try. Two prompts or two models make two evals, and the nth of each go together."""

    model_config = ConfigDict(extra="forbid")

    prompts: Annotated[list[Annotated[int, Field(ge=1, lt=2**31)]], Field(max_length=2)] = []
    """Versions, which may be drafts. By default, the published one."""
    models: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=200)]], Field(max_length=2)
    ] = []
    prompt_key: str | None = None
    """For a subagent's prompt. By default, the agent's own."""
    repeat: int = Field(default=1, ge=1, le=100)
    max_cost: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """In dollars, for both evals together."""


class Evals:
    """Tries prompts and models on recorded conversations. No tool executes."""

    def __init__(self, platform: Platform, engine: Engine) -> None:
        self._platform, self._engine = platform, engine
        self._read, self._clock = platform.store.read, platform.clock

    async def run(self, dataset: Dataset | Json, **options: Unpack[Options]) -> builtins.list[Eval]:
        """Start an eval of a dataset, or two if two prompts or two models are given."""
        given = Dataset.checked(dataset)
        shared = given.evaluators
        cases = [c.model_copy(update={"evaluators": [*shared, *c.evaluators]}) for c in given.cases]
        await import_scorers()
        from outlast.evals.scorers import check_scorers

        agent = agent_program(self._engine, given.agent).agent
        await asyncio.to_thread(check_scorers, cases, agent, self._platform.code_root)
        return await self._start(given.agent, given.name or given.agent, cases, options)

    async def backtest(
        self,
        agent: str,
        *,
        since: Duration = "7d",
        sample: int = 100,
        feedback: Rating | None = None,
        **options: Unpack[Options],
    ) -> builtins.list[Eval]:
        """Start a backtest on a random sample of the agent's real runs, or two on the same one."""
        agent_program(self._engine, agent)
        try:
            if not 1 <= sample <= MAX_CASES:
                raise ValueError(f"a sample has 1 to {MAX_CASES:,} runs")
            start = self._clock.now() - timedelta(seconds=seconds(since))
        except (ValueError, OverflowError) as error:
            raise OutlastError("request_invalid", f"The backtest cannot start: {error}.") from None
        if not (
            real := await self._read(
                store.sample, {"name": agent, "rating": feedback}, start, sample
            )
        ):
            when = f"{start:%Y-%m-%d %H:%M} UTC"
            problem = f"The agent '{agent}' has answered no such message since {when}."
            raise OutlastError("run_not_found", problem)
        return await self._start(agent, None, real, options)

    async def get(self, id: str) -> Eval:
        """Return an eval with its counts so far."""
        return await self._read(store.get, id)

    async def finished(self, id: str) -> Eval:
        """Wait until an eval has ended."""
        await self._engine.until(stop_conditions.stopped, (await self.get(id)).id)
        return await self.get(id)

    async def list(
        self,
        *,
        name: str | None = None,
        agent: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[Eval]:
        """Return one page of evals, the newest first."""
        return await self._read(store.search, {"name": name, "agent": agent}, cursor, limit)

    async def results(self, id: str) -> builtins.list[Result]:
        """Return an eval's trials, in the order of its cases."""
        return await self._read(store.results_of, (await self.get(id)).id)

    async def compare(self, before: str, after: str) -> Comparison:
        """Compare two evals on the cases that both have tried."""
        first, second = await self.get(before), await self.get(after)
        return compare(first, await self.results(before), second, await self.results(after))

    async def backtests_of(self, agent: str, prompt_key: str) -> dict[int, Eval]:
        """Return the latest backtest of each version of a prompt."""
        return await self._read(store.latest_backtests, agent, prompt_key)

    async def case_of(self, run_id: str, *, redact: bool = True) -> Dataset:
        """Make a dataset of one real run. It has no real caller and no secret, even unredacted."""

        def read(tx: Tx, now: datetime) -> tuple[Run, Inputs]:
            run = runs.get(tx, run_id)
            if run.kind != "agent":
                raise OutlastError("run_state_conflict", f"The run {run_id} is not an agent's.")
            return run, inputs_of(
                tx, run, observe(tx, run, agent_program(self._engine, run.name).agent, now)
            )

        run, inputs = await self._read(read, self._clock.now())
        program = agent_program(self._engine, run.name)
        layers = program.dependencies.layers(program.agent)
        finders = [each for layer in layers if isinstance(layer, Redact) for each in layer.finders]
        secrets = await every_value(self._platform, run.partition)
        safe = await asyncio.to_thread(anonymised, inputs, secrets, finders if redact else None)
        # Such a run is no model to follow, so it expects nothing until somebody says what.
        is_bad = any(each.rating == "negative" for each in run.feedback)
        case = Case(
            name=f"case-{digest(run.id)[:8]}",
            inputs=safe,
            evaluators=[] if is_bad else ["SameCalls"],
            metadata={"feedback": "negative"} if is_bad else None,
        )
        return Dataset(agent=run.name, cases=[case])

    async def _start(
        self, agent: str, name: str | None, subjects: Sequence[Case | Run], options: Options
    ) -> builtins.list[Eval]:
        try:
            asked = Variants.model_validate(options)
        except ValidationError as error:
            raise OutlastError(
                "request_invalid", f"The eval cannot start. {explain(error)}"
            ) from None
        if len(subjects) * asked.repeat > MAX_TRIALS:
            raise OutlastError("request_invalid", f"An eval makes {MAX_TRIALS:,} trials at most.")
        program, rows = agent_program(self._engine, agent), [*map(store.row_for, subjects)]
        for model in asked.models:
            program.dependencies.models(model)
        key, count = (
            asked.prompt_key or program.agent.prompt_key,
            max(len(asked.prompts), len(asked.models), 1),
        )
        ids, release = [new_id("run") for _ in range(count)], self._engine.context.release
        shared = {"name": name, "agent": agent, "prompt_key": key, "budget": ids[0]}
        shared |= asked.model_dump(include={"repeat", "max_cost"})

        def add(tx: Tx, now: datetime) -> builtins.list[Eval]:
            return [
                store.add(
                    tx,
                    NewRun(
                        id=id,
                        request=id,
                        kind="workflow",
                        name=EVAL,
                        input={},
                        priority="low",
                        release=release,
                    ),
                    {
                        **shared,
                        "prompt": _version(tx, program, key, _nth(asked.prompts, n)),
                        "model": _nth(asked.models, n),
                    },
                    rows,
                    now,
                )
                for n, id in enumerate(ids)
            ]

        started = await self._platform.store.write(add, self._clock.now())
        self._platform.wake_workers()
        return started


def _nth(given: Sequence[T], n: int) -> T | None:
    return given[min(n, len(given) - 1)] if given else None


def _version(tx: Tx, program: AgentProgram, key: str, wanted: int | None) -> int | None:
    """Fixed at the start. It is checked here, since a run would pass over one that is invalid."""
    role = next((role for role in program.agent.roles if role.prompt_key == key), None)
    found = role and versions.get(tx, VersionKey("prompts", program.name, key), wanted)
    if role is None or (wanted and not found):
        problem = (
            f"The agent '{program.name}' has no version {wanted} of an instruction {key!r:.100}."
        )
        raise OutlastError("prompt_not_found", problem)
    if found and (fault := undeclared(program.name, key, found.value, role.prompt_variables)):
        raise OutlastError("prompt_invalid", fault)
    return found.version if found else None
