"""Explains how the code and a run's journal disagree, and what to do about it."""

from collections.abc import Sequence

from outlast.core.codec import dumps
from outlast.core.errors import OutlastError
from outlast.core.journal import Call, Entry
from outlast.core.runs import RunKind
from outlast.core.timeline import timeline

_RESTORE = "The run is intact, and goes on once a server starts with compatible code."


class NondeterminismError(OutlastError):
    """The code no longer matches a run's journal. The run is blocked, but loses nothing."""

    def __init__(self, message: str, step: str | None = None) -> None:
        """`step` is the position of the step that no longer fits."""
        super().__init__("run_blocked", f"Step {step} changed: {message}" if step else message)
        self.step = step

    def because(self, reason: str) -> "NondeterminismError":
        """The same error, with the reason why the run cannot go on under its own release."""
        error = NondeterminismError(
            f"{self.message} It cannot go on under its own release. {reason}"
        )
        error.step = self.step
        return error

    @classmethod
    def call_changed(
        cls,
        history: Sequence[Entry],
        expected: Call,
        asked: Sequence[Call],
        error: BaseException | None,
    ) -> "NondeterminismError":
        namesakes = [call for call in asked if call.name == expected.name]
        if namesakes:
            return cls(
                f"the journal has "
                f"{_spelled(expected)}, but the code now asks for {_spelled(namesakes[0])}. If the "
                "arguments come from a clock, a random number or a file, use outlast.now(), "
                "uuid(), random() or a step for them. If the call is new, guard it with "
                f"`if patched(...)`. {_RESTORE}",
                _position(history, expected),
            )
        if asked:
            instead = "asks for " + ", ".join(_spelled(call) for call in asked[:3])
        else:
            instead = f"raises {error!r} before it" if error else "returns before it"
        return cls(
            f"the journal has {_spelled(expected)}, "
            f"but the code now {instead}. Restore the order, and guard a new step with "
            f"`if patched(...)`. {_RESTORE}",
            _position(history, expected),
        )

    @classmethod
    def result_changed(
        cls, history: Sequence[Entry], call: Call, error: Exception
    ) -> "NondeterminismError":
        return cls(
            f"what {_spelled(call)} returned no longer "
            f"fits its type. {error}. Give new fields a default. {_RESTORE}",
            _position(history, call),
        )

    @classmethod
    def input_changed(cls, error: Exception) -> "NondeterminismError":
        return cls(
            f"The run's input no longer fits. {error}. Give new parameters a default. {_RESTORE}"
        )

    @classmethod
    def program_removed(cls, kind: RunKind, name: str) -> "NondeterminismError":
        return cls(f"The workspace no longer has the {kind} '{name}'. {_RESTORE}")


def _position(history: Sequence[Entry], call: Call) -> str:
    return next((str(row.position) for row in timeline(history) if row.id == call.id), call.name)


def _spelled(call: Call) -> str:
    if isinstance(call.input, dict):
        arguments = ", ".join(f"{name}={dumps(value)}" for name, value in call.input.items())
    else:
        arguments = call.input or ""
    return f"{call.name}({arguments if len(arguments) <= 120 else arguments[:117] + '...'})"
