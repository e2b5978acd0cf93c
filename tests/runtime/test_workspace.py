import sys

import pytest

from outlast import OutlastError, Runtime
from outlast.testing import TestRuntime
from tests.kit import refused, write

AGENT = 'from outlast import Agent\n\nagent = Agent(name="{}")\n'
WORKFLOW = "from outlast import workflow\n\n@workflow\nasync def {}() -> int:\n    return {}\n"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"agents/a/agent.py": AGENT.format("b")}, ["agents/a/agent.py:3", "named 'b'"]),
        ({"agents/a/agent.py": "x = 1"}, ["agents/a/agent.py:1", "agent = Agent"]),
        ({"agents/a/main.py": ""}, ["agents/a/agent.py", "no such file"]),
        ({"workflows/a.py": WORKFLOW.format("b", 1)}, ["workflows/a.py:3", "it has 'b'"]),
        ({"workflows/a.py": "x = 1"}, ["workflows/a.py:1", "helper"]),
        ({"workflows/a.py": "#\nimport nothing"}, ["workflows/a.py:2", "ModuleNotFoundError"]),
        ({"workflows/a.py": "import lib", "lib.py": "#\n\n1 / 0"}, ["lib.py:3", "ZeroDivision"]),
        ({"workflows/a.py": "x = 1\ndef ("}, ["workflows/a.py:2", "SyntaxError"]),
        ({"workflows/a.py": "raise SystemExit(3)"}, ["workflows/a.py:1", "SystemExit"]),
        (
            {
                "workflows/a.py": WORKFLOW.format("a", 1),
                "workflows/b.py": WORKFLOW.format("b", 1) + WORKFLOW.format("a", 2),
            },
            ["workflows/b.py:8", "taken by workflows/a.py:3"],
        ),
        (
            {"workflows/a.py": WORKFLOW.format("a", 1).replace("()", "(x: type(...))")},
            ["workflows/a.py:3", "no JSON form"],
        ),
        (
            {"workflows/a.py": "1 / 0", "agents/a/agent.py": "1 / 0"},
            ["workflows/a.py:1", "agent.py:1"],
        ),
        ({"outlast.toml": "workflow = []"}, ["outlast.toml", "workflow: unknown key", "workflows"]),
        ({"outlast.toml": "[auth]\ntenant_clam = 'org'"}, ["did you mean tenant_claim?"]),
        (
            {"outlast.toml": "[[agents]]\nname = 'a'\nhidden = true"},
            ["agents.0.hidden: unknown key"],
        ),
        ({"outlast.toml": "\n[models"}, ["outlast.toml", "end of document"]),
        ({"outlast.toml": "agents = [{name = 'a', dir = '../a'}]"}, ["no such file"]),
        (
            {"outlast.toml": "workflows = [{name = 'a', module = 'nowhere'}]"},
            ["outlast.toml", "nowhere"],
        ),
    ],
)
async def test_a_bad_workspace_is_reported_with_file_and_line(workspace, files, words):
    with refused("workspace_invalid", *words):
        await Runtime(write(workspace, files)).__aenter__()
    assert not (workspace / ".outlast").exists()


async def test_a_folder_that_is_no_workspace_is_refused(tmp_path):
    with refused("workspace_invalid", "outlast init"):
        await Runtime(tmp_path).__aenter__()


async def test_modules_import_each_other_although_a_package_named_agents_is_installed(
    workspace, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(write(tmp_path / "installed", {"agents/__init__.py": ""}))
    monkeypatch.delitem(sys.modules, "agents", raising=False)
    __import__("agents")
    files = {
        "agents/my-agent/agent.py": "from .tools import N\n" + AGENT.format("my-agent"),
        "agents/my-agent/tools.py": "from agents._shared.numbers import N",
        "agents/_shared/numbers.py": "N = 7",
        "workflows/_helper.py": "from agents._shared.numbers import N",
        "workflows/a.py": "from workflows._helper import N\n" + WORKFLOW.format("a", "N"),
    }
    async with TestRuntime(write(workspace, files)) as runtime:
        assert await runtime.result(await runtime.start("a")) == 7
        assert [agent.name for agent in runtime.manifest().agents] == ["my-agent"]


async def test_explicit_lists_replace_the_scan_and_internal_entries_are_hidden(workspace):
    project = """
        workflows = [
            { name = "public", module = "flows.all", export = "first" },
            { name = "second", module = "flows/all.py", internal = true },
        ]
        agents = [{ name = "shown", dir = "bots/one" }, { name = "hidden", internal = true }]
    """
    files = {
        "outlast.toml": project,
        "flows/all.py": WORKFLOW.format("first", 1) + WORKFLOW.format("second", 2),
        "workflows/unlisted.py": "1 / 0",
        "bots/one/agent.py": AGENT.format("shown"),
        "agents/hidden/agent.py": AGENT.format("hidden"),
    }
    async with TestRuntime(write(workspace, files)) as runtime:
        manifest = runtime.manifest()
        assert [entry.name for entry in (*manifest.workflows, *manifest.agents)] == [
            "public",
            "shown",
        ]
        assert [await runtime.result(await runtime.start(n)) for n in ("public", "second")] == [
            1,
            2,
        ]


async def test_a_broken_reload_leaves_the_last_good_build(workspace):
    lazy = WORKFLOW.format("a", "__import__('lib').N")
    async with TestRuntime(
        write(workspace, {"workflows/a.py": "import lib\n" + lazy, "lib.py": "N = 1"})
    ) as runtime:
        write(workspace, {"lib.py": "N = 2", "workflows/b.py": "def ("})
        with refused("workspace_invalid"):
            await runtime.reload()
        assert await runtime.result(await runtime.start("a")) == 1
        (workspace / "workflows/b.py").unlink()
        await runtime.reload()
        assert await runtime.result(await runtime.start("a")) == 2


async def test_a_reload_whose_migration_fails_changes_nothing(workspace):
    async with TestRuntime(
        write(workspace, {"workflows/a.py": WORKFLOW.format("a", 1)})
    ) as runtime:
        broken = "revision, down_revision = 'a', None\ndef upgrade():\n    1 / 0\n"
        write(workspace, {"workflows/b.py": WORKFLOW.format("b", 2), "migrations/a.py": broken})
        with pytest.raises(OutlastError, match="division by zero"):
            await runtime.reload()
        assert [each.name for each in runtime.manifest().workflows] == ["a"]


async def test_files_saved_on_windows_read_alike_and_the_environment_beats_them(
    workspace, model, monkeypatch
):
    write(workspace, {"agents/a/agent.py": AGENT.format("a"), "agents/a/prompts/a.md": ""})
    for name, text in {
        "agents/a/prompts/a.md": "Grüße\r\nzwei\r\n",
        "outlast.toml": "[models.x]\r\nmodel = 'y'\r\n",
        ".env": "OUTLAST_MODEL=file\r\nexport OUTLAST_LEASE='1m'\r\nOTHER=1\r\n",
    }.items():
        (workspace / name).write_bytes(text.encode("utf-8-sig"))
    monkeypatch.setenv("OUTLAST_MODEL", "environment")
    model.script("Hi")
    async with TestRuntime(workspace, model=model) as runtime:
        await runtime.result(await runtime.send("a", "Hello"))
        assert (runtime.platform.environment.model, runtime.platform.environment.lease) == (
            "environment",
            60,
        )
    assert model.prompts[0].system == "Grüße\nzwei"


async def test_a_bad_setting_is_named(workspace):
    with refused("configuration_invalid", "OUTLAST_RETENTION", "not a duration"):
        await Runtime(workspace, env={"OUTLAST_RETENTION": "a while"}).__aenter__()
