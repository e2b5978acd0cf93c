import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from outlast import now, request_approval, workflow
from outlast.testing import TestRuntime
from tests.kit import deploy, refused, write

pytestmark = pytest.mark.contract


def ticking(cron, timezone="UTC", **options):
    @workflow(cron=cron, timezone=timezone, **options)
    async def tick(label: str = "declared") -> list[str]:
        return [label, f"{now():%d %H:%M}"]

    return tick


async def outputs(runtime):
    return [run.output for run in (await runtime.runs.list()).data[::-1]]


def in_2038(month, day, hour=0):
    """2038 has 2027's calendar, and is far enough ahead for the clock to jump to."""
    return datetime(2038, month, day, hour, tzinfo=UTC)


@pytest.mark.parametrize(
    ("cron", "start", "hours", "times"),
    [
        ("30 2 * * *", in_2038(3, 13), 60, ["13 07:30", "14 07:00", "15 06:30"]),
        ("30 1 * * *", in_2038(11, 6), 60, ["06 05:30", "07 05:30", "08 06:30"]),
        ("*/30 * * * *", in_2038(11, 7, 5), 2.2, ["07 05:30", "07 06:00", "07 06:30", "07 07:00"]),
    ],
)
async def test_each_tick_is_one_run_across_clock_changes_and_two_workers(
    workspace, database, cron, start, hours, times
):
    async with (
        TestRuntime(workspace, env=database) as one,
        TestRuntime(workspace, env=database) as two,
    ):
        for runtime in (one, two):
            runtime._clock.advance_to(start)
            await deploy(runtime, ticking(cron, "America/New_York"))
        await asyncio.gather(one.advance(f"{hours}h"), two.advance(f"{hours}h"))
        runs = (await one.runs.list()).data[::-1]
        assert [f"{run.created_at:%d %H:%M}" for run in runs] == times


async def test_of_missed_ticks_only_the_latest_runs(runtime):
    runtime._clock.advance_to(in_2038(1, 1))
    await deploy(runtime, ticking("0 * * * *"))
    runtime._clock.advance_to(in_2038(1, 20, 7) + timedelta(minutes=20))
    await deploy(runtime, ticking("0 * * * *"))  # A restart does not forget them.
    await runtime.advance("1m")
    [schedule] = await runtime.schedules.list()
    assert (schedule.last_at, schedule.next_at) == (in_2038(1, 20, 7), in_2038(1, 20, 8))
    assert await outputs(runtime) == [["declared", "20 07:20"]]
    missed = schedule.missed
    assert (missed.count, missed.first_at, missed.last_at) == (
        462,
        in_2038(1, 1, 1),
        in_2038(1, 20, 6),
    )


async def test_a_deploy_reconciles_declared_schedules_and_never_prunes_dynamic_ones(runtime):
    runtime._clock.advance_to(in_2038(1, 1))
    await deploy(runtime, ticking("0 1 * * *"))
    await runtime.schedules.set("mine", workflow="tick", cron="0 3 * * *", input={"label": "mine"})
    await deploy(runtime, ticking("0 2 * * *"))
    await runtime.advance("1d")
    with refused("request_invalid", "declared in code"):
        await runtime.schedules.remove("cron:tick")
    await deploy(runtime, ticking(None))
    await runtime.advance("1d")
    await runtime.schedules.remove("mine")
    await runtime.advance("1d")
    assert await outputs(runtime) == [
        ["declared", "01 02:00"],
        ["mine", "01 03:00"],
        ["mine", "02 03:00"],
    ]


async def test_a_tick_that_is_refused_says_why(runtime):
    @workflow
    async def other() -> None:
        await request_approval()

    await deploy(runtime, other, ticking("0 * * * *", concurrency="exclusive"))
    await runtime.start(other)
    await runtime.advance("61m")
    assert "is exclusive" in (await runtime.schedules.list())[0].last_error


async def test_a_bad_schedule_is_refused(runtime, workspace):
    await deploy(runtime, ticking(None))
    for options, words in [
        ({"cron": "61 * * * *"}, "not a cron expression"),
        ({"cron": "0 0 30 2 *"}, "not a cron expression"),
        ({"cron": "* * * * *", "timezone": "Mars/Olympus"}, "not a time zone"),
    ]:
        with refused("schedule_invalid", words):
            await runtime.schedules.set("s", workflow="tick", **options)
    with refused("workflow_input_invalid"):
        await runtime.schedules.set("s", workflow="tick", cron="* * * * *", input={"x": 1})
    source = "from outlast import workflow\n@workflow(cron='* * * * *')\nasync def a(x: int): ..."
    write(workspace, {"workflows/a.py": source})
    with refused("workspace_invalid", "workflows/a.py:2", "give 'x' a default"):
        await runtime.reload()


async def test_a_paused_schedule_skips_its_ticks_through_a_deploy_but_can_be_run(runtime):
    await deploy(runtime, ticking("0 * * * *"))
    await runtime.schedules.pause("tick")
    await deploy(runtime, ticking("0 * * * *"))
    await runtime.advance("3h")
    await runtime.schedules.resume("tick")
    assert (await runtime.runs.list()).data == []
    await runtime.schedules.run("tick")
    await runtime.advance("1h")
    assert len((await runtime.runs.list()).data) == 2
