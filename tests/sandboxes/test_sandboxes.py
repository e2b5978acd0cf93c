"""Sandboxes under real bubblewrap."""

import asyncio
import shutil

import pytest

from outlast import Runtime
from outlast.testing import TestRuntime, call
from tests.kit import code, copy_example, missing, write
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


@pytest.mark.process
async def test_the_example_s_agent_runs_code_and_its_session_takes_the_sandbox_along(
    tmp_path, model
):
    async with TestRuntime(copy_example("analyst", tmp_path), model=model) as runtime:
        model.script(
            call("sandbox_write", path="more.txt", content="50\n"),
            call("sandbox_shell", command="cat more.txt >> numbers.txt"),
            call("sandbox_python", code="print(sum(map(int, open('numbers.txt'))))"),
            "Done",
        )
        await runtime.result(await runtime.send("analyst", "Add up", session="s"))
        assert model.prompts[-1].messages[-1].content == "5100\n\n[Exit code 0]"
        await runtime.sessions.delete("analyst", "s")
        assert list((runtime.platform.environment.data_dir / "sandboxes").glob("sandbox_*")) == []
