"""The specification example: killed in each wait, in both modes, and as a wheel."""

import asyncio
import contextlib
import json
import shutil
import subprocess
import sys

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from outlast import Agent
from outlast.agents import ask_user
from outlast.runtime import loading
from outlast.server import create_app
from outlast.testing import TestRuntime, call
from tests.kit import PYTEST, copy_example, deploy, refused, until, write
from tests.kit.provider import calls, says
from tests.kit.servers import outlast, serving

ANSWERS = [
    {"answers": {"users": "Guests"}},
    {"confirmed": False, "feedback": "Longer"},
    {"confirmed": True},
]


def drafts(request):
    if request["messages"][-1]["role"] == "tool":
        return says('{"outcome": "drafted"}')
    return calls("save_draft", {"text": "Two" if "Longer" in str(request) else "One"})


@contextlib.asynccontextmanager
async def connected(url, key=None):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        mcp.Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client,
    ):

        async def use(name, /, **arguments):
            result = (await client.call_tool(name, arguments)).structured_content
            return result["error"]["code"] if [*result] == ["error"] else result

        use.client = client
        yield use


def over_mcp(server, name, /, **arguments):
    async def once():
        async with connected(server.url) as use:
            return await use(name, **arguments)

    return asyncio.run(once())


@pytest.mark.parametrize("execution", ["host", "client"])
def test_a_kill_in_each_wait(execution, serve, provider, tmp_path):
    provider.respond = drafts
    server = serve(copy_example("spec", tmp_path), "--no-reload", env=provider.env)
    run_id = server.start_run("spec", intent="A tea timer", execution=execution)

    def restarted_in(*kinds):
        waits = until(lambda: server.get("/api/waits?status=pending")["data"])
        assert [wait["kind"] in kinds for wait in waits] == [True]
        server.kill()
        server.start()
        return waits[0]

    for number, answer in enumerate(ANSWERS):
        if execution == "client" and number:
            until(lambda: over_mcp(server, "list_tasks")["tasks"])
            task = over_mcp(server, "claim_task", run_id=run_id)
            mine = {"run_id": run_id, "claim": task["claim"]}
            saving = {
                "call_id": "1",
                "tool": "save_draft",
                "arguments": {"text": ["One", "Two"][number - 1]},
            }
            receipt = over_mcp(server, "call_task_tool", **mine, **saving)
            restarted_in("hook")
            assert over_mcp(server, "call_task_tool", **mine, **saving) == receipt
            over_mcp(server, "submit_task", **mine, output={"outcome": "drafted"})
        server.post(f"/api/waits/{restarted_in('question', 'confirmation')['id']}/answer", answer)
    assert server.run_when(run_id, "completed")["output"]["state"]["feedback"] == ["Longer"]
    [artifact] = over_mcp(server, "list_artifacts", blueprint="spec")["data"]
    records = json.loads(server.cli("blueprints", "records", "spec", "--json").stdout)["data"]
    assert (artifact["value"], [record["kind"] for record in records]) == (
        "Two",
        ["accepted", "brief"],
    )
    steps = [step["name"] for step in server.get(f"/api/runs/{run_id}/steps")["data"]]
    assert (steps.count("save_draft"), len(provider.requests)) == (2, 4 * (execution == "host"))


async def test_claims_and_the_rights_of_keys(tmp_path):
    async with TestRuntime(copy_example("spec", tmp_path)) as runtime:
        keys = [await runtime.keys.create(n, scope="chat", agents=["spec"]) for n in "ab"]
        operator = await runtime.keys.create("op", scope="operator")
        async with (
            serving(runtime, create_app(runtime, require_keys=True)) as url,
            connected(url, keys[0].key) as use,
            connected(url, keys[1].key) as stranger,
            connected(url, operator.key) as person,
        ):
            run = await use("workflow_spec", intent="A timer", execution="client")
            [wait], this = run["waiting_for"], {"run_id": run["run_id"]}
            assert (run["status"], wait["kind"]) == ("waiting", "question")
            assert await use("answer_wait", wait_id=wait["id"], answer=ANSWERS[0]) == "not_found"
            await person("answer_wait", wait_id=wait["id"], answer=ANSWERS[0])
            assert await stranger("claim_task", **this) == "run_not_found"

            task = await use("claim_task", **this)
            assert task["tools"][0]["output_schema"] == {"type": "integer"}
            assert {"type": "string"} in task["tools"][1]["output_schema"]["anyOf"]
            assert await person("claim_task", **this) == "task_claimed"
            mine = this | {"claim": task["claim"]}
            wrong = {"call_id": "1", "tool": "save_draft", "arguments": {"txt": ""}}
            assert await use("call_task_tool", **mine, **wrong) == "value_invalid"
            assert await use("submit_task", **mine, output={"outcome": "x"}) == "value_invalid"
            await runtime.advance("11m")
            assert await use("submit_task", **mine, output={"outcome": "drafted"}) == "task_claimed"

            async with httpx2.AsyncClient(
                base_url=url, headers={"x-api-key": operator.key}
            ) as studio:
                page = (await studio.get(f"/runs/{run['run_id']}")).text
                assert "draft" in page.partition('aria-current="step"')[2].partition("</g>")[0]
                assert "Guests" in (await studio.get("/blueprints")).text
            assert (await use("cancel_run", **this))["status"] == "cancelled"
            assert await use("claim_task", **this) == "task_not_found"


async def test_without_the_right_a_message_answers_no_question(workspace, model):
    async with (
        TestRuntime(workspace, model=model) as runtime,
        serving(runtime) as url,
        connected(url) as use,
    ):
        await deploy(runtime, Agent(name="a", tools=[ask_user]))
        model.script(call("ask_user", question="Which?"))
        assert "answer_wait" not in [each.name for each in (await use.client.list_tools()).tools]
        assert (await use("agent_a", message="Go", session="s"))["waiting_for"][0][
            "title"
        ] == "Which?"
        assert await use("agent_a", message="This", session="s") == "approval_pending"


@pytest.mark.process
def test_the_wheel_runs_in_another_workspace(tmp_path, monkeypatch):
    source, site = copy_example("spec", tmp_path), tmp_path / "site"
    wheel = json.loads(outlast("build", "spec", "--version", "2.1", "--json", cwd=source).stdout)[
        "wheel"
    ]
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--target", site]
    subprocess.run([*install, source / wheel], check=True, capture_output=True)
    other = write(tmp_path / "other", {"outlast.toml": "[blueprints.spec]\ninstalled = true"})
    shutil.copytree(source / "tests", other / "tests")
    shutil.copy(source / "pytest.ini", other)
    done = subprocess.run(
        [sys.executable, *PYTEST], cwd=other, env={"PYTHONPATH": str(site)}, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()

    monkeypatch.syspath_prepend(site)
    [manifest] = site.glob("*/blueprint.json")
    whole = manifest.read_text()
    for text, words in [
        (whole.replace('"protocol": 1', '"protocol": 2'), "protocol 2"),
        (whole[:-5], "Invalid JSON"),
        ("[]", "is invalid"),
        ('{"protocol": 1}', "name"),
        (whole.replace('"name": "spec"', '"name": "other"'), "is for 'other'"),
        (json.dumps(json.loads(whole) | {"codes": []}), "does not describe"),
    ]:
        manifest.write_text(text)
        with refused("workspace_invalid", words, "Rebuild it"):
            loading.load(other)
    write(
        source,
        {
            "shop.py": "",
            "workflows/_states.py": "import shop\n" + (source / "workflows/_states.py").read_text(),
        },
    )
    assert "_states.py:1 imports shop.py" in outlast("build", "spec", cwd=source).stderr
