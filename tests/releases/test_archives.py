"""What a release holds, and what an archive may not do."""

import io
import zipfile
from importlib.metadata import version

import pytest

from outlast import Runtime
from outlast.releases import store
from outlast.releases.archives import MAX_BYTES, Archive, Manifest
from outlast.releases.old_releases import prune_releases
from outlast.runtime import loading
from outlast.runtime.packing import pack
from tests.kit import refused, write

FILES = {
    "outlast.toml": 'include = ["data", "**/*.[ce][sn]v"]',
    "workflows/main.py": """
        import shared
        import yaml
        from outlast import request_approval, step, workflow

        try:
            import hypothesis
        except ImportError:
            pass

        @step
        def later():
            from lib.rates import RATE

        @workflow
        async def main():
            await request_approval()
    """,
    "agents/a/agent.py": """
        from outlast import Agent

        agent = Agent(name="a", skills=["skills"], version="1")
    """,
    "agents/a/prompts/a.md": "Help.",
    "agents/a/skills/tea/SKILL.md": "---\ndescription: Tea\n---",
    "agents/a/skills/tea/brew.py": "import numpy",
    "shared.py": "",
    "lib/rates.py": "from . import base\nRATE = 1",
    "lib/base.py": "",
    "data/prices.csv": "1",
}
LEFT_OUT = {
    ".env": "BANK_KEY=a-secret-of-ours",
    "production.env": "BANK_KEY=a-secret-of-ours",
    ".private/keys.csv": "a-secret-of-ours",
    "data/.env": "BANK_KEY=a-secret-of-ours",
    "data/own/secret.key": "a-secret-of-ours",
    "agents/a/notes.txt": "",
    "agents/a/skills/tea/.token": "a-secret-of-ours",
    "tests/test_main.py": "",
    "unused.py": "",
}


def packed(workspace):
    return pack(loading.load(workspace), workspace / "data/own")


def zipped(*entries):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries:
            archive.writestr(name, content)
    return data.getvalue()


def test_it_holds_what_is_loaded_or_included_and_no_secret(workspace, tmp_path):
    write(workspace, FILES | LEFT_OUT)
    (workspace / "data/link.txt").symlink_to(workspace / ".env")
    archive = packed(workspace)
    assert sorted(archive.files) == sorted(FILES)
    assert archive.manifest.packages == {"PyYAML": version("pyyaml")}

    again = Archive.read(archive.zipped())
    assert (again.id, again.zipped()) == (archive.id, archive.zipped())
    unpacked = loading.load(again.unpack(tmp_path / "releases"), home=workspace)
    assert (unpacked.release, unpacked.digests) == (archive.id, loading.load(workspace).digests)


def test_its_name_changes_with_any_of_its_files_and_no_other(workspace):
    ids = [
        packed(write(workspace, change)).id
        for change in (FILES, LEFT_OUT, {"shared.py": "X = 1"}, {"lib/base.py": "X = 1"})
    ]
    assert [ids.index(id) for id in ids] == [0, 0, 2, 3]


@pytest.mark.parametrize(
    "path",
    ["../x.py", "/x.py", "a/../../x.py", "a//x", "./x", "..\\x", "C:x", ".env", "a/.ENV", "a.py/x"],
)
def test_an_archive_cannot_write_outside_its_folder_or_bring_variables(path):
    with refused("release_invalid", "cannot hold"):
        Archive.read(zipped(("a.py", ""), (path, "")))


def test_a_link_in_an_archive_becomes_a_plain_file(tmp_path):
    (link := zipfile.ZipInfo("link")).external_attr = 0o120777 << 16
    folder = Archive.read(zipped((link, str(tmp_path)))).unpack(tmp_path / "releases")
    assert (folder / "link").is_file() and not (folder / "link").is_symlink()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"not an archive", "no ZIP archive"),
        (zipped(("a", bytes(MAX_BYTES + 1))), "16 MiB"),
        (zipped(*((str(n), "") for n in range(10_001))), "10,000 files"),
        (zipped((".release.json", '{"packages": 1}')), "packages"),
    ],
    ids=["malformed", "large", "many", "manifest"],
)
def test_a_bad_archive_is_refused(data, words):
    with refused("release_invalid", words):
        Archive.read(data)


@pytest.mark.parametrize("pattern", ["../*", "/etc/*", ""])
def test_include_stays_inside_the_workspace(workspace, pattern):
    with refused("workspace_invalid", "inside the workspace"):
        loading.load(write(workspace, {"outlast.toml": f"include = ['{pattern}']"}))


async def test_a_workspace_that_is_too_large_is_served_with_no_release(workspace, caplog):
    write(workspace, FILES | {".env": ""})
    (workspace / "data/large").write_bytes(bytes(MAX_BYTES))
    async with Runtime(workspace) as runtime:
        assert (await runtime.runs.settle((await runtime.start("main")).id)).release is None
    assert "No release is stored" in caplog.text


@pytest.mark.contract
@pytest.mark.database_dispatcher
async def test_releases_are_stored_once_compared_and_pruned(workspace, database):
    async with Runtime(write(workspace, FILES | {".env": ""}), env=database) as runtime:
        run = await runtime.runs.settle((await runtime.start("main")).id)
        await runtime.reload()
        [first] = await runtime.releases.list()
        assert (first.id, first.unfinished_runs, first.workers) == (run.release, 1, 1)

        write(workspace, {"shared.py": "X = 1\n", "data/more.csv": ""})
        await runtime.reload()
        second = (await runtime.releases.list())[0]
        assert second.changed_files == {"data/more.csv": "added", "shared.py": "changed"}
        assert (await runtime.releases.diff(second.id[:6]))["shared.py"].endswith("+X = 1")

        others = [Archive({"n": bytes(n)}, Manifest()) for n in range(store.KEPT + 2)]
        for archive in others:
            await runtime.platform.store.write(store.add, archive, "a test")
        folder = others[0].unpack(runtime.platform.environment.data_dir / "releases")
        foreign = write(folder.parent, {"0123456789abcdef/ours.txt": ""}) / "0123456789abcdef"
        await runtime.releases.retire(others[1].id)
        await prune_releases(runtime.platform)
        kept = {release.id for release in await runtime.releases.list()}
        assert kept == {first.id, second.id, *(archive.id for archive in others[1:])}
        assert (folder.exists(), foreign.exists()) == (False, True)
