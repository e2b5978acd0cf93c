"""Answering a trial's steps and waits from its recording.

Every command passes through here, and only a step that says it is safe is left as it is. So a new
kind of step or wait has no effect in a trial, even if nobody has thought of trials.
"""

from collections import Counter
from collections.abc import Sequence

from outlast.core import edits
from outlast.core.codec import Json
from outlast.core.errors import FatalError, OutlastError
from outlast.core.journal import Origin
from outlast.core.runs import Run
from outlast.core.trials import RecordedCall, Recording
from outlast.durable.commands import Command, OpenWait, RunStep, shortened

WAITED = "recorded "
"""How the name of a step begins that stands in for a wait."""
WITH_EFFECT = "+effect"
"""What the id of a step has in it that stands in for one which does more than read."""
_NO_RUN = "recorded-run"
_EXPIRED = {"status": "expired", "answer": None}


def nth_of(recorded: Sequence[RecordedCall], earlier: int) -> RecordedCall | None:
    """A call that is made more often than it was recorded gets the last result again."""
    return recorded[min(earlier, len(recorded) - 1)] if recorded else None


def subagent_of(run: Origin | Run) -> str | None:
    return (run.input.get("subagent") or run.name) if run.parent_id else None


class Playback:
    def __init__(self, recording: Recording, subagent: str | None) -> None:
        self._recording, self._subagent, self._counts = recording, subagent, Counter[object]()

    def in_place_of(self, command: Command) -> RunStep | None:
        if isinstance(command, RunStep):
            return None if command.is_safe_in_trial else self._for_step(command)
        if isinstance(command, OpenWait) and (command.kind != "child" or command.token == _NO_RUN):
            named = f"{WAITED}{command.kind}"
            return _giving(command, named, *self._for_wait(command))
        return None

    def _for_step(self, step: RunStep) -> RunStep | None:
        """A step with new arguments gets a namesake's result, so that its handler can go on."""
        input, recorded = shortened(step.input), self._recording.steps
        same = [each for each in recorded if each.is_for(step.name, input)]
        if not same and self._recording.live and step.effect == "read":
            return None
        if step.name.startswith("start "):
            return _giving(step, step.name, _NO_RUN, None)
        alike = same or [each for each in recorded if each.name == step.name]
        if found := nth_of(alike, self._count(step.name, *map(id, alike))):
            return _giving(step, step.name, found.result, found.error)
        is_event = step.name.startswith("emit ")
        problem = None if is_event else f"The step '{step.name}' has no recorded result."
        return _giving(step, step.name, None, problem)

    def _for_wait(self, wait: OpenWait) -> tuple[Json, str | None]:
        if wait.kind == "timer":
            return _EXPIRED, None
        if wait.recorded is not None:
            return _for_gate(wait, wait.recorded)
        own = (each for each in self._recording.waits if each.subagent == self._subagent)
        of_kind = [each for each in own if each.kind == wait.kind]
        found = next(iter(of_kind[self._count(wait.kind) :]), None)
        if wait.kind == "child":
            return (found.answer, None) if found else (None, f"{wait.title} is not recorded.")
        if found is None or found.is_expired:
            return _EXPIRED, None
        return {"status": "answered", "answer": found.answer}, None

    def _count(self, *key: object) -> int:
        self._counts[key] += 1
        return self._counts[key] - 1


def _for_gate(wait: OpenWait, answer: Json) -> tuple[Json, str | None]:
    """A recorded edit is held to what the gate lets a person change today."""
    if answer["approved"] and (edited := answer.get("payload")) not in (None, wait.payload):
        try:
            whole = edits.permitted(edited, wait.payload, wait.editable, wait.schema)
        except OutlastError as error:
            return None, f"The recorded edit of '{wait.title}' is refused. {error.message}"
        answer = answer | {"payload": whole}
    return {"status": "answered", "answer": answer}, None


def _giving(command: Command, name: str, value: Json, error: str | None) -> RunStep:
    has_effect = isinstance(command, RunStep) and command.effect != "read"

    async def perform() -> Json:
        if error is not None:
            raise FatalError(error)
        return value

    return RunStep(
        name=name,
        fingerprint=command.fingerprint + WITH_EFFECT * has_effect,
        input=command.input,
        decode=command.decode,
        restore=command.restore,
        perform=perform,
        effect="read",
        is_safe_in_trial=True,
    )
