"""Sandboxes under real bubblewrap."""

import asyncio
import shutil
import zipfile

import pytest

from outlast import Agent, File, Runtime
from outlast.agents import sandbox_tools
from outlast.agents.toolsets.sandbox import REBUILT
from outlast.testing import TestRuntime, call
from tests.kit import code, deploy, events, missing, write
from tests.kit.sites import Site

FORKS = """
import os, time
for made in range(99):
    try:
        os.fork() or (time.sleep(30), os._exit(0))
    except OSError:
        break
print(made)
"""


@pytest.fixture(autouse=True)
def bubblewrap(workspace):
    shutil.which("bwrap") or missing("bubblewrap")
    pools = '[sandboxes.default]\nmemory = "200MiB"\nprocesses = 8\n'
    pools += 'quota = "2MiB"\ntimeout = "2h"\n'
    pools += '[sandboxes.bare]\nkind = "unisolated"'
    write(workspace, {"outlast.toml": pools, "private.txt": "private"})


async def opened(runtime, session="s", pool="default", **options):
    return (await runtime.client.sandboxes(pool).create_sandbox("a", session, **options)).unwrap()


@pytest.mark.process
async def test_a_command_is_cut_off_from_the_machine_and_limited(live, workspace):
    box = await opened(live)

    async def run(*command, **options):
        return (await box.exec(command, **options)).unwrap()

    assert (await run("echo", "$HOME; a  b")).stdout == "$HOME; a  b\n"
    assert ((await run("env")).stdout, (await run("env", env={"A": "1"})).stdout) == ("", "A=1\n")
    assert (await run("sh", "-c", "cat /dev/stdin > /dev/stderr", stdin="a")).stderr == "a"
    assert (await run("cat", f"{workspace}/private.txt")).exit_code == 1
    assert (await run("touch", "/usr/x", "/x")).stderr.count("Read-only") == 2
    await run("ln", "-s", f"{workspace}/private.txt", "link")
    assert (
        code(await box.read_file("link"))
        == code(await box.write_file("link", "x"))
        == "sandbox_failed"
    )
    assert code(await box.read_file("../x")) == code(await box.exec("ls -l")) == "request_invalid"
    with Site() as site:
        fetch = f"import urllib.request as r; r.urlopen({site.url!r})"
        assert ("refused" in (await run("python3", "-c", fetch)).stderr, site.seen) == (True, [])
    assert "MemoryError" in (await run("python3", "-c", "bytearray(2**28)")).stderr
    assert int((await run("python3", "-", stdin=FORKS)).stdout) < 8
    flood = await run("head", "-c", "3000000", "/dev/zero")
    assert (flood.truncated, len(flood.stdout), flood.exit_code) == (True, 2**20, 0)
    assert (await run("sleep", "30", timeout=0.1)).timed_out


@pytest.mark.process
async def test_an_image_outlasts_its_sandbox_a_restart_and_its_machine(
    workspace, database, tmp_path
):
    env = {**database, "OUTLAST_STORAGE_URL": f"file://{tmp_path}/objects"}
    async with Runtime(workspace, env=env) as runtime:
        pool = runtime.client.sandboxes("default")
        box, same = await asyncio.gather(opened(runtime), opened(runtime))
        (await box.write_file("a/b.txt", "kept")).unwrap()
        assert (await same.read_file("/workspace/a/b.txt")).data == b"kept"
        image_id = (await pool.create_image(box)).unwrap().id
        assert code(await pool.create_sandbox("a", "s", image=image_id)) == "sandbox_exists"
        (await box.delete()).unwrap()
        assert code(await box.exec(["true"])) == "sandbox_not_found"
    async with Runtime(workspace, env=env) as runtime:
        box = await opened(runtime, image=runtime.client.sandboxes().image(image_id))
        (await box.write_file("later.txt", "lost")).unwrap()
    async with Runtime(
        workspace, env={**env, "OUTLAST_DATA_DIR": str(tmp_path / "far")}
    ) as runtime:
        box, pool = await opened(runtime), runtime.client.sandboxes()
        listing = (await box.exec(["find", "-type", "f"])).unwrap().stdout
        assert (box.was_reset, listing, (await opened(runtime)).was_reset) == (
            True,
            "./a/b.txt\n",
            False,
        )
        image = pool.image(image_id)
        assert (image.cache_key, (await image.delete()).data) == (None, True)
        assert code(await pool.create_sandbox("a", "t", image=image)) == "sandbox_not_found"


@pytest.mark.process
async def test_a_set_up_is_cached_until_its_image_is_deleted(live):
    pool, setup = live.client.sandboxes(), [["sh", "-c", "head -c 9 /dev/urandom > seed"]]

    async def seed(session):
        return (await (await opened(live, session, setup=setup)).read_file("seed")).unwrap()

    assert (first := await seed("1")) == await seed("2")
    [cache] = (await pool.list_images()).unwrap()
    assert (await pool.find_image(cache.cache_key)).data.id == cache.id
    (await pool.image(cache.id).delete()).unwrap()
    assert await seed("3") != first
    assert code(await pool.create_sandbox("a", "4", setup=[["false"]])) == "sandbox_failed"
    assert (await pool.delete_sandbox("a", "4")).data is False


async def test_without_bubblewrap_only_a_pool_that_says_so_runs(live, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert code(await live.client.sandboxes().create_sandbox("a", "s")) == "sandbox_unavailable"
    assert code(await live.client.sandboxes("typo").create_sandbox("a", "s")) == "sandbox_not_found"
    assert (await (await opened(live, pool="bare")).exec(["true"])).data.exit_code == 0


@pytest.fixture
def use(model):
    async def told(runtime, *asked, files=(), setup=(), **options):
        await deploy(runtime, Agent(name="a", tools=sandbox_tools(setup=setup), **options))
        model.script(*asked, "Done")
        await runtime.result(await runtime.send("a", "Go", session="s", files=files))
        return [m.content for m in model.prompts[-1].messages if m.role == "tool"][-len(asked) :]

    return told


def shell(command, **options):
    return call("sandbox_shell", command=command, **options)


@pytest.mark.process
async def test_the_sandbox_and_the_file_tools_have_the_same_files(runtime, use, workspace):
    attached = File(name="data.bin", data=bytes(range(256)))
    told = await use(
        runtime,
        call("sandbox_write", path="more.txt", content="50\n"),
        call("write_file", path="/workspace/a/b.txt", content="one\n"),
        shell("cat more.txt >> numbers.txt; rm more.txt; cat a/b.txt; wc -c /attachments/*/*"),
        call("edit_file", path="numbers.txt", old="50\n", new="7\n", replace_all=True),
        call("sandbox_python", code="print(sum(map(int, open('numbers.txt'))))"),
        shell(f"ln -s {workspace}/private.txt link; echo x > \"$(printf 'a\\tb')\""),
        call("glob", pattern="/*"),
        files=[attached],
        setup=[["sh", "-c", "seq 1 3 > numbers.txt"]],
    )
    assert told[2].startswith("one\n256 /attachments/")
    assert told[2].endswith("[Saved: numbers.txt]\n[Exit code 0]")
    assert (told[4], told[6]) == ("13\n\n[Exit code 0]", "/numbers.txt")
    assert "Not saved" in told[5]
    assert await runtime.sessions.read_file("a", "s", "/numbers.txt") == b"1\n2\n3\n7\n"
    await runtime.sessions.delete("a", "s")
    assert list((runtime.platform.environment.data_dir / "sandboxes").glob("sandbox_*")) == []


@pytest.mark.process
async def test_files_and_their_modes_outlast_the_machine(runtime, use):
    await use(runtime, shell("mkdir -p x/y; echo 'echo ran' > x/y/run; chmod +x x/y/run"))
    shutil.rmtree(runtime.platform.environment.data_dir / "sandboxes")
    [told] = await use(runtime, shell("x/y/run"))
    assert told == f"{REBUILT}\nran\n\n[Exit code 0]"
    await use(runtime, shell("rm -r x/y; echo now a file > x/y"))
    assert [file.key for file in await runtime.sessions.files("a", "s")] == ["/x/y"]


@pytest.mark.process
async def test_a_file_that_cannot_be_copied_in_is_kept_and_stops_no_command(runtime, use):
    *_, blocked, later = await use(
        runtime,
        shell("mkdir d; echo old > d/f; echo file > a; chmod 555 d"),
        [call("write_file", path=path, content="new") for path in ("d/f", "a/b")],
        shell("chmod 755 d"),
        shell("cat d/f a/b"),
    )
    assert (blocked.split("\n")[0][-14:], later[:6]) == ("sandbox: d/f]".rjust(14), "newnew")


@pytest.mark.process
async def test_a_command_that_goes_over_the_quota_is_stopped_and_costs_no_file(runtime, use):
    grow = "while :; do head -c 100000 /dev/zero >> kept; sleep 0.01; done"
    told = await use(runtime, shell("echo 1 > kept"), shell(grow), shell("cat kept"))
    assert ("quota of 2.0MiB" in told[1], told[2]) == (True, "1\n\n[Exit code 0]")


@pytest.mark.process
async def test_output_is_streamed_and_its_last_lines_are_kept(runtime, use):
    flood, found, binary, late = await use(
        runtime,
        shell("seq 400000; seq 9000 >&2"),
        call("grep", text="399999"),
        shell("head -c 99 /dev/zero; echo; echo end"),
        shell("true", timeout=7_201),
    )
    assert ("\n400000\n" in flood, "\n9000\n" in flood, len(flood) < 18_000) == (True,) * 3
    assert (found.endswith(": 399999"), "\0" in binary, "end" in binary) == (True, False, True)
    assert "7200 seconds at most" in late
    streamed = await events(runtime, (await runtime.runs.list()).data[0], "command_output")
    assert streamed[0].delta.startswith("1\n2\n")

    box, lines = await opened(runtime, "code"), asyncio.Queue()
    waiting = ["sh", "-c", "echo ready; until [ -e go ]; do sleep 0.01; done"]
    running = asyncio.ensure_future(box.exec(waiting, timeout="2h", on_output=lines.put_nowait))
    assert await lines.get() == "ready\n"
    (await box.write_file("go", "")).unwrap()
    assert (await running).unwrap().exit_code == 0


@pytest.mark.process
async def test_a_skill_s_script_can_be_run(runtime, use, tmp_path):
    files = {"SKILL.md": "---\ndescription: Counts\n---\nRun it.", "scripts/n.py": "print(6 * 7)"}
    told = await use(
        runtime,
        call("load_skill", name="count"),
        shell("python3 /skills/count/scripts/n.py"),
        skills=[write(tmp_path / "count", files)],
    )
    assert ("also in /skills/count" in told[0], told[1][:3]) == (True, "42\n")


@pytest.mark.process
async def test_packages_are_installed_once_and_only_read(workspace, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "tea-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tea.py", "print('brewed')")
        wheel.writestr("tea-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tea\nVersion: 1")
        wheel.writestr("tea-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tea-1.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    pools = '[sandboxes.default]\npackages = ["tea"]\n[sandboxes.typo]\npackages = ["tee"]'
    async with TestRuntime(write(workspace, {"outlast.toml": pools})) as runtime:
        await opened(runtime)
        (tmp_path / "tea-1-py3-none-any.whl").unlink()
        script = "import tea; open(tea.__file__, 'w')"
        done = (await (await opened(runtime, "t")).exec(["python3", "-c", script])).unwrap()
        assert (done.stdout, "Read-only" in done.stderr) == ("brewed\n", True)
        failed = await runtime.client.sandboxes("typo").create_sandbox("a", "s")
        assert "No matching distribution found for tee" in failed.error.message
