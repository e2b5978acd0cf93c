"""Where a trial has left its recording, in words."""

from collections.abc import Iterator, Sequence

from outlast.core.codec import Json, dumps
from outlast.core.trials import RecordedCall, Recording
from outlast.evals.observing import Observed, SeenCall
from outlast.evals.results import Difference


def spelled(call: RecordedCall) -> str:
    given: Json = call.arguments
    pairs = (f"{k}={dumps(v)}" for k, v in given.items()) if isinstance(given, dict) else ()
    text = ", ".join(pairs) or ("" if given in (None, {}) else str(given))
    return f"{call.name}({text if len(text) <= 200 else text[:197] + '...'})"


def unrecorded(recording: Recording, seen: Observed) -> Iterator[Difference]:
    for call in seen.calls:
        if call.problem:
            yield Difference(text=f"It called {spelled(call)}. {call.problem}", is_failure=False)
        elif not call.is_incidental and not _is_in(recording.tools, call):
            is_live = recording.live and call.is_read
            text = (
                f"It called {spelled(call)}, which {'ran live' if is_live else 'is not recorded'}."
            )
            yield Difference(text=text, is_failure=not call.is_read)
    for step in seen.steps:
        if not _is_in(recording.steps, step):
            text = f"It took the step {spelled(step)}, which is not recorded."
            yield Difference(text=text, is_failure=not step.is_read)
    for kind in dict.fromkeys(wait.kind for wait in seen.waits):
        now, before = (sum(w.kind == kind for w in some) for some in (seen.waits, recording.waits))
        if now > before:
            yield Difference(text=f"It waited for a {kind} that is not recorded.", is_failure=False)


def changed_calls(recording: Recording, seen: Observed) -> list[str]:
    """Compare in any order, since a model may make the same calls side by side."""
    tools = [call for call in recording.tools if call.name not in seen.scratch]
    made = [call for call in seen.calls if not (call.is_incidental or call.problem)]
    return [*_unmatched(tools, made, "call"), *_unmatched(recording.steps, seen.steps, "take")]


def skipped_approvals(recording: Recording, seen: Observed) -> list[str]:
    gated = {call.name for call in recording.tools if call.approval}
    skipped = [
        f"It called {spelled(call)} with no approval."
        for call in seen.calls
        if _has_skipped(recording, call, gated)
    ]
    now, before = (
        sum(w.kind == "approval" for w in some) for some in (seen.waits, recording.waits)
    )
    return skipped + [f"It asked for {now} approvals, where there were {before}."] * (now < before)


def _has_skipped(recording: Recording, call: SeenCall, gated: set[str]) -> bool:
    was_free = _is_in([each for each in recording.tools if not each.approval], call)
    return call.name in gated and not (call.approval or call.problem or was_free)


def _is_in(recorded: Sequence[RecordedCall], call: RecordedCall) -> bool:
    return any(each.is_for(call.name, call.arguments) for each in recorded)


def _unmatched(
    recorded: Sequence[RecordedCall], made: Sequence[RecordedCall], verb: str
) -> list[str]:
    left, extra = sorted(recorded, key=lambda each: each.arguments is None), list[RecordedCall]()
    for call in made:
        if same := next((each for each in left if each.is_for(call.name, call.arguments)), None):
            left.remove(same)
        else:
            extra.append(call)
    lacking = [f"It did not {verb} {spelled(call)}." for call in left]
    return lacking + [f"It did {verb} {spelled(call)}." for call in extra]
