"""Each contender's environment and server, and the scripted model that they all call."""

import contextlib
import functools
import itertools
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx2
import psutil

from benchmarks import ours
from benchmarks.peers.work import QUESTION, WARM_UP, words
from tests.kit import ROOT, free_port, until
from tests.kit.provider import calls_all, says
from tests.kit.servers import outlast

HERE = Path(__file__).parent
PACKAGES = {
    "deepagents": ["deepagents", "langchain-openai", "langgraph-checkpoint-sqlite"],
    "pydantic_ai": ["pydantic-ai-slim[dbos,openai]"],
    "agno": ["agno[os,sqlite,openai]"],
}

_SESSIONS = itertools.count()


def model(request):
    """Two tools at once, unless the question says otherwise, and then a reply."""
    asked = str([m["content"] for m in request["messages"] if m["role"] == "user"][-1])
    if request["messages"][-1]["role"] != "tool" and "no tools" not in asked:
        return calls_all(("price", {"item": "tea"}), ("stock", {"item": "tea"}))
    return says(*words(asked))


@functools.cache
def python_of(name):
    if name not in PACKAGES:
        return sys.executable
    python = ROOT / ".peers" / name / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES[name]], check=True)
    code = f"import importlib.metadata as m; print(m.version({PACKAGES[name][0].split('[')[0]!r}))"
    print(name, subprocess.check_output([python, "-c", code], text=True).strip(), file=sys.stderr)
    return python


@dataclass
class Server:
    name: str
    url: str
    key: str = ""
    process: psutil.Process | None = None

    def request(self, text, session=None):
        """A message, in a new session unless one is named."""
        session = session or f"s{next(_SESSIONS)}"
        if self.name == "agno":
            form = {"message": text, "session_id": session, "stream": "true"}
            return httpx2.Request("POST", f"{self.url}/agents/shop/runs", data=form)
        body = {"model": "shop", "stream": True, "messages": [{"role": "user", "content": text}]}
        headers = {"x-outlast-session": session, "x-api-key": self.key}
        path = "/chat/completions" if self.name == "model" else "/openai/v1/chat/completions"
        return httpx2.Request("POST", self.url + path, json=body, headers=headers)

    def cpu(self, text, count, session=None):
        """Send messages one by one, and return the server's CPU seconds for each."""
        with httpx2.Client(timeout=60) as http:
            began = sum(self.process.cpu_times()[:2])
            for _ in range(count):
                assert "word19" in http.send(self.request(text, session)).raise_for_status().text
            return (sum(self.process.cpu_times()[:2]) - began) / count


@contextlib.contextmanager
def served(name):
    port = free_port()
    server = Server(name, f"http://127.0.0.1:{port}")
    command = [python_of(name), HERE / f"on_{name}.py", port]

    def is_up():
        with contextlib.suppress(httpx2.TransportError):
            return httpx2.get(f"{server.url}/health").is_success

    with tempfile.TemporaryDirectory() as folder:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = {**os.environ, "OUTLAST_DATA_DIR": folder, "OUTLAST_RATE_LIMIT": "100000"}
        if name == "outlast":
            command[1:] = ["-m", "outlast", "serve", ours.WORKSPACE, "--port", port]
            create = ("keys", "create", "bench", "--scope", "operator")
            server.key = outlast(*create, cwd=ours.WORKSPACE, env=env).stdout.strip()
        server.process = psutil.Popen([*map(str, command)], cwd=folder, env=env, **quiet)
        try:
            until(is_up, 60)
            server.cpu(QUESTION, WARM_UP)
            yield server
        finally:
            server.process.kill()
            server.process.wait()
