"""Outlast beside its peers: `python -m benchmarks.peers [--only NAME]`."""

import argparse
import compileall
import contextlib
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx2
import psutil

from benchmarks import alone, ours
from benchmarks.peers.work import QUESTION, WARM_UP
from tests.kit import ROOT, free_port, until
from tests.kit.provider import Provider, calls_all, says
from tests.kit.servers import outlast

HERE = Path(__file__).parent
ROUNDS, MESSAGES, STEPS = 5, 40, 200
SHORT, LONG = 20, 1_020
PACKAGES = {
    "deepagents": ["deepagents", "langchain-openai", "langgraph-checkpoint-sqlite"],
    "pydantic_ai": ["pydantic-ai-slim[dbos,openai]"],
    "agno": ["agno[os,sqlite,openai]"],
    "temporal": ["temporalio"],
}


def model(request):
    """Two tools at once, and then a reply of as many words as the question ends in."""
    if request["messages"][-1]["role"] != "tool":
        return calls_all(("price", {"item": "tea"}), ("stock", {"item": "tea"}))
    asked = [m["content"] for m in request["messages"] if m["role"] == "user"][-1]
    return says(*(f"word{n} " for n in range(LONG if "at length" in str(asked) else SHORT)))


@functools.cache
def python_of(name):
    if name == "outlast":
        return sys.executable
    python = ROOT / ".peers" / name / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES[name]], check=True)
    code = f"import importlib.metadata as m; print(m.version({PACKAGES[name][0].split('[')[0]!r}))"
    print(name, subprocess.check_output([python, "-c", code], text=True).strip(), file=sys.stderr)
    return python


def script(name, count):
    with tempfile.TemporaryDirectory() as folder:
        command = [python_of(name), HERE / f"on_{name}.py", str(count)]
        return float(subprocess.check_output(command, cwd=folder, text=True).split()[-1])


def importing(name, statement):
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([python_of(name), "-c", code], text=True))


def our_step():
    with tempfile.TemporaryDirectory() as folder:
        return alone(ours.sequential, f"sqlite:///{folder}/bench.db", STEPS) / STEPS


@contextlib.contextmanager
def served(name):
    """Gives a function that sends messages, and says how much CPU the server took for each."""
    port = free_port()
    command = [python_of(name), HERE / f"on_{name}.py", port]
    if name == "outlast":
        command[1:] = ["-m", "outlast", "serve", ours.WORKSPACE, "--port", port]

    def send(text, session):
        if name != "outlast":
            return http.post(
                "/agents/shop/runs", data={"message": text, "session_id": session, "stream": "true"}
            )
        body = {"model": "shop", "stream": True, "messages": [{"role": "user", "content": text}]}
        return http.post(
            "/openai/v1/chat/completions", json=body, headers={"x-outlast-session": session}
        )

    def cpu(text, sessions):
        began = sum(server.cpu_times()[:2])
        for session in sessions:
            assert "word19" in send(text, session).raise_for_status().text
        return (sum(server.cpu_times()[:2]) - began) / len(sessions)

    def is_up():
        with contextlib.suppress(httpx2.TransportError):
            return http.get("/health").is_success

    with (
        tempfile.TemporaryDirectory() as folder,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http,
    ):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = {**os.environ, "OUTLAST_DATA_DIR": folder}
        if name == "outlast":
            made = outlast(
                "keys", "create", "bench", "--scope", "operator", cwd=ours.WORKSPACE, env=env
            )
            http.headers["x-api-key"] = made.stdout.strip()
        server = psutil.Popen([*map(str, command)], cwd=folder, env=env, **quiet)
        try:
            until(is_up, 60)
            cpu(QUESTION, sessions("warm", WARM_UP))
            yield cpu
        finally:
            server.kill()
            server.wait()


def sessions(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def over_http(name):
    with served(name) as cpu:
        short = cpu(QUESTION, sessions("short", MESSAGES))
        long = cpu(f"{QUESTION} Answer at length.", sessions("long", 8))
    return short, (long - short) / (LONG - SHORT)


def growth():
    """The ten messages up to the 100th of a session, and those up to the 10th."""
    with served("outlast") as cpu:
        early = cpu(QUESTION, ["s"] * 10)
        cpu(QUESTION, ["s"] * 80)
        return cpu(QUESTION, ["s"] * 10), early


def row(work, peer, rounds, target):
    """`rounds` has a pair of seconds for each round: ours, and theirs."""
    mine, theirs = (statistics.median(side) for side in zip(*rounds, strict=True))
    ratios = sorted(a / b for a, b in rounds)
    verdict = "met" if mine / theirs <= target else "MISSED"
    spread = f"{mine / theirs:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    cells = (work, peer, f"{mine * 1e3:.3g}", f"{theirs * 1e3:.4g}", spread, str(target), verdict)
    print(f"| {' | '.join(cells)} |", flush=True)


def interleaved(*measures, rounds=ROUNDS):
    return [[measure() for measure in measures] for _ in range(rounds)]


def in_process(peer, target):
    rounds = interleaved(lambda: script("outlast", MESSAGES), lambda: script(peer, MESSAGES))
    row("CPU per message, in process", peer, rounds, target)


def agno():
    rounds = interleaved(lambda: over_http("outlast"), lambda: over_http("agno"))
    row("CPU per message, over HTTP", "agno", [(a[0], b[0]) for a, b in rounds], 1.5)
    row("CPU per streamed token", "agno", [(a[1], b[1]) for a, b in rounds], 0.33)


def temporal():
    if not shutil.which("temporal"):
        raise SystemExit("Put Temporal's CLI on the path: conda-forge's temporalio-cli.")
    row("Time per step", "temporal", interleaved(our_step, lambda: script("temporal", STEPS)), 0.25)


def imports():
    rounds = interleaved(
        lambda: importing("outlast", "from outlast import Agent, ambient, step, tool, workflow"),
        lambda: importing("deepagents", "from deepagents import create_deep_agent"),
        rounds=15,
    )
    row("Importing", "deepagents", rounds, 0.15)


GROUPS = {
    "deepagents": lambda: in_process("deepagents", 0.6),
    "pydantic_ai": lambda: in_process("pydantic_ai", 0.45),
    "agno": agno,
    "imports": imports,
    "growth": lambda: row(
        "CPU for message 100", "message 10", [growth() for _ in range(ROUNDS)], 2
    ),
    "temporal": temporal,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=GROUPS, action="append")
    chosen = parser.parse_args().only or GROUPS
    compileall.compile_dir(ROOT / "src", quiet=1)  # As pip has done for the peers.
    with contextlib.closing(Provider()) as provider:
        provider.respond = model
        os.environ |= {**provider.env, "MODEL_URL": provider.env["MODEL_PROVIDER_BASE_URL"]}
        print("| Work | Peer | Ours, ms | Theirs, ms | Ratio | At most | |\n" + "|---" * 7 + "|")
        for name in chosen:
            GROUPS[name]()
