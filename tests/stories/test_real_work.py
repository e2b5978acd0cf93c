"""The examples `analyst`, `browser` and `coder`. Each is killed, and goes on in another worker."""

import base64
import importlib.util
import io
import json
import os
import re
import shutil
import signal
import threading
from http.server import ThreadingHTTPServer

import httpx2
import openai
import openpyxl
import pytest

from outlast import OutlastError
from outlast.host import AgentSession
from tests.kit import copy_example, eventually, missing, until
from tests.kit.provider import calls, says
from tests.kit.servers import outlast

SUMMARISE = """
import pandas
totals = pandas.read_csv({path!r}).groupby("region")["dollars"].sum()
totals.to_csv("totals.csv")
"""
DRAW = """
import pandas
totals = pandas.read_csv("totals.csv", index_col=0)
totals.plot.bar(title="Sales").figure.savefig("chart.png")
totals.to_excel("sales.xlsx")
"""


@pytest.fixture
def machines(serve, provider, tmp_path):
    """Starts a worker that shares only the database and the objects with the one before it."""
    shared = {
        "OUTLAST_DATABASE_URL": f"sqlite:///{tmp_path}/shared.db",
        "OUTLAST_STORAGE_URL": f"file://{tmp_path}/objects",
        "OUTLAST_SECRET_KEY": "a key for the tests alone",
        "OUTLAST_LEASE": "3s",
    }

    def start(example, name, **env):
        return serve(copy_example(example, tmp_path / name), env=provider.env | shared | env)

    return start


def results_in(request):
    return [m["content"] for m in request["messages"] if m["role"] == "tool"]


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/openai/v1", api_key="any", max_retries=0)


def with_file(text, name, data):
    file = {"filename": name, "file_data": base64.b64encode(data).decode()}
    parts = [{"type": "text", "text": text}, {"type": "file", "file": file}]
    return [{"role": "user", "content": parts}]


@pytest.mark.ci
@pytest.mark.timeout(600)
def test_a_csv_goes_in_and_a_chart_and_a_workbook_come_back(machines, provider):
    shutil.which("bwrap") or missing("bubblewrap")
    killed = threading.Event()

    def analyst(request):
        [path] = re.findall(r'file path="(.*?)"', request["messages"][1]["content"])
        return [
            calls("sandbox_python", {"code": SUMMARISE.format(path=path)}),
            [killed, *calls("sandbox_python", {"code": DRAW})],
            calls("send_file", {"path": "chart.png"}),
            calls("send_file", {"path": "/workspace/sales.xlsx"}),
            says("North ", "leads."),
        ][len(results_in(request))]

    provider.respond, first = analyst, machines("analyst", "first")
    asked = {
        "model": "analyst",
        "messages": with_file(
            "Chart it", "sales.csv", (first.workspace / "sales.csv").read_bytes()
        ),
        "extra_headers": {"x-outlast-session": "s", "idempotency-key": "once"},
        "stream": True,
    }
    with client_of(first) as client, client.chat.completions.create(**asked):
        until(lambda: len(provider.requests) == 2, timeout=280)
        first.kill()
    killed.set()

    second = machines("analyst", "second")
    with client_of(second) as client:
        text = "".join(
            c.choices[0].delta.content or "" for c in client.chat.completions.create(**asked)
        )
    links = dict(re.findall(r"\[(.*?)\]\((.*?)\)", text))
    assert (text[:12], [*links]) == ("North leads.", ["chart.png", "sales.xlsx"])
    chart, workbook = (httpx2.get(link).content for link in links.values())
    rows = [*openpyxl.load_workbook(io.BytesIO(workbook)).active.values]
    assert rows[1:] == [("North", 2100), ("South", 1050), ("West", 1500)]
    assert f"data:image/png;base64,{base64.b64encode(chart).decode()}" in json.dumps(
        provider.requests[-1]
    )
    page = httpx2.get(f"{second.url}/playground/agents/analyst?session=s").text
    [source] = re.findall(r'alt="chart.png" src="(.*?)"', page)
    assert httpx2.get(second.url + source.replace("&amp;", "&")).content == chart
    assert "/totals.csv" in second.cli("sessions", "files", "analyst", "s").stdout
    assert "North,2100" in second.cli("sessions", "files", "analyst", "s", "totals.csv").stdout


@pytest.fixture
def portal(tmp_path):
    spec = importlib.util.spec_from_file_location(
        "portal", copy_example("browser", tmp_path) / "portal.py"
    )
    spec.loader.exec_module(site := importlib.util.module_from_spec(spec))
    with ThreadingHTTPServer(("127.0.0.1", 0), site.Portal) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()


@pytest.mark.timeout(200)
def test_a_form_behind_a_login_is_sent_after_a_slow_approval(machines, provider, portal):
    shutil.which("chromium") or missing("Chromium")

    def clerk(request):
        [path] = re.findall(r'file path="(.*?)"', request["messages"][1]["content"])
        steps = [
            ("fill_secret", "Password", "portal_password"),
            ("click", "Sign in", ""),
            ("fill", "Dollars", "42"),
            ("select", "Kinds", ["Travel", "Meals"]),
            ("upload", "Receipt", path),
            ("click", "I paid this myself", ""),
            ("click", "Send", ""),
        ]
        if not (seen := results_in(request)):
            return calls("browser_goto", {"url": portal.url})
        if len(seen) > len(steps):
            return says(seen[-1])
        action, name, value = steps[len(seen) - 1]
        ref = re.search(rf'"{name}".*?\[ref=(\w+)', seen[-1])[1]
        return calls("browser_act", {"action": action, "ref": ref, "value": value, "dialog": ""})

    def approval(server):
        return until(lambda: server.get("/api/waits?status=pending")["data"], timeout=60)[0]

    provider.respond, receipt = clerk, bytes(range(256))
    first = machines("browser", "first", PORTAL_URL=portal.url)
    assert first.cli("secrets", "set", "portal_password", input="open sesame").returncode == 0
    (first.workspace / "receipt.bin").write_bytes(receipt)
    asked = first.cli("chat", "claims", "Claim 42", "--file", "receipt.bin", "--json")
    while (wait := approval(first))["preview"]["facts"]["Element"] != 'button "Send"':
        first.post(f"/api/waits/{wait['id']}/answer", {"approved": True})
    first.kill()

    second = machines("browser", "second", PORTAL_URL=portal.url)
    assert "receipt.bin" in second.cli("waits", "show", wait["id"]).stdout
    assert (second.cli("waits", "approve", wait["id"]).returncode, portal.claims[1:]) == (0, [])
    run = second.run_when(json.loads(asked.stdout)["run_id"], "completed")
    assert "Claim 1 is filed" in run["output"]
    kinds = ("kinds", b"Travel"), ("kinds", b"Meals")
    assert portal.claims == [[("dollars", b"42"), *kinds, ("receipt", receipt), ("own", b"on")]]
    assert (len(portal.sessions), "sesame" in json.dumps(provider.requests)) == (1, False)


def coder(request):
    check = calls("run_command", {"command": ["python3", "-B", "check.py"]})
    is_steered = any("Say why" in (m["content"] or "") for m in request["messages"])
    new = "cents >= 2_500 else 499" + "  # 25 dollars count." * is_steered
    edit = {"path": "prices.py", "old": "cents > 2_500 else 499", "new": new}
    return [
        check,
        calls("search_result", {"text": "FAILED"}),
        calls("edit_project_file", edit),
        check,
        says("Mended."),
    ][len(results_in(request))]


@pytest.mark.process
async def test_a_failure_among_5000_lines_is_found_and_mended_with_steering(provider, tmp_path):
    workspace, killed = copy_example("coder", tmp_path), threading.Event()
    provider.respond = lambda asked: [killed] * (len(results_in(asked)) == 1) + coder(asked)
    options = {"workspace": workspace, "cwd": workspace / "project", "env": provider.env}
    options |= {"permission_mode": "acceptEdits", "on_approval": lambda request: True}
    async with AgentSession(**options) as first:
        first.on("raw", (streamed := []).append)
        await first.send("Mend the tests")
        await eventually(lambda: len(provider.requests) == 2)
        await first.send(
            "Say why in a comment", steer=True, files=[workspace / "project/AGENTS.md"]
        )
        first.on("plan_update", (heard := []).append)
        await first._running().write({"type": "plan", "action": "approve"})
        await eventually(lambda: heard)  # Commands are obeyed in order, so the message is stored.
        os.kill(first.pid, signal.SIGKILL)
        with pytest.raises(OutlastError):
            await first.next_result()
    killed.set()
    async with AgentSession(resume=first.session_id, **options) as second:
        assert [(await second.next_result()).result for _ in range(2)] == ["Mended."] * 2

    assert "499  # 25 dollars count." in (workspace / "project/prices.py").read_text()
    last = provider.requests[-1]
    ran, found, _, again = results_in(last)
    assert ("FAILED" in ran, "1 of 5000 are wrong" in ran, "0 of 5000" in again) == (
        False,
        True,
        True,
    )
    assert found.endswith(":2501: shipping(2500) FAILED")
    assert json.dumps(last["messages"]).count("Say why") == 1
    system, tools = last["messages"][0]["content"], {t["function"]["name"] for t in last["tools"]}
    assert all(part in system for part in (f"{workspace}/project", "acceptEdits", "whole cents"))
    assert not tools & {"write_file", "edit_file", "read_file", "ls"}
    assert streamed[0].text.startswith("shipping(0) passed\n")


@pytest.mark.process
def test_the_terminal_is_a_host_for_a_project(provider, tmp_path):
    provider.respond, workspace = coder, copy_example("coder", tmp_path)
    command = "chat", "coder", "Mend it", "--project", "project"
    refusing = outlast(*command, cwd=workspace, env=provider.env)
    assert (refusing.returncode, "> 2_500" in (workspace / "project/prices.py").read_text()) == (
        0,
        True,
    )
    done = outlast(*command, cwd=workspace, env=provider.env, input="a\ny\n")
    assert (done.stdout.count("[y]es"), done.stdout.strip()[-7:]) == (2, "Mended.")
    assert ">= 2_500" in (workspace / "project/prices.py").read_text()
