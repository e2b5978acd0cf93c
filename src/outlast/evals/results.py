"""Evals and their results, as operators and clients see them."""

from datetime import datetime
from typing import Literal

from pydantic import computed_field

from outlast.core.codec import Json, Record
from outlast.core.messages import Message
from outlast.core.runs import UNFINISHED, RunStatus

Outcome = Literal["passed", "failed", "error"]


class Difference(Record):
    """Where a trial has left its recording."""

    text: str
    is_failure: bool
    """Whether it fails its case, as a call does that would have had another effect."""


class Score(Record):
    name: str
    value: bool | float | str | None
    """Only true and false decide a case. None means that the scorer has raised."""
    reason: str | None = None
    is_model_labelled: bool = False


class Details(Record):
    error: str | None = None
    """Why the agent gave no answer."""
    output: Json = None
    scores: list[Score] = []
    differences: list[Difference] = []
    turns: int = 0
    messages: list[Message] = []
    real_messages: list[Message] = []
    """For a backtest, what really happened."""
    real_usd: float | None = None

    @property
    def outcome(self) -> Outcome:
        if self.error or any(score.value is None for score in self.scores):
            return "error"
        has_failed = any(score.value is False for score in self.scores)
        return "failed" if has_failed or any(d.is_failure for d in self.differences) else "passed"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def findings(self) -> list[str]:
        """What a report says of the trial, a sentence for each thing."""
        bad = (score for score in self.scores if score.value is False or score.value is None)
        lines = [
            f"{s.name}{' (model-labelled)' * s.is_model_labelled} "
            f"{'raised' if s.value is None else 'failed'}. {s.reason or ''}".strip()
            for s in bad
        ]
        return [*filter(None, [self.error]), *lines, *(each.text for each in self.differences)]


class Result(Record):
    """One trial of one case."""

    number: int
    name: str
    source_id: str | None
    outcome: Outcome | None
    """None until it has been tried."""
    usd: float | None
    details: Details | None


class Eval(Record):
    """One prompt and one model, tried on a dataset or on real runs. Its id is that of its run."""

    id: str
    name: str | None
    """Of its dataset. A backtest has none."""
    agent: str
    prompt_key: str | None
    prompt: int | None
    model: str | None
    repeat: int
    budget: str
    max_cost: float | None
    status: RunStatus
    created_at: datetime
    trials: int
    passed: int
    failed: int
    errors: int
    usd: float

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pass_rate(self) -> float:
        """Of all its trials, so one that was never made does not pass."""
        return self.passed / self.trials if self.trials else 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def variant(self) -> str:
        parts = [f"prompt {self.prompt}" if self.prompt else "", self.model or ""]
        return " on ".join(filter(None, parts)) or "as deployed"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        untried = self.trials - self.passed - self.failed - self.errors
        rest = {"failed" if self.name else "differed": self.failed, "had an error": self.errors}
        rest["to go" if self.status in UNFINISHED else "were not tried"] = untried
        counts = "".join(f", {count:,} {what}" for what, count in rest.items() if count)
        good = "passed" if self.name else "went as they really did"
        cost = f" It cost ${self.usd:.4f}." if self.usd else ""  # Its price may be unknown.
        return f"{self.passed:,} of {self.trials:,} {good}{counts}.{cost}"
