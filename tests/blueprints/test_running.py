"""Blueprints on the engine, on both databases."""

import asyncio
import contextlib
import sys
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, computed_field

from outlast import OutlastError, Question, tool
from outlast.agents import connector_tool, files_prefix, project_tools
from outlast.blueprints import (
    Access,
    AgentStep,
    AppendRecord,
    Blueprint,
    CodeStep,
    CreateArtifact,
    End,
    RemoveArtifact,
    RemoveRecord,
    ReplaceArtifact,
    Stage,
    ToolAccess,
    agent_access,
)
from outlast.blueprints.access import State
from outlast.projects.folder import ProjectFolder
from outlast.services.workspace_file import BlueprintEntry
from outlast.testing import TestRuntime, call
from tests.kit import configure, deploy, eventually, launch, pending, refused, write

DONE = {"done": End()}


class Count(BaseModel):
    n: int = 0


def plan(*steps, **options):
    stage = Stage(
        "s",
        state=Count,
        init=lambda id, intent: Count(),
        entry=steps[0].name,
        steps=steps,
        routes=DONE,
    )
    return Blueprint(name="b", entry="s", stages=[stage], **options)


def coded(code, **options):
    return plan(CodeStep("c", code, routes=DONE, **options))


async def nothing(intent, access):
    return intent


def test_a_topology_that_cannot_work_is_refused():
    @tool
    async def greedy(access: Access[Count]) -> None: ...

    class Out(BaseModel):
        outcome: str

    step = CodeStep("c", nothing, routes=DONE)
    with refused("usage_error", "no step 'x'", "'on' of 'c'"):
        plan(CodeStep("c", nothing, routes={"on": "x"}))
    with refused("usage_error", "two steps named 'c'"):
        plan(step, step)
    with refused("usage_error", "no stage 'x'"):
        Blueprint(name="b", entry="x", stages=[*plan(step).stages.values()])
    with refused("usage_error", "may have ToolAccess"):
        AgentStep("a", instructions="", output=Out, routes=DONE, tools=[greedy])
    with refused("usage_error", "Call the connection in a @tool"):
        mail = connector_tool(connector="mail", operation="send")
        AgentStep("a", instructions="", output=Out, routes=DONE, tools=[mail])

    class Aliased(BaseModel):
        outcome: str = Field(alias="verdict")

    with refused("usage_error", "no alias"):
        AgentStep("a", instructions="", output=Aliased, routes=DONE)


async def test_there_is_no_default_route_and_loops_are_bounded(runtime):
    looping = plan(CodeStep("c", nothing, routes={"again": "c", "odd": End("odd")}), max_steps=3)
    errors = [(await launch(runtime, looping, intent=each)).error for each in ("again", "x", "odd")]
    assert [error.code for error in errors] == ["blueprint_loop_limit", *["outcome_unrouted"] * 2]
    assert ("step 's.c'" in errors[1].message, "stage 's'" in errors[2].message) == (True, True)


async def test_state_storage_and_the_end_of_access(runtime):
    kept = []

    async def code(intent, access):
        state, storage = access.state, access.storage
        state.value.n = 9
        for wrong in (state.create, lambda v: state.update(v.model_copy(update={"n": "x"}))):
            with refused("state_invalid"):
                wrong(Count(n=1))
        assert state.value.n == 0
        state.clear()
        state.clear()
        state.create(Count(n=2))
        with refused("step_execution_failed", "over-privileged"):
            agent_access()

        first, record = await storage.commit([CreateArtifact("one"), AppendRecord(1, kind="k")])
        with refused("revision_conflict", "revision 1"):
            await storage.commit([RemoveRecord(record.id), ReplaceArtifact("two", revision=7)])
        assert await storage.get_record(record.id) == record
        await storage.commit(
            [RemoveArtifact(revision=first.revision), *map(AppendRecord, range(60))]
        )
        assert (await storage.get_artifact(), await storage.get_record("x")) == (None, None)
        assert (await storage.commit([CreateArtifact("three")]))[0].revision == 3
        page = await storage.list_records()
        rest = await storage.list_records(cursor=page.next_cursor)
        assert [len(each.data) for each in (page, rest, await storage.list_records(kind="k"))] == [
            50,
            11,
            1,
        ]
        kept.append(access)
        return "done"

    run = await launch(runtime, coded(code), intent="")
    assert (run.error, run.output["state"], kept[0].project) == (None, {"n": 2}, None)
    with refused("step_execution_failed", "has ended"):
        await kept[0].storage.commit([])
    with refused("step_execution_failed", "missing"):
        agent_access()


def waiting_code(log):
    async def code(intent, access):
        log.append("began")
        access.state.update(Count(n=access.state.value.n + 1))
        await access.interaction.ask([Question(id="a", question="A?")])
        log.append((await access.interaction.confirm("Sure?")).confirmed)
        return "done"

    async def recover(saved, access):
        log.append(
            (saved.id, saved.kind, saved.request.text, saved.answer.confirmed, access.state.value.n)
        )
        return "done"

    return code, recover


async def answer(runtime, run, value):
    await runtime.settle(run)
    [wait] = await pending(runtime, run)
    return await runtime.waits.answer(wait.id, value)


async def test_a_live_answer_resumes_the_call_and_a_parked_one_recovers(runtime):
    code, recover = waiting_code(log := [])
    run = await launch(runtime, coded(code, recover=recover), intent="")
    assert run.status == "waiting"
    await answer(runtime, run, {"answers": {"a": "x"}})
    await answer(runtime, run, {"confirmed": True})
    await runtime.result(run)
    run = await runtime.settle(await runtime.start("b", {"intent": ""}))
    configure(runtime, park_after=0.01)
    await answer(runtime, run, {"answers": {"a": "x"}})
    await eventually(lambda: run.id not in runtime.engine.worker.executors)
    wait = await answer(runtime, run, {"confirmed": False})
    await runtime.result(run)
    assert log == ["began", True, "began", (wait.id, "confirmation", "Sure?", False, 1)]


@pytest.mark.parametrize("effect", ["once", "idempotent"])
async def test_without_recover_a_restart_keeps_the_wait_and_its_answer(workspace, database, effect):
    blueprint = coded(waiting_code(log := [])[0], effect=effect)
    async with TestRuntime(workspace, env=database) as runtime:
        run = await launch(runtime, blueprint, intent="")
        await answer(runtime, run, {"answers": {"a": "x"}})
        await runtime.settle(run)
    async with TestRuntime(workspace, env=database) as runtime:
        await deploy(runtime, blueprint)
        assert (await answer(runtime, run, {"confirmed": True})).title == "Sure?"
        if effect == "once":
            await runtime.settle(run)
            assert log == ["began"]
            assert "begin again" in (await answer(runtime, run, {"confirmed": True})).title
        assert (await runtime.result(run))["state"] == {"n": 1}
    assert log == ["began", "began", True]


async def test_cancelling_a_run_sets_the_signal(runtime):
    seen = []

    async def code(intent, access):
        try:
            await access.interaction.confirm("Sure?")
        finally:
            seen.append(access.signal.cancelled)

    run = await launch(runtime, coded(code), intent="")
    await runtime.runs.cancel(run.id)
    assert ((await runtime.settle(run)).status, seen) == ("cancelled", [True])


async def test_an_agent_s_tools_share_the_state_and_cannot_commit(runtime, model):
    class Marked(BaseModel):
        mark: int

        @computed_field
        def outcome(self) -> str:
            return "done" if self.mark > 1 else "poor"

    @tool
    async def add(
        n: int, access: ToolAccess[Count]
    ) -> Annotated[int, AfterValidator(lambda v: v * 2)]:
        assert not hasattr(access, "interaction") and not hasattr(access.storage, "commit")
        assert files_prefix().endswith("/")
        before = agent_access().state.value.n
        await asyncio.sleep(0)
        access.state.update(Count(n=before + n))
        return "2" if n < 9 else "many"

    model.script(
        [call("add", n=1), call("add", n=2), call("add", n=9), call("add")], "{}", '{"mark": 2}'
    )
    step = AgentStep("a", instructions="Add.", tools=[add], output=Marked, routes=DONE)
    run = await launch(runtime, plan(step), intent="Go")
    assert (run.error, run.output["state"]) == (None, {"n": 3})
    assert ([*add.spec.parameters["properties"]], add.output_schema) == (["n"], {"type": "integer"})
    results = model.prompts[1].messages[2:]
    assert [(m.is_error, m.content[:3]) for m in results][1:] == [
        (False, "4"),
        (True, "The"),
        (True, "The"),
    ]


async def test_a_project_cannot_be_left(tmp_path):
    root = write(tmp_path, {"root/a.txt": "a", "outside.txt": "private"}) / "root"
    (root / "link").symlink_to(tmp_path)
    project = ProjectFolder(root)
    for path in ("../outside.txt", "link/outside.txt", str(tmp_path / "outside.txt"), "a\0/b"):
        for attempt in (project.read, project.remove, lambda path: project.write(path, "x")):
            with refused("project_invalid"):
                await attempt(path)
    with refused("project_invalid", "1 MiB"):
        await project.write("a.txt", "x" * (2**20 + 1))
    await project.write("b/c.txt", "é\r\n")
    assert (await project.read("b/c.txt"), await project.remove("a.txt")) == ("é\r\n", True)
    assert [file.path for file in await project.snapshot()] == ["b/c.txt", "link"]
    done = await project.run([sys.executable, "-c", "import os; print(os.listdir('b')); exit(3)"])
    assert (done.exit_code, done.output, done.timed_out) == (3, "['c.txt']\n", False)
    with pytest.raises(OutlastError, match="300 seconds"):
        await project.run(["true"], timeout=301)


async def test_code_that_exits_fails_its_run_alone(runtime):
    async def leave(intent, access):
        sys.exit(3)

    await deploy(runtime, coded(leave))
    with refused("run_failed", "sys.exit(3)"):
        await runtime.result(await runtime.start("b", {"intent": "x"}))


async def test_a_wait_ends_at_its_deadline_or_when_the_code_moves_on(runtime):
    async def hurry(intent, access):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.05):
                await access.interaction.confirm("Quick?")
        late = await access.interaction.confirm("Slow?", timeout="1h")
        return "done" if late.timed_out else "answered"

    async def asked():
        return [wait.title for wait in (await runtime.waits.list(status="pending")).data]

    await deploy(runtime, coded(hurry))
    run = await runtime.start("b", {"intent": "x"})
    async with asyncio.timeout(30):
        while await asked() != ["Slow?"]:
            await asyncio.sleep(0.01)
    assert (await runtime.result(run))["outcome"] == "done"


def test_a_state_that_would_read_back_as_another_is_refused():
    class Cents(BaseModel):
        n: Annotated[int, AfterValidator(lambda n: n * 100)]

    with refused("state_invalid", "read back"):
        State(Cents, None, lambda: None).create(Cents(n=1))


@pytest.mark.process
async def test_an_agent_step_works_on_the_blueprint_s_project(workspace, model):
    class Out(BaseModel):
        outcome: str

    files = {"outlast.toml": "", "p/AGENTS.md": "Be brief.", "p/key.pem": "private"}
    step = AgentStep("a", instructions="", output=Out, routes=DONE, tools=[project_tools()])
    model.script(
        call("write_project_file", path="src/new.py", content="print('x' * 30_000 + 'end')"),
        call("run_command", command=[sys.executable, "src/new.py"]),
        call("search_result", text="xend"),
        call("read_project_file", path="key.pem"),
        '{"outcome": "done"}',
    )
    async with TestRuntime(write(workspace, files), model=model) as runtime:
        runtime.workspace.toml.blueprints["b"] = BlueprintEntry(project="p")
        assert (await launch(runtime, plan(step), intent="Go")).status == "completed"
    _, ran, found, key = (m.content for m in model.prompts[-1].messages if m.role == "tool")
    assert (workspace / "p/src/new.py").exists()
    assert (len(ran) < 9_000, found[-4:], "cannot do it" in key) == (True, "xend", True)
    assert "Be brief." in model.prompts[0].system
