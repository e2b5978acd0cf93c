"""The parts of the host protocol that need no process."""

import json
import subprocess

import jsonschema
from chainlesschain_agent_sdk.generated_app_protocol import CC_AGENT_STREAM_EVENT_TYPES
from hypothesis import given
from hypothesis import strategies as st

from outlast import Agent
from outlast.core.host_protocol.inventory import MODELS
from outlast.host import (
    AgentEvent,
    LineDecoder,
    event_schema,
    is_agent_event,
    is_known_agent_event,
    parse_event,
    validate_event,
)
from outlast.projects.checkpoints import Checkpoints
from tests.kit import deploy, refused, write

LIMIT = 120


@given(st.lists(st.text(max_size=60) | st.none()), st.sampled_from(["\n", "\r\n"]), st.data())
def test_the_decoder_takes_any_split(values, end, data):
    lines = [(json.dumps(v, ensure_ascii=False) if v else "{oops").encode() for v in values]
    whole = end.encode().join([*lines, b"0"])
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)))))
    decoder, found = LineDecoder(LIMIT), []
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        found += decoder.feed(whole[start:stop])
    expected = [
        "line_too_long" if len(line + end.encode()) > LIMIT + 1 else value or "request_invalid"
        for value, line in zip(values, lines, strict=True)
    ]
    assert [getattr(each, "code", each) for each in found + decoder.close()] == [*expected, 0]


def test_the_inventory_is_the_canonical_one_and_the_future_arrives_whole():
    types = list(CC_AGENT_STREAM_EVENT_TYPES)
    assert sorted(MODELS) == sorted(types[:37])
    future, broken = {"type": "dream", "of": None}, {"type": "tool_use", "tool": 1}
    assert (is_agent_event(future), is_known_agent_event(future), is_agent_event([])) == (
        True,
        False,
        False,
    )
    schema = jsonschema.Draft202012Validator(event_schema())
    assert schema.is_valid({"type": "tool_use", "tool": "a"})
    for value in (future, broken):
        assert (type(event := parse_event(value)), event.to_json()) == (AgentEvent, value)
        assert not schema.is_valid(value)
        with refused("value_invalid"):
            validate_event(value)


def test_a_restore_leaves_git_and_ignored_files_alone_and_can_be_undone(tmp_path):
    root = write(
        tmp_path / "p", {".gitignore": "*.key\n", "a.key": "1", "run.sh": "old", "d/x": "x"}
    )
    (root / "run.sh").chmod(0o755)
    (root / "link").symlink_to("/nowhere")

    def files(folder):
        return {
            f.relative_to(root).as_posix(): f.read_bytes() for f in folder.rglob("*") if f.is_file()
        }

    saved = Checkpoints(tmp_path / "data", root)
    assert saved.create("outside a repository").files == 4
    for command in ("init", "add run.sh"):
        subprocess.run(["git", *command.split()], cwd=root, check=True, capture_output=True)
    git, first = files(root / ".git"), saved.create("first")
    for name in ("link", "d/x", "run.sh"):
        (root / name).unlink()
    (root / "d").rmdir()
    write(root, {".gitignore": "", "a.key": "2", "run.sh": "new", "d": "now a file"})
    changed = files(root)

    planned = saved.restore(first.id, dry_run=True)
    assert (files(root), planned.safety) == (changed, None)
    done = saved.restore(first.id)
    assert (done.changes, done.changes.removed) == (planned.changes, ["d"])
    assert [(root / name).read_text() for name in ("a.key", "run.sh", "d/x")] == ["2", "old", "x"]
    assert ((root / "run.sh").stat().st_mode & 0o777, (root / "link").is_symlink()) == (0o755, True)
    saved.restore(done.safety.id)
    assert (files(root), files(root / ".git")) == (changed, git)
    with refused("checkpoint_not_found"):
        saved.restore("../x")


async def test_an_export_keeps_messages_and_facts(runtime):
    async def handler(message, ctx):
        return str((await ctx.commit(message.text)).position)

    await deploy(runtime, Agent(name="a", on_message=handler))
    await runtime.result(await runtime.send("a", "one", session="s"))
    content = await runtime.sessions.export("a", "s")
    with refused("session_exists"):
        await runtime.sessions.import_(content)
    for damaged in (b"", b"{}\n", content.replace(b"\n", b"\n?", 1)):
        with refused("request_invalid", "no exported session"):
            await runtime.sessions.import_(damaged, to="t")
    await runtime.sessions.import_(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\r\n"), to="t")
    assert await runtime.result(await runtime.send("a", "two", session="t")) == "2"
    assert [m.text for m in (await runtime.sessions.get("a", "t")).messages] == [
        "one",
        "1",
        "two",
        "2",
    ]


def test_a_restore_destroys_nothing_that_it_has_not_saved(tmp_path):
    def git(folder, *words):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)

    names = ("pkg/a.py", "pkg/a.pyc", "lib/a", "m", "empty")
    root = write(tmp_path / "p", {".gitignore": "*.pyc\n", **dict.fromkeys(names, "old")})
    git(root, "init")
    saved = Checkpoints(tmp_path / "data", root)
    first = saved.create("first")
    for name in ("pkg/a.py", "m", "empty"):
        (root / name).unlink()
    (root / "empty/inner").mkdir(parents=True)
    write(root, {"lib/a": "precious", "m/x.pyc": "ignored", "v/x": "shared"})
    git(root / "lib", "init")
    git(root, "add", "v/x")
    (root / "v").symlink_to((root / "v").rename(tmp_path / "outside"))

    changes = saved.restore(first.id).changes
    assert dict(changes) == {
        "written": ["empty", "pkg/a.py"],
        "removed": ["v"],
        "skipped": ["lib/a", "m"],
    }
    kept = [(root / name).read_text() for name in ("lib/a", "m/x.pyc", "../outside/x", "empty")]
    assert kept == ["precious", "ignored", "shared", "old"]
