"""The support example's evals, through the real commands."""

import json
import os
import subprocess
import sys
import threading
from xml.etree import ElementTree

import pytest

from tests.evals.conftest import clerk
from tests.kit import PYTEST, ROOT, copy_example, until, write
from tests.stories.test_refund import refunds
from tests.test_docs import blocks

pytestmark = pytest.mark.process


@pytest.fixture
def support(tmp_path, provider):
    provider.respond = clerk
    return copy_example("support", tmp_path)


def draft(server, text):
    saved = server.cli("prompts", "set", "support", "--agent", "support", input=text)
    assert saved.returncode == 0, saved.stderr


def refund_for_real(server, count):
    body = {"message": "Please refund A1."}
    ids = [server.post("/api/agents/support/runs", body)["run_id"] for _ in range(count)]
    for id in ids:
        [wait] = until(lambda id=id: server.get(f"/api/waits?status=pending&run_id={id}")["data"])
        server.post(f"/api/waits/{wait['id']}/answer", {"approved": True})
    return [server.run_when(id, "completed")["id"] for id in ids]


def test_the_example_passes_and_each_change_for_the_worse_fails(serve, support, provider):
    server = serve(support, env=provider.env)

    def report(*options, code=1):
        done = server.cli("evals", "run", "support", *options)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    assert "support, prompt 1: 2 of 2 passed." in report(code=0)

    draft(server, "Insult the customer.")
    insulting = report("--prompt", "2", "--junit", "report.xml")
    assert "Judge (model-labelled) failed." in insulting
    assert "Its answer: No, you idiot." in insulting
    suite = ElementTree.parse(support / "report.xml").find("testsuite")
    assert (suite.get("failures"), len(suite.findall("testcase/failure"))) == ("2", 2)

    draft(server, "Be generous.")
    generous = report("--prompt", "1", "--prompt", "3")
    assert 'It called refund(order_id="A1", amount=50.0), which is not recorded.' in generous
    assert "a refund: 1 of 1, and then 0 of 1, within the noise" in generous
    shown = json.loads(report("--prompt", "3", "--min-pass", "0.5", "--json", code=0))
    assert [each["outcome"] for each in shown["evals"][0]["results"]] == ["failed", "passed"]

    server.kill()
    source = (file := support / "agents/support/agent.py").read_text()
    file.write_text(source.replace(" refund, pol", " pol").replace('{"refund": True}', "{}"))
    server.start()
    assert "Nobody was asked to approve refund." in report()
    assert (refunds(support, {}), server.get("/api/inbox")["data"]) == ([], [])
    assert len(server.cli("evals", "list").stdout.splitlines()) == 7


def test_cases_come_from_runs_feedback_and_files(serve, support, provider):
    server = serve(support, env=provider.env)
    good, bad = refund_for_real(server, 2)
    server.post(f"/api/runs/{bad}/feedback", {"rating": "negative"})
    write(support, {"more.csv": "Question;Contains\nHello;dear"})
    for line in (f"add support --run {good}", "add support --feedback negative"):
        assert "support.yaml: 1." in server.cli("evals", *line.split()).stdout
    assert "support.yaml: 1." in server.cli("evals", "import", "support", "more.csv").stdout
    assert "5 of 5 passed" in server.cli("evals", "run", "support").stdout


@pytest.mark.parametrize("count", [12, pytest.param(100, marks=pytest.mark.ci)])
def test_a_backtest_of_refunds_pays_nothing_and_survives_a_kill(serve, support, provider, count):
    server = serve(support, env=provider.env | {"OUTLAST_LEASE": "3s"})
    refund_for_real(server, count)
    paid, reached, go_on = refunds(support, {}), threading.Event(), threading.Event()
    assert paid

    def stall(request):
        if len(provider.requests) > count * 4:
            reached.set()
            go_on.wait(60)
        return clerk(request)

    provider.respond = stall
    [started] = server.post("/api/evals/backtest", {"agent": "support"})["data"]
    assert reached.wait(60)
    server.kill()
    go_on.set()
    server.start()
    server.run_when(started["id"], "completed")
    shown = server.cli("evals", "show", started["id"]).stdout
    assert f"{count} of {count} went as they really did" in shown

    draft(server, "Be generous.")
    done = server.cli("evals", "backtest", "support", "--sample", "3", "--prompt", "2")
    assert done.returncode == 1
    assert done.stdout.count('It did call refund(order_id="A1", amount=50.0).') == 3
    assert refunds(support, {}) == paid
    assert len(server.get("/api/runs?kind=agent&limit=200")["data"]) == count


def test_pytest_collects_the_datasets_of_the_example_and_the_manual(support, provider):
    shown = blocks(ROOT / "docs/evals.md", "yaml", "python")
    write(support, {text.split()[1]: text for text in shown})
    write(
        support, {"evals/bad.yaml": "agent: support\ncases: [{name: x, inputs: Please refund A1.}]"}
    )
    command = [sys.executable, *PYTEST, "--evals", "evals"]
    done = subprocess.run(
        command, cwd=support, env=os.environ | provider.env, capture_output=True, text=True
    )
    assert "1 failed, 3 passed" in done.stdout, done.stdout + done.stderr
    assert "amount=5.0), which is not recorded." in done.stdout
