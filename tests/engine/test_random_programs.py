"""Plain asyncio, nested in any way, replays to the same result and order."""

import asyncio
import json
import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlast import Runtime
from outlast.core.codec import dumps
from outlast.engine.store import runs
from outlast.testing import TestRuntime, replay
from tests.kit import ROOT, pending, programs, stories, write
from tests.kit.processes import KILLED, play

SOURCE = {"workflows/main.py": "from tests.kit.programs import main"}


async def execute(runtime, program, chance):
    """Run a program with answers, spurious wakes and jumps in time thrown in at random."""
    run = await runtime.start("main", {"program": program})
    while not (run := await runtime.settle(run)).finished:
        assert run.status != "blocked", run.error.message
        approvals = await pending(runtime, run, "approval")
        if (roll := chance.random()) < 0.3:
            await runtime.engine.context.database.write(runs.signal, run.id, runtime.now())
        elif roll < 0.7 and approvals:
            await runtime.waits.answer(chance.choice(approvals).id, {"approved": roll < 0.5})
        else:
            await runtime.advance(chance.choice([45, 4000]))
    return run


@pytest.mark.ci
def test_random_programs_replay_alike(workspace, database):
    write(workspace, SOURCE)

    @settings(max_examples=40 if database["OUTLAST_DATABASE_URL"].startswith("sqlite") else 12)
    @given(programs.programs, st.integers(0, 2**16))
    def check(program, seed):
        programs.executions.clear()
        programs.traces.clear()
        run = loop.run(execute(runtime, program, random.Random(seed)))
        assert run.status == "completed", run.error
        assert loop.run(replay(loop.run(runtime.runs.export(run.id)), workspace)) == []
        assert programs.traces == [run.output] * len(programs.traces)
        assert len(programs.traces) >= 2
        assert len(programs.executions) == len(set(programs.executions))

    with asyncio.Runner() as loop:
        runtime = loop.run(TestRuntime(workspace, env=database).__aenter__())
        try:
            check()
        finally:
            loop.run(runtime.__aexit__())


REPLAY = "import asyncio, sys, outlast.testing as t; asyncio.run(t.replay(*sys.argv[1:]))"


@pytest.mark.process
async def test_a_history_replays_under_other_hash_seeds(workspace, tmp_path):
    source = """
        import asyncio
        from outlast import step, workflow

        @step
        async def tag(tags: set[str], by_name: dict[str, int]) -> None: ...

        @workflow
        async def main() -> None:
            words = {"alpha", "beta", "gamma", "delta", "epsilon"}
            calls = [asyncio.create_task(tag(words, dict.fromkeys(words, n))) for n in range(9)]
            done, _ = await asyncio.wait(calls)
            await tag(set(), {str(n): calls.index(task) for n, task in enumerate(done)})
    """
    async with TestRuntime(write(workspace, {"workflows/main.py": source})) as runtime:
        await runtime.result(run := await runtime.start("main"))
        (tmp_path / "history.json").write_text(dumps(await runtime.runs.export(run.id)))
    for seed in ("1", "2"):
        command = [sys.executable, "-c", REPLAY, tmp_path / "history.json", workspace]
        subprocess.run(command, env={"PYTHONHASHSEED": seed}, check=True, cwd=ROOT)


def _kill_at_random(workspace, env, program, chance):
    (workspace / "program.json").write_text(json.dumps(program))
    kills = 0
    # Each life ends some steps, so that no crash loop is seen.
    while (
        play(workspace, env, stories.run_program, kill_at=("after progress", chance.randint(3, 8)))
        == KILLED
    ):
        kills += 1

    async def verify():
        async with Runtime(workspace, env=env) as runtime:
            run = await runtime.runs.get("r")
            assert run.status == "completed", run.error
            programs.traces.clear()
            await replay(await runtime.runs.export("r"), workspace)
            assert programs.traces == [run.output]

    asyncio.run(verify())
    return kills


@pytest.mark.ci
@pytest.mark.parametrize(
    "examples", [2, pytest.param(60, marks=[pytest.mark.slow, pytest.mark.timeout(1200)])]
)
def test_random_programs_survive_real_kills(examples, database, tmp_path_factory, request):
    kills = []

    @settings(max_examples=examples)
    @given(st.lists(programs.programs, min_size=4, max_size=6), st.integers(0, 2**16))
    def check(parts, seed):
        workspace, env = write(tmp_path_factory.mktemp("killed"), SOURCE), {}
        if database["OUTLAST_DATABASE_URL"].startswith("postgres"):
            env["OUTLAST_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
        kills.append(_kill_at_random(workspace, env, ["sequence", parts], random.Random(seed)))

    check()
    assert sum(kills) >= examples / 2
