"""`outlast.host` against the real command."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest

from outlast import OutlastError, Runtime
from outlast.host import (
    AgentSession,
    ApprovalDecision,
    AppServerClient,
    AppServerError,
    attach,
    list_checkpoints,
    list_sessions,
    restore_checkpoint,
)
from tests.host.conftest import orders
from tests.kit import ROOT, refused, write
from tests.kit.clients import AguiWindow
from tests.kit.servers import outlast, serving

PAY = ["pay", {"amount": 1}]
EDIT = ["edit_project_file", {"path": "a.txt", "old": "one\ntwo", "new": "1\n2"}]
RUN = ["run_command", {"command": [sys.executable, "-c", "print(6 * 7)"]}]


async def ask(session, *calls):
    await session.send(orders(*calls))
    return (await asyncio.wait_for(session.next_result(), 60)).result


async def next_of(session, type):
    async with asyncio.timeout(60):
        return await anext(event async for event in session if event.type == type)


@pytest.mark.process
async def test_after_a_kill_the_approval_is_asked_again_and_only_in_its_folder(place, database):
    place["env"] |= database
    async with AgentSession(**place) as session:
        await session.send(orders(PAY, ["pay", {"amount": 2}]))
        one, other = [await next_of(session, "approval_request") for _ in range(2)]
        os.kill(session.pid, signal.SIGKILL)
        with refused("host_exited", "-9", "loading"):
            await session.next_result()
    async with Runtime(place["workspace"], env=place["env"]) as server:
        await server.waits.approve(one.id)
        await server.engine.worker.sweep()
        async with AgentSession(**place) as unrelated:
            assert await ask(unrelated) == "You said []"
        assert (await server.runs.get(one.trace_id)).status == "queued"
        async with AgentSession(**place, resume=session.session_id) as again:
            assert (await next_of(again, "approval_request")).binding == other.binding
            await server.waits.approve(other.id)
            assert (await next_of(again, "approval_resolved")).via == "elsewhere"
            assert (await again.next_result()).result == "Done: paid 1 | paid 2"


@pytest.mark.process
async def test_modes_grants_and_checkpoints(place, project):
    asked = []

    def approve(request):
        asked.append(request.tool)
        return 1 / 0 if request.tool == "pay" else ApprovalDecision(kind="acceptForTurn")

    async with AgentSession(**place, permission_mode="acceptEdits", on_approval=approve) as session:
        new = ["write_project_file", {"path": "new/b.txt", "content": "b"}]
        assert await ask(session, EDIT, new) == "Done: Edited a.txt. | Wrote new/b.txt."
        assert (project / "a.txt").read_bytes() == b"1\r\n2\r\n"
        saved = await next_of(session, "checkpoint")
        assert "a.txt:2: 2" in await ask(
            session, ["search_project", {"text": "2", "glob": "**/*.txt"}]
        )
        for path in ("../x", ".git/hooks/pre-commit", ".env"):
            assert "failed" in await ask(
                session, ["write_project_file", {"path": path, "content": ""}]
            )
        assert "42" in await ask(session, RUN)
        assert "could not ask" in await ask(session, PAY)
        assert asked == ["run_command", "pay"]
    where = {"cwd": project, "workspace": place["workspace"]}
    assert (await list_checkpoints(**where))[-1].id == saved.id
    done = await restore_checkpoint(saved.id, **where)
    assert (done.changes.written, done.changes.removed) == (["a.txt"], ["new/b.txt"])
    assert [(f.name, f.read_bytes()) for f in project.iterdir()] == [("a.txt", b"one\r\ntwo\r\n")]


def lines(place, *options, input=""):
    done = outlast(
        "agent",
        "--workspace",
        str(place["workspace"]),
        *options,
        cwd=place["cwd"],
        env=place["env"],
        input=input,
    )
    return done, [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.process
@pytest.mark.parametrize(
    ("mode", "ran"),
    [("default", []), ("plan", []), ("auto", [EDIT]), ("bypassPermissions", [EDIT, RUN])],
)
def test_without_a_person_only_what_the_mode_allows_runs(place, mode, ran):
    read = ["read_project_file", {"path": "a.txt"}]
    message = json.dumps({"type": "user", "text": orders(read, EDIT, RUN, PAY)})
    _, events = lines(place, "--permission-mode", mode, input=f"not json\n{message}")
    worked = {e["tool"] for e in events if e["type"] == "tool_result" and not e["is_error"]}
    assert worked == {name for name, _ in [read, *ran]}
    endings = [e["subtype"] for e in events if e["type"] in ("system", "result")]
    assert endings == ["init", "error", "success", "end"]


@pytest.mark.process
def test_plan_mode_allows_a_plan_and_subagents_which_then_only_read(place):
    asked = ["write_todos", {"todos": [{"content": "Look"}]}], ["clerk", {"task": orders(PAY)}]
    message = json.dumps({"type": "user", "text": orders(*asked)})
    _, events = lines(place, "--permission-mode", "plan", input=message)
    told = {e["tool"]: e["result"] for e in events if e["type"] == "tool_result"}
    assert (told["write_todos"], "only read" in told["clerk"]) == ("0 of 1 are completed.", True)


@pytest.mark.process
def test_what_cannot_be_served_is_an_error(place):
    for options, words in {
        ("--resume", "nope"): "no session 'nope'",
        ("--model", "gpt-9"): "no model of this workspace",
        ("--state-dir", "a", "--state-path", "b"): "not both",
    }.items():
        done, events = lines(place, *options)
        assert (done.returncode, events, words in done.stderr) == (1, [], True)


@pytest.mark.process
async def test_an_accept_needs_its_binding_and_a_closed_stdin_denies(place):
    async with AgentSession(**place, on_question=lambda _: asyncio.Future()) as session:
        for binding, via in ((None, "binding-missing"), ("sha256:0", "binding-mismatch")):
            await session.send(orders(PAY))
            id = (await next_of(session, "approval_request")).id
            session._bindings[id] = binding
            await session.respond_approval(id, True)
            resolved = await next_of(session, "approval_resolved")
            assert (resolved.approved, resolved.via) == (False, via)
        await session.send(orders(["ask_user", {"question": "Colour?"}]))
        question = await next_of(session, "question_request")
        session._bindings[question.id] = {**question.binding, "sequence": 9}
        await session.answer_question(question.id, "red")
        assert (await next_of(session, "question_response_rejected")).reason == "binding_mismatch"
        await session.send(orders(PAY))
    rest = [event async for event in session]
    assert [e.via for e in rest if e.type == "question_resolved"] == ["stdin-closed"]
    assert [e.is_error for e in rest if e.type == "tool_result"] == [True, True]
    assert rest[-1].subtype == "end"


@pytest.mark.process
async def test_a_mirror_alone_can_be_resumed_though_its_last_line_is_torn(
    place, provider, tmp_path
):
    def say(text, *options):
        kept = ("--store", "jsonl", "--state-dir", str(tmp_path / "state"))
        return lines(place, *kept, *options, input=json.dumps({"type": "user", "text": text}))[1]

    say("first", "--session", "a/b")
    [mirror] = (tmp_path / "state/sessions/coder").iterdir()
    whole = mirror.read_bytes()
    mirror.write_bytes(whole + b'{"message": {"ro')
    for file in (tmp_path / "state").glob("outlast.db*"):
        file.unlink()
    assert say("second", "--resume", "a/b")[0]["resumed_messages"] == 2
    assert provider.texts() == ["first", "You said first", "second"]
    assert (mirror.read_bytes().startswith(whole), len(mirror.read_bytes().splitlines())) == (
        True,
        5,
    )
    [listed] = await list_sessions(workspace=place["workspace"], state_directory=tmp_path / "state")
    assert (listed.id, listed.title) == ("a/b", "first")

    mirror.write_bytes(mirror.read_bytes() + b"{damaged\n")
    assert say("third", "--resume", "a/b")[-2]["result"] == "You said third"

    here = {"cwd": place["workspace"], "env": place["env"]}
    assert outlast("sessions", "import", str(mirror), "--workspace", ".", **here).returncode == 0
    exported = outlast("sessions", "export", "coder", "a/b", "--workspace", ".", **here)
    assert exported.stdout.splitlines()[1:] == mirror.read_text().splitlines()[1:]
    (cut := tmp_path / "cut.jsonl").write_text("".join(exported.stdout.splitlines(True)[:-1]))
    refused = outlast("sessions", "import", str(cut), "--workspace", ".", **here)
    assert "cut short, with 5 of its 6 entries" in refused.stderr


async def test_attaching_replays_answers_and_stops_nothing(place):
    async with Runtime(place["workspace"], env=place["env"]) as runtime, serving(runtime) as url:
        run = await runtime.send("coder", orders(PAY), session="s")
        await runtime.runs.settle(run.id)
        async with attach("s", url=url) as first:
            assert (await next_of(first, "tool_use")).args == {"amount": 1}
            await next_of(first, "approval_request")
        assert (await runtime.runs.get(run.id)).status == "waiting"
        async with attach(
            "s", url=url, on_approval=lambda _: True, on_question=lambda _: "blue"
        ) as second:
            assert (await second.next_result()).result == "Done: paid 1"
            assert await ask(second, ["ask_user", {"question": "Colour?"}]) == "Done: blue"
            assert "no tool" in await ask(second, EDIT)
        async with attach("s", url=url, after=run.id) as third:
            assert (await third.next_result()).result == "Done: blue"
        with refused("session_not_found"):
            await attach("nope", url=url).__aenter__()


@pytest.mark.process
def test_reading_sessions_without_a_server_runs_none_of_the_author_s_code(workspace):
    write(workspace, {"workflows/a.py": "raise SystemExit('loaded')"})
    assert outlast("sessions", "list", "--workspace", ".", cwd=workspace).returncode == 0
    mistyped = outlast("sessions", "list", "--state-path", "typo.db", cwd=workspace)
    assert ("no database" in mistyped.stderr, (workspace / "typo.db").exists()) == (True, False)


async def test_a_line_that_cannot_be_read_fails_the_calls_in_flight(tmp_path):
    server = write(tmp_path, {"server": "#!/bin/sh\nread line\necho '{oops'\nread line\n"})
    (server / "server").chmod(0o755)
    with pytest.raises(OutlastError, match="JSON"):
        async with asyncio.timeout(30), AppServerClient(cli_path=server / "server") as client:
            await client.thread_list()


def interleavings(wire):
    """Three calls that end in the order of their names, and two that wait for a person."""
    for number, order in enumerate(("abc", "cba", "bca")):
        names = {name: f"{wire}{number}{name}" for name in "abc"}
        waits_for = {"a": "", "b": names["a"], "c": names["b"]}
        calls = [["relay", {"name": names[name], "after": waits_for[name]}] for name in order]
        calls.insert(number, PAY)
        yield [*calls, ["pay", {"amount": 2}]], [*names.values()]


def require_causal(trace, names, text):
    """`trace` has (what, the call's id, detail), in the order in which a client learnt of them."""
    by_call = {}
    for what, id, _ in trace:
        by_call.setdefault(id, []).append(what)
    assert sorted(by_call.values()) == [["call", "ask", "result"]] * 2 + [["call", "result"]] * 3
    assert {detail for what, _, detail in trace if what == "result"} >= {*names, "paid 1"}
    results = ["A person rejected this call, so it did not run.", *sorted([*names, "paid 1"])]
    assert text == f"Done: {' | '.join(results)}"


@pytest.mark.process
async def test_parallel_calls_have_one_causal_order_in_the_sdk(place):
    async with AgentSession(**place, on_approval=lambda request: request.args == PAY[1]) as session:
        trace = []
        session.on("tool_use", lambda e: trace.append(("call", e.id, None)))
        session.on("approval_request", lambda e: trace.append(("ask", e.tool_use_id, None)))
        session.on("tool_result", lambda e: trace.append(("result", e.id, e.result)))
        for calls, names in interleavings("sdk"):
            require_causal(trace, names, await ask(session, *calls))
            trace.clear()


@pytest.mark.process
async def test_parallel_calls_have_one_causal_order_in_the_app_server(place):
    trace, results = [], asyncio.Queue()

    def hear(method, params):
        if method == "turn/completed":
            results.put_nowait(params["result"])
        elif method == "approval/requested":
            trace.append(("ask", params["request"]["binding"]["itemId"], None))
        elif what := {"tool/requested": "call", "tool/result": "result"}.get(method):
            trace.append((what, params["itemId"], params.get("result")))

    def approve(request):
        return request["operation"]["args"] == PAY[1]

    async with AppServerClient(
        **place, on_approval=approve, on_notification=hear, max_pending=1
    ) as client:
        started, refusal = await asyncio.gather(
            client.thread_start("t"), client.thread_list(), return_exceptions=True
        )
        assert (started["thread"]["id"], type(refusal)) == ("t", AppServerError)
        for calls, names in interleavings("rpc"):
            await client.turn_start("t", orders(*calls))
            require_causal(trace, names, await asyncio.wait_for(results.get(), 60))
            trace.clear()


@pytest.mark.process
async def test_parallel_calls_have_one_causal_order_in_agui(place):
    def converse(url):
        window = AguiWindow(url, "coder", "s")
        for calls, names in interleavings("agui"):
            window.send({"role": "user", "content": orders(*calls)})
            events, asked = window.events, window.outcome["interrupts"]
            amounts = {
                e["toolCallId"]: json.loads(e["delta"]) for e in window.seen("TOOL_CALL_ARGS")
            }
            text = window.resume(
                *({"approved": amounts[each["toolCallId"]] == PAY[1]} for each in asked)
            )
            kinds = {"TOOL_CALL_START": "call", "TOOL_CALL_RESULT": "result"}
            before, after = (
                [
                    (kinds[e["type"]], e["toolCallId"], e.get("content"))
                    for e in part
                    if e["type"] in kinds
                ]
                for part in (events, window.events)
            )
            require_causal(
                [*before, *(("ask", each["toolCallId"], None) for each in asked), *after],
                names,
                text,
            )
        window.close()

    async with Runtime(place["workspace"], env=place["env"]) as runtime, serving(runtime) as url:
        await asyncio.to_thread(converse, url)


@pytest.mark.process
def test_the_terminal_host(place):
    example = ROOT / "examples/terminal_host.py"
    done = subprocess.run(
        [sys.executable, example, place["workspace"]],
        input=f"{orders(PAY)}\ny\n\n",
        cwd=place["cwd"],
        env={**os.environ, **place["env"]},
        capture_output=True,
        text=True,
        timeout=90,
        check=True,
    )
    assert "Done: paid 1" in done.stdout
    assert len(example.read_text().splitlines()) < 60


def test_it_loads_neither_the_engine_nor_the_server():
    code = "import sys, outlast.host; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"outlast.engine", "outlast.server", "outlast.store", "sqlalchemy"} & {*loaded}


@pytest.mark.process
async def test_ignored_files_ask_first_and_commands_get_no_credentials(place, project):
    write(project, {".gitignore": "local.txt\n", "local.txt": "mine", ".npmrc": "mine"})
    place["env"] |= {"AWS_SECRET_ACCESS_KEY": "ours-and-nobody-elses"}
    asked = []

    def approve(request):
        asked.append(request.tool)
        return ApprovalDecision(kind="acceptOnce" if request.tool == "run_command" else "decline")

    async with AgentSession(**place, on_approval=approve) as session:
        for path in ("local.txt", ".npmrc"):
            assert "mine" not in await ask(session, ["read_project_file", {"path": path}])
        assert "mine" not in await ask(session, ["search_project", {"text": "min"}])
        listing = [sys.executable, "-c", "import os; print(*os.environ)"]
        printed = await ask(session, ["run_command", {"command": listing}])
    assert ("PATH" in printed, "AWS_SECRET" in printed) == (True, False), printed
    assert asked == ["read_project_file", "read_project_file", "run_command"]
