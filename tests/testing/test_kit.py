import subprocess
import sys
import tomllib

import pytest

from outlast import Agent, request_approval, workflow
from outlast.testing import ScriptedModel, TestRuntime, replay
from tests.kit import PYTEST, ROOT, copy_example, deploy, launch, refused
from tests.kit.servers import outlast


async def test_the_script_reports_unexpected_and_unused_turns(workspace):
    model = ScriptedModel()
    async with TestRuntime(workspace, model=model) as runtime:
        await deploy(runtime, Agent(name="a"))
        assert (await runtime.settle(await runtime.send("a", "Surprise"))).status == "failed"
    model.script("Never said")
    with pytest.raises(AssertionError, match=r"(?s)Surprise.*Never said"):
        model.verify()


async def test_a_result_that_cannot_come_fails_instead_of_hanging(runtime):
    @workflow
    async def main() -> None:
        await request_approval(title="Ship?")

    with pytest.raises(AssertionError, match=r"for ever.*Ship"):
        await runtime.result(await launch(runtime, main))


async def test_a_test_never_touches_the_configured_database(workspace):
    (workspace / ".env").write_text(f"OUTLAST_DATABASE_URL=sqlite:///{workspace}/real.db")
    async with TestRuntime(workspace):
        assert sorted(path.name for path in workspace.iterdir()) == [".env", "outlast.toml"]


async def test_a_file_that_is_no_history_is_named(workspace):
    with refused("value_invalid", "outlast runs export"):
        await replay(workspace / "outlast.toml", workspace)


@pytest.mark.process
@pytest.mark.parametrize(
    "name",
    [
        *("support", "onboarding", "research", "triage", "spec", "saas", "billing"),
        *("new", "chat", "approval", "tenants"),
    ],
)
def test_the_examples_and_a_new_workspace_pass_their_own_tests(name, tmp_path):
    if (ROOT / "examples" / name).exists():
        copy_example(name, tmp_path)
    else:
        outlast("init", name, *["--template", name] * (name != "new"), cwd=tmp_path)
        project = tomllib.loads((tmp_path / name / "pyproject.toml").read_text())["project"]
        assert project["dependencies"] == [f"outlast @ {ROOT.resolve().as_uri()}"]
    tested = subprocess.run(
        [sys.executable, *PYTEST], cwd=tmp_path / name, capture_output=True, text=True
    )
    assert tested.returncode == 0, tested.stdout
