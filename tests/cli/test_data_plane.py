"""Every member's commands, and so its routes, against a real server."""

import json
import re

import httpx2
import pytest

from tests.kit import copy_example, write
from tests.kit.provider import Plain, says
from tests.kit.servers import outlast


@pytest.fixture
def server(serve, provider, tmp_path):
    return serve(copy_example("support", tmp_path), "--no-reload", env=provider.env)


@pytest.fixture
def cli(server):
    def run(line, input="", fails=False):
        done = server.cli(*line.split(), input=input)
        assert (done.returncode, "Traceback" in done.stderr) == (int(fails), False), done.stderr
        return done.stdout + done.stderr

    return run


def test_config_settings_and_secrets(cli):
    assert "greater than 0" in cli("config set max_refund -5", fails=True)
    assert "no agent 'suport'" in cli("config set max_refund 5 --agent suport", fails=True)
    cli("config set max_refund 5 --agent support")
    cli("config set max_refund 7 --agent support")
    assert "is 5.0 (version 1)" in cli("config rollback max_refund --agent support")
    assert len(cli("config history max_refund --agent support").splitlines()) == 3
    cli("config unset max_refund --agent support")
    assert cli("config get max_refund --agent support") == "50\n"
    assert "max_refund" in cli("config list")
    assert "Asia/Tokyo" in cli("settings set timezone Asia/Tokyo")
    shown = (
        cli("secrets set a/key", "hunter2hunter2\n")
        + cli("secrets list --json")
        + cli("secrets rotate")
    )
    assert ("a/key" in shown, "hunter2" in shown) == (True, False)
    cli("secrets remove a/key")


def test_a_prompt_is_published_with_no_restart(cli, server, provider):
    provider.respond = lambda request: says(request["messages"][0]["content"][:12])
    assert "is a draft" in cli("prompts set support --agent support", "\ufeffBe brief.\r\n")
    cli("prompts publish support --agent support")
    assert cli("chat support Hi") == "Be brief.\n"
    assert "{{city}}" in cli(
        "prompts set support --agent support --publish", "In {{city}}", fails=True
    )
    cli("prompts set support --agent support --publish --force", "In {{city}}", fails=True)
    assert "with force" in cli("prompts set support --agent support --publish", "\n", fails=True)
    cli("prompts set support --agent support --publish --force", "\n")
    assert (
        "prompts/support.md of the agent 'support' is ignored"
        in outlast("check", cwd=server.workspace).stdout
    )
    cli("prompts rollback support --agent support")
    assert cli("prompts get support --agent support") == "Be brief.\n"
    assert len(json.loads(cli("prompts history support --agent support --json"))["data"]) == 3
    assert "Be brief." in cli("prompts list --agent support")


def test_storage_approvals_models_and_the_contract(cli, server, provider, tmp_path):
    (tmp_path / "a.bin").write_bytes(data := bytes(range(256)) * 9_000)
    cli(f"storage upload files in/a.bin {tmp_path}/a.bin")
    cli(f"storage download files in/a.bin -o {tmp_path}/b.bin")
    assert (
        (tmp_path / "b.bin").read_bytes()
        == data
        == httpx2.get(cli("storage url files in/a.bin").strip()).content
    )
    assert "in/a.bin" in cli("storage list files --prefix in/")
    cli("storage remove files in/a.bin")
    assert cli("storage list") == "No buckets.\n"

    approval = re.search(r"wait_\w+", cli("approvals request launch --timeout 1d"))[0]
    cli(f"approvals cancel {approval}")
    assert server.get(f"/api/approvals/{approval}")["status"] == "cancelled"
    provider.script(Plain(200, {"data": [{"id": "small-model"}]}))
    assert "small-model" in cli("models")
    assert "storage.objects" in cli("contract")
    assert server.get("/api/database") == {"current": "8c4e7b1a90d3", "pending": []}
    assert "Nothing has changed" in cli("db revision")


def test_documents(cli, server):
    write(server.workspace, {"policies/old/refunds.md": "Ask Ada.", "policies/logo.png": "x"})
    shown = cli("rag ingest ./policies/ policies/refunds.md -c policies", fails=True)
    assert "Skipped: policies/logo.png cannot be read" in shown
    assert "policies: 3 added, 1 skipped." in shown
    shown = cli("rag search Europe --collection policies --top-k 1")
    assert ("1. policies/shipping.csv" in shown, "keyword only" in shown) == (True, True)
    server.post("/api/rag/policies/documents", {"id": "a", "text": "Ada", "metadata": {"n": 1}})
    found = server.post("/api/rag/policies/search", {"text": "ada", "filter": {"n": 1}})
    assert [hit["document_id"] for hit in found["data"]] == ["a"]
    assert "deleted: 1" in cli("rag delete policies/old/refunds.md -c policies")
    assert "OUTLAST_EMBEDDING_MODEL" in cli("rag reembed -c policies", fails=True)
    assert server.get("/api/rag")["data"][0]["documents"] == 3
    assert server.get("/api/storage/rag-uploads")["data"] == []


def test_listing_agents_and_workflows(serve, tmp_path):
    server = serve(copy_example("support", tmp_path), "--no-reload")
    listed = [line.split()[:2] for line in server.cli("list").stdout.splitlines()[1:]]
    assert listed == [["support", "agent"], ["refund", "workflow"]]
    assert "give --workspace" in outlast("checkpoints", "list", cwd=tmp_path).stdout
    assert not (tmp_path / ".outlast").exists()
