"""Typed questions about a state, and their answers. The members are those of System One's API."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from outlast.core.codec import Record
from outlast.core.messages import Cost

MAX_QUESTIONS = 50
MAX_OPTIONS = 26

Content = str | dict[str, Any] | list[Any]
Probability = Annotated[float, Field(ge=0, le=1)]


class _Question(Record):
    model_config = ConfigDict(extra="forbid")

    instructions: Content | None = None


class Choice(_Question):
    """Which of some options? `criteria` has their names, each perhaps with when it applies."""

    type: Literal["choice"] = "choice"
    criteria: dict[str, Content | None] = Field(min_length=1, max_length=MAX_OPTIONS)


class Score(_Question):
    """How much? `criteria` describes the levels, the lowest first."""

    type: Literal["score"] = "score"
    criteria: list[Content] = Field(min_length=2, max_length=10)


class Noul(_Question):
    """Yes or no? `criteria` may say what counts as `true` and as `false`."""

    type: Literal["noul"] = "noul"
    criteria: dict[Literal["true", "false"], Content | None] | None = None


Questions = Annotated[
    dict[str, Annotated[Choice | Score | Noul, Field(discriminator="type")]],
    Field(min_length=1, max_length=MAX_QUESTIONS),
]


class _Answer(Record):
    self_reported: bool = False
    """Whether the model only stated its probabilities, because its provider gave none."""


class ChoiceAnswer(_Answer):
    type: Literal["choice"] = "choice"
    choice: str
    probabilities: dict[str, Probability]
    confidence: Probability


class ScoreAnswer(_Answer):
    type: Literal["score"] = "score"
    score: float
    probabilities: dict[str, Probability]
    confidence: Probability
    legend: dict[str, Content]


class NoulAnswer(_Answer):
    type: Literal["noul"] = "noul"
    noul: Probability


Answer = Annotated[ChoiceAnswer | ScoreAnswer | NoulAnswer, Field(discriminator="type")]


class Evaluation(Record):
    model: str
    answers: dict[str, Answer]
    cost: Cost

    @property
    def choices(self) -> dict[str, ChoiceAnswer]:
        return {name: a for name, a in self.answers.items() if isinstance(a, ChoiceAnswer)}

    @property
    def scores(self) -> dict[str, ScoreAnswer]:
        return {name: a for name, a in self.answers.items() if isinstance(a, ScoreAnswer)}

    @property
    def nouls(self) -> dict[str, NoulAnswer]:
        return {name: a for name, a in self.answers.items() if isinstance(a, NoulAnswer)}
