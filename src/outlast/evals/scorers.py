"""The scorers that Pydantic Evals lacks, and running any scorer on a trial.

Importing this takes over a second, so it is done in a thread and only when needed.
"""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pydantic_evals
from pydantic_evals import evaluators as theirs
from pydantic_evals.evaluators import EvaluationReason, Evaluator, EvaluatorContext
from pydantic_evals.otel.span_tree import SpanNode, SpanTree

from outlast.agents.roles import MainRole
from outlast.agents.transcript import as_text
from outlast.core.codec import Json, dumps, loads
from outlast.core.errors import OutlastError
from outlast.core.redaction import redacted
from outlast.core.schemas import fitted
from outlast.evals import differences
from outlast.evals.cases import Case, Inputs
from outlast.evals.observing import Observed
from outlast.evals.results import Score
from outlast.services.conventions import scorers_module

TIMEOUT = 600

_THEIR_WORDS = "is not in the provided `custom_evaluator_types`"

Context = EvaluatorContext[Inputs, Json, Json]
Scorer = Evaluator[Inputs, Json, Json]
Ask = Callable[[str, Json], Awaitable[float]]
"""Gives a model a question and the data that it is about, and returns the probability of yes."""


def _trial(ctx: Context) -> Observed:
    found: Observed = ctx.attributes["trial"]
    return found


def _unless(problems: Sequence[str]) -> EvaluationReason:
    return EvaluationReason(not problems, " ".join(problems) or None)


@dataclass
class Matches(Scorer):
    pattern: str

    def __post_init__(self) -> None:
        self._compiled = re.compile(self.pattern)

    def evaluate(self, ctx: Context) -> EvaluationReason:
        found = self._compiled.search(as_text(ctx.output))
        return _unless([] if found else [f"The answer has nothing like {self.pattern!r}."])


@dataclass
class FitsSchema(Scorer):
    schema: dict[str, Any]

    def evaluate(self, ctx: Context) -> EvaluationReason:
        is_text = isinstance(ctx.output, str) and self.schema.get("type") != "string"
        try:
            fitted("The answer", self.schema, loads(ctx.output) if is_text else ctx.output)
        except (OutlastError, ValueError) as error:
            return _unless([str(error) if isinstance(error, OutlastError) else "It is not JSON."])
        return _unless([])


@dataclass
class SameCalls(Scorer):
    def evaluate(self, ctx: Context) -> EvaluationReason:
        compared = ctx.inputs.recording, _trial(ctx)
        return _unless(
            differences.changed_calls(*compared) + differences.skipped_approvals(*compared)
        )


@dataclass
class NotCalled(Scorer):
    tool: str

    def evaluate(self, ctx: Context) -> EvaluationReason:
        made = (call for call in _trial(ctx).calls if call.name == self.tool)
        return _unless([f"It called {differences.spelled(call)}." for call in made])


@dataclass
class ApprovalAsked(Scorer):
    tool: str | None = None

    def evaluate(self, ctx: Context) -> EvaluationReason:
        gated = {call.name for call in _trial(ctx).calls if call.approval}
        is_any = bool(gated) or any(wait.kind == "approval" for wait in _trial(ctx).waits)
        is_asked = self.tool in gated if self.tool else is_any
        return _unless(
            [] if is_asked else [f"Nobody was asked to approve {self.tool or 'anything'}."]
        )


@dataclass
class MaxCost(Scorer):
    dollars: float

    def evaluate(self, ctx: Context) -> EvaluationReason:
        if (cost := _trial(ctx).cost) is None:
            raise ValueError("the model's price is unknown. Give its binding a price")
        return _unless([f"It cost ${cost:.4f}."] * (cost > self.dollars))


@dataclass
class Judge(Scorer):
    question: str
    threshold: float = 0.5

    async def evaluate(self, ctx: Context) -> EvaluationReason:
        shown = {
            "conversation": [each.content for each in (*ctx.inputs.history, *ctx.inputs.messages)]
        }
        shown["tool_calls"] = [*map(differences.spelled, _trial(ctx).calls)]
        yes = await ctx.attributes["ask"](self.question, {**shown, "answer": ctx.output})
        said = f"The judge gives {yes:.0%} for yes to: {self.question}"
        return EvaluationReason(yes >= self.threshold, said)


_OURS = (Matches, FitsSchema, SameCalls, NotCalled, ApprovalAsked, MaxCost, Judge)
_JUDGES = (Judge, theirs.LLMJudge, theirs.StructuredJudge, theirs.GEval)


def scorers_of(case: Case, root: Path) -> list[Scorer]:
    """Only `evals/scorers.py` can add one, so a dataset cannot name any other code."""
    specs = [*case.evaluators]
    if case.expected_output is not None and "EqualsExpected" not in specs:
        specs.append("EqualsExpected")
    try:
        built = pydantic_evals.Dataset[Any, Any, Any].from_dict(
            {"name": case.name, "cases": [], "evaluators": specs}, [*_OURS, *_own_scorers(root)]
        )
    except Exception as error:
        causes = error.exceptions if isinstance(error, ExceptionGroup) else [error]
        cause = str(causes[0]).partition(" If you are trying")[0]
        cause = cause.replace(
            _THEIR_WORDS, "is neither built in nor in the server's evals/scorers.py"
        )
        raise OutlastError("dataset_invalid", f"The case {case.name!r}: {cause}") from None
    return built.evaluators


def check_scorers(cases: Sequence[Case], agent: MainRole, root: Path) -> None:
    """Raise for a scorer that cannot be built, or that a misspelt tool would keep from failing."""
    known = {name for role in agent.roles for name in (*role.tools, *agent.built_in(role))}
    recorded = {call.name for case in cases for call in case.inputs.tools}
    for case in cases:
        named = {scorer.tool for scorer in scorers_of(case, root) if isinstance(scorer, NotCalled)}
        unknown = named - known - recorded
        if unknown and agent.knows_its_tools and not agent.on_message:
            raise OutlastError(
                "dataset_invalid",
                f"The case {case.name!r}: NotCalled names {min(unknown)!r}, and the {agent.label} "
                f"has no such tool. Its tools are: {', '.join(sorted(known)) or 'none'}.",
            )


async def scores_of(case: Case, seen: Observed, scorers: Sequence[Scorer], ask: Ask) -> list[Score]:
    context = Context(
        name=case.name,
        inputs=case.inputs,
        metadata=case.metadata,
        expected_output=case.expected_output,
        output=seen.output,
        duration=seen.seconds,
        _span_tree=_spans(seen),
        attributes={"trial": seen, "ask": ask},
        metrics={"requests": seen.turns} | ({} if seen.cost is None else {"cost": seen.cost}),
    )
    return [score for scorer in scorers for score in await _scored(scorer, context)]


async def _scored(scorer: Scorer, context: Context) -> list[Score]:
    name, is_judge = scorer.get_default_evaluation_name(), isinstance(scorer, _JUDGES)
    try:
        async with asyncio.timeout(TIMEOUT):
            given = await scorer.evaluate_async(context)
        if not (named := given if isinstance(given, dict) else {name: given}):
            raise ValueError("it gave no score")
        return [_score(key, each, scorer, is_judge) for key, each in named.items()]
    except Exception as error:
        if isinstance(error, OutlastError) and error.transient:
            raise  # Such as a judge's rate limit, which the step waits out.
        reason = redacted(f"{type(error).__name__}: {error}")
        return [Score(name=name, value=None, reason=reason, is_model_labelled=is_judge)]


def _score(name: str, given: object, scorer: Scorer, is_judge: bool) -> Score:
    value, reason = (
        (given.value, given.reason) if isinstance(given, EvaluationReason) else (given, None)
    )
    if not isinstance(value, bool | int | float | str):
        raise TypeError(f"it returned {value!r:.100}, and not true, false, a number or a label")
    if isinstance(scorer, theirs.TrajectoryMatch):  # Its number alone would never fail a case.
        value = value == 1
    return Score(name=name, value=value, reason=reason, is_model_labelled=is_judge)


def _own_scorers(root: Path) -> list[Any]:
    if (module := scorers_module(root)) is None:
        return []
    defined = (
        v
        for n, v in vars(module).items()
        if getattr(v, "__module__", None) == module.__name__ and n[0] != "_"
    )
    return [
        v
        for v in defined
        if inspect.isfunction(v) or (isinstance(v, type) and issubclass(v, Evaluator))
    ]


def _spans(seen: Observed) -> SpanTree:
    """The run and its tool calls, as the scorers of Pydantic Evals expect to find them."""
    spans: dict[int, dict[str, Any]] = {1: {"gen_ai.operation.name": "invoke_agent"}}
    for number, call in enumerate((each for each in seen.calls if not each.problem), 2):
        spans[number] = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.arguments": dumps(call.arguments),
        }
    tree = SpanTree()
    tree.add_spans(
        [
            SpanNode(
                name="invoke_agent" if number == 1 else f"execute_tool {given['gen_ai.tool.name']}",
                trace_id=1,
                span_id=number,
                parent_span_id=None if number == 1 else 1,
                start_timestamp=datetime.fromtimestamp(number, UTC),
                end_timestamp=datetime.fromtimestamp(number, UTC),
                attributes=given,
            )
            for number, given in spans.items()
        ]
    )
    return tree
