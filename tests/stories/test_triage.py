"""A hand-written agent, with a real process that is killed at each commit."""

import asyncio
import itertools

import pytest

from outlast import Runtime
from tests.kit import copy_example, stories
from tests.kit.processes import KILLED, play
from tests.kit.provider import says


def model(request):
    if shape := request.get("response_format"):
        return says(shape["json_schema"]["schema"]["properties"]["answer"]["enum"][0])
    return says("Sorry!")


async def outcome(workspace, env):
    async with Runtime(workspace, env=env, worker=False) as runtime:
        [tally] = (await runtime.client.analytics.query("Triaged")).unwrap()
        return (
            [fact.kind for fact in (await runtime.sessions.facts("triage", "s")).data],
            tally.count,
            [m.kind or m.role for m in (await runtime.sessions.get("triage", "s")).messages],
            [run.status for run in (await runtime.runs.list()).data],
            await runtime.schedules.list(),
        )


@pytest.mark.process
@pytest.mark.parametrize(
    ("side", "stride", "database"),
    [
        ("after", 5, "sqlite"),
        *(
            pytest.param(side, 1, database, marks=pytest.mark.ci)
            for side, database in itertools.product(("after", "before"), ("sqlite", "postgres"))
        ),
    ],
    indirect=["database"],
)
@pytest.mark.timeout(600)
def test_each_fact_event_and_follow_up_happens_once(
    side, stride, database, provider, request, tmp_path
):
    provider.respond = model
    for commit in itertools.count(stride, stride):
        workspace, env = copy_example("triage", tmp_path / str(commit)), dict(provider.env)
        if database["OUTLAST_DATABASE_URL"].startswith("postgres"):
            server = request.getfixturevalue("postgres")
            env["OUTLAST_DATABASE_URL"] = server.new_database(server.migrated)
        if play(workspace, env, stories.triage, kill_at=(side, commit)) != KILLED:
            break
        assert play(workspace, env, stories.triage) == 0
        assert asyncio.run(outcome(workspace, env)) == (
            ["Triaged", "Summary"],
            1,
            ["user", "assistant", "check_in", "assistant"],
            ["completed"] * 4,
            [],
        ), commit
    assert commit > 25
