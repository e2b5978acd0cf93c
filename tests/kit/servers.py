"""Real servers: `outlast dev` in a process of its own, or the app on this test's event loop."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import httpx2
import uvicorn

from outlast.cli.serving import listening
from outlast.server import create_app
from tests.kit import eventually, until
from tests.kit.processes import Command

_HTTP = httpx2.Client(limits=httpx2.Limits(max_keepalive_connections=0))
"""One for all, because making one takes longer than a request."""


PROTOCOLS = r"/(openai|anthropic|agui|ai-sdk)/(?!v1/responses/)"
"""The routes that every chat client reaches. A response is its owner's alone."""


def outlast(*arguments, cwd, env=None, input=None):
    with tempfile.TemporaryDirectory() as folder:
        stdin, *outputs = streams = [Path(folder, name) for name in ("in", "out", "err")]
        stdin.write_text(input or "")
        process = Command(arguments, cwd, env or {}, streams)
        try:
            code = process.wait()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, code, *(each.read_text() for each in outputs))


class DevServer:
    COMMAND, READY = "dev", "another terminal"

    def __init__(self, workspace, env, options):
        self.workspace = workspace
        self._env, self._options, self._port = env, options, 0
        self._log = workspace.parent / f"server-{id(self)}.log"
        self.start()

    def start(self):
        command = [self.COMMAND, self.workspace, "--port", self._port, *self._options]
        self._log.write_text("")
        self.process = Command(command, Path.cwd(), self._env, [os.devnull, self._log, self._log])
        until(lambda: self.READY in self.output or self.process.poll() is not None)
        assert self.process.poll() is None, self.output
        self.url, self._port = re.search(r" at (http://127.0.0.1:(\d+))", self.output).groups()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return self._log.read_text()

    def cli(self, *arguments, input=None):
        return outlast(*arguments, cwd=self.workspace, env={"OUTLAST_URL": self.url}, input=input)

    def get(self, path):
        return _HTTP.get(self.url + path).raise_for_status().json()

    def post(self, path, body=None):
        return _HTTP.post(self.url + path, json=body).raise_for_status().json()

    def start_run(self, workflow, **input):
        return self.post(f"/api/workflows/{workflow}/start", input)["run_id"]

    def run_when(self, run_id, status):
        return until(lambda: (run := self.get(f"/api/runs/{run_id}"))["status"] == status and run)


class Server(DevServer):
    COMMAND, READY = "serve", "Serving "

    def logs(self):
        return [json.loads(line) for line in self.output.splitlines()]


class _Reusable:
    """An app for one runtime after another, because building its routes takes most of a second."""

    idle = {False: [], True: []}

    def __init__(self, runtime, require_keys):
        self.runtime = runtime
        self.app = create_app(self, require_keys=require_keys)

    def __getattr__(self, name):
        return getattr(self.runtime, name)


@contextlib.asynccontextmanager
async def serving(runtime, app=None, *, require_keys=False):
    """Gives the base URL."""
    with contextlib.ExitStack() as exits:
        if app is None:
            idle = _Reusable.idle[require_keys]
            reused = idle.pop() if idle else _Reusable(runtime, require_keys)
            reused.runtime, app = runtime, reused.app
            exits.callback(idle.append, reused)
        async with serving_app(app) as url:
            yield url


@contextlib.asynccontextmanager
async def serving_app(app, port=0):
    config = uvicorn.Config(
        app,
        log_config=None,
        timeout_graceful_shutdown=1,
        ws="none",
    )
    server = uvicorn.Server(config)
    with listening("127.0.0.1", port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started)
        try:
            yield url
        finally:
            server.should_exit = True
            await task


def every_route(runtime):
    def walk(routes):
        for route in routes:
            inner = getattr(route, "original_router", None)
            yield from (
                walk(inner.routes)
                if inner
                else [(m, route.path) for m in getattr(route, "methods", ())]
            )

    return sorted(set(walk(create_app(runtime).routes)))
