"""Typed questions about a state, and their answers. The fields match System One's API."""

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
    """The question to ask, as text or JSON."""


class Choice(_Question):
    """A question for `ctx.evaluate` that picks one of several options."""

    type: Literal["choice"] = "choice"
    criteria: dict[str, Content | None] = Field(min_length=1, max_length=MAX_OPTIONS)
    """Maps each option's name to a description of when it applies, or to None."""


class Score(_Question):
    """A question for `ctx.evaluate` that rates the state on a scale."""

    type: Literal["score"] = "score"
    criteria: list[Content] = Field(min_length=2, max_length=10)
    """A description of each level of the scale, with the lowest first."""


class Noul(_Question):
    """A yes-or-no question for `ctx.evaluate`. The answer is the probability of yes."""

    type: Literal["noul"] = "noul"
    criteria: dict[Literal["true", "false"], Content | None] | None = None
    """Optional descriptions of what counts as `true` and what counts as `false`."""


Questions = Annotated[
    dict[str, Annotated[Choice | Score | Noul, Field(discriminator="type")]],
    Field(min_length=1, max_length=MAX_QUESTIONS),
]


class _Answer(Record):
    self_reported: bool = False
    """Whether the model wrote the probabilities itself, because its provider returned none."""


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
    """The probability that the answer is yes."""


Answer = Annotated[ChoiceAnswer | ScoreAnswer | NoulAnswer, Field(discriminator="type")]


class Evaluation(Record):
    """The result of `ctx.evaluate`: a model's answers to typed questions."""

    model: str
    """The model that answered."""
    answers: dict[str, Answer]
    """Each answer, by the name of its question."""
    cost: Cost

    @property
    def choices(self) -> dict[str, ChoiceAnswer]:
        """The answers to the `Choice` questions, by name."""
        return {name: a for name, a in self.answers.items() if isinstance(a, ChoiceAnswer)}

    @property
    def scores(self) -> dict[str, ScoreAnswer]:
        """The answers to the `Score` questions, by name."""
        return {name: a for name, a in self.answers.items() if isinstance(a, ScoreAnswer)}

    @property
    def nouls(self) -> dict[str, NoulAnswer]:
        """The answers to the `Noul` questions, by name."""
        return {name: a for name, a in self.answers.items() if isinstance(a, NoulAnswer)}
