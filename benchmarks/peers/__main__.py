"""Outlast beside its peers: `python -m benchmarks.peers [--only NAME]`."""

import argparse
import asyncio
import compileall
import contextlib
import functools
import os
import statistics
import subprocess
import tempfile

from benchmarks.peers import delays
from benchmarks.peers.contenders import HERE, model, python_of, served
from benchmarks.peers.work import LONG, QUESTION, SHORT
from tests.kit import ROOT
from tests.kit.provider import Provider

ROUNDS, MESSAGES = 5, 40


def script(name, count):
    with tempfile.TemporaryDirectory() as folder:
        command = [python_of(name), HERE / f"on_{name}.py", str(count)]
        return float(subprocess.check_output(command, cwd=folder, text=True).split()[-1])


def importing(name, statement):
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([python_of(name), "-c", code], text=True))


def over_http(name):
    """The CPU for a message and for a token, and the delay that is added to the first token."""
    with served(name) as server:
        short, long = server.cpu(QUESTION, MESSAGES), server.cpu(f"{QUESTION} Answer at length.", 8)
        return short, (long - short) / (LONG - SHORT), asyncio.run(delays.first_token(server))


def growth():
    """The ten messages up to the 100th of a session, and those up to the 10th."""
    with served("outlast") as server:
        early = server.cpu(QUESTION, 10, "s")
        server.cpu(QUESTION, 80, "s")
        return server.cpu(QUESTION, 10, "s"), early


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
    names = ("outlast", "agno", "relay")
    rounds = interleaved(*(functools.partial(over_http, name) for name in names))
    targets = {"CPU per message, over HTTP": 0.8, "CPU per streamed token": 0.1}
    for number, (work, target) in enumerate({**targets, "Added to the first token": 0.8}.items()):
        row(work, "agno", [(mine[number], theirs[number]) for mine, theirs, _ in rounds], target)
        floor = statistics.median(relay[number] for *_, relay in rounds)
        print(f"| | a bare relay | | {floor * 1e3:.3g} | | | |", flush=True)


def capacity():
    for name in ("outlast", "agno"):
        with served(name) as server:
            rate, at_ease = asyncio.run(delays.capacity(server))
        figures = f"{rate:.0f} messages a second, within twice {at_ease * 1e3:.0f} ms"
        print(f"| Capacity | {name} | {figures} | | | | |", flush=True)


def imports():
    rounds = interleaved(
        lambda: importing("outlast", "from outlast import Agent, ambient, step, tool, workflow"),
        lambda: importing("deepagents", "from deepagents import create_deep_agent"),
        rounds=15,
    )
    row("Importing", "deepagents", rounds, 0.15)


GROUPS = {
    "deepagents": lambda: in_process("deepagents", 0.3),
    "pydantic_ai": lambda: in_process("pydantic_ai", 0.25),
    "agno": agno,
    "capacity": capacity,
    "imports": imports,
    "growth": lambda: row(
        "CPU for message 100", "message 10", [growth() for _ in range(ROUNDS)], 1.3
    ),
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
