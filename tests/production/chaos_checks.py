"""What must hold after the chaos, judged by the lines that the steps themselves have written."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

LEASE = 2
SESSIONS = 8


class Execution(NamedTuple):
    mark: str
    pid: int
    at: float


def executions(workspace, file="executions"):
    found, path = defaultdict(list), workspace / file
    for line in path.read_text().splitlines() if path.exists() else ():
        what, mark, pid, at = line.split()
        found[what].append(Execution(mark, int(pid), float(at)))
    return found


async def verify(chaos, runtime, outputs):
    done, tally = executions(chaos.workspace), Counter(runs=len(outputs), **chaos.faults)
    for n, output in outputs.items():
        run = chaos.runs[n]
        assert len(done[f"pay-{n}"]) <= 1, f"pay-{n} happened twice"
        for row in await runtime.runs.steps(run.id):
            if row.name in ("pay", "reserve"):
                tally += _step(chaos, done, n, row, output)
            elif row.name == "transfer":
                assert [each.mark for each in done[f"transfer-{n}"]] == [output], f"transfer-{n}"
                tally["settled by a check"] += len(row.attempts) > 1
        if run.name == "clerk":
            assert output == f"Seen {n // 2 // SESSIONS + 1}", f"the session of {n} is out of order"
        elif run.name == "order":
            assert output["answer"] == chaos.answers[n]
    serial = [await runtime.runs.get(run.id) for run in chaos.runs.values() if run.name == "audit"]
    assert all(a.ended_at <= b.started_at for a, b in itertools.pairwise(serial))
    for run in chaos.harmful:
        assert (run.error and run.error.code) == ("crash_loop" if run.name == "killer" else None)
        assert run.name != "fan_out" or run.output == sum(range(run.input["count"]))
    return tally


def _step(chaos, done, n, row, output):
    begun = done[f"{row.name}-{n}"]
    if row.status != "completed":
        assert (row.name, row.error.type.endswith("OutcomeUnknown")) == ("pay", True)
        for first in begun:
            ends = executions(chaos.workspace, "endings")[f"pay-{n}"]
            ended_at = ends[0].at if ends else float("inf")
            assert _was_lost(chaos, done, first, ended_at), f"pay-{n} ended on a living worker"
        return Counter(["outcomes unknown"])
    assert row.output in [each.mark for each in begun]
    assert n % 2 or output[row.name] == row.output
    tally = Counter({"cut off and run again": len(begun) - 1})
    for late in (each for each in begun if each.at > row.ended_at.timestamp()):
        # A worker that froze just as it launched a step cannot know that it lost the run.
        is_excused = any(pid == late.pid and 0 < late.at - at < LEASE for pid, at in chaos.thawed)
        assert is_excused, f"{row.name}-{n} was repeated"
        tally["begun by a worker as it thawed"] += 1
    return tally


def _was_lost(chaos, done, begun, ended_at):
    """Whether the step's worker was killed or frozen before it could store the result."""
    stored_by = ended_at + LEASE
    for began, ended in chaos.outages:
        if began < stored_by and ended > ended_at - LEASE:
            stored_by = max(stored_by, ended + 2 * LEASE)  # It pauses between its tries.
    losses = [*chaos.struck, *((each.pid, each.at) for each in done["die"])]
    return any(pid == begun.pid and begun.at - 3 * LEASE < at < stored_by for pid, at in losses)
