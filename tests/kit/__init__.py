"""What the tests share: real services on loopback, and ways to wait for a condition."""

import asyncio
import contextlib
import inspect
import os
import shutil
import socket
import textwrap
import time
from pathlib import Path

import pytest

from outlast import Agent, OutlastError, step, tool, workflow
from outlast.runtime.workspace import SYSTEM_WORKFLOWS
from outlast.testing import call

ROOT = Path(__file__).parents[2]
PYTEST = ["-m", "pytest", "--disable-plugin-autoload", "-p", "pytest_asyncio.plugin"]
"""As an author has it, without the slow plugins of our other packages."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def missing(what):
    """A laptop may lack a service. CI may not."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def write(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
    return root


def copy_example(name, into):
    ignore = shutil.ignore_patterns(".outlast", ".env", "*.db", "__pycache__", ".pytest_cache")
    return Path(shutil.copytree(ROOT / "examples" / name, into / name, ignore=ignore))


def until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


async def eventually(condition, timeout=30):
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.005)


@contextlib.contextmanager
def refused(code, *words):
    with pytest.raises(OutlastError) as caught:
        yield caught
    assert caught.value.code == code, caught.value.message
    for word in words:
        assert word in caught.value.message


async def deploy(runtime, *definitions, instruction=""):
    """Replace a runtime's code with workflows and agents that a test has defined."""
    workspace = runtime.workspace
    workspace.agents = {d.name: d for d in definitions if isinstance(d, Agent)}
    workspace.workflows = {d.name: d for d in definitions if not isinstance(d, Agent)}
    workspace.workflows |= SYSTEM_WORKFLOWS
    workspace.prompts = {
        name: {name: instruction} if instruction else {} for name in workspace.agents
    }
    await runtime._deploy(workspace, runtime.platform.environment)


def configure(runtime, **settings):
    runtime.platform.environment = runtime.platform.environment.model_copy(update=settings)


async def launch(runtime, workflow, *others, **input):
    """Deploy workflows, start the first, and let it go as far as it can."""
    await deploy(runtime, workflow, *others)
    return await runtime.settle(await runtime.start(workflow, input))


async def pending(runtime, run, kind=None):
    page = await runtime.waits.list(run_id=run.id, status="pending", kinds=[kind] if kind else [])
    return page.data[::-1]


async def events(runtime, run, type=None):
    found = [event async for event in runtime.runs.events(run.id, follow=False)]
    return [event for event in found if type in (None, event.type)]


def code(result):
    return result.error and result.error.code


async def in_tool(runtime, model, function, agent="a"):
    """Have an agent call a function as its tool. Gives the run, and what its model was told."""
    await deploy(runtime, Agent(name=agent, tools=[tool(name="use")(function)]))
    model.script(call("use"), "Done")
    run = await runtime.settle(await runtime.send(agent, "Go"))
    return run, model.prompts[-1].messages[-1].content


async def in_step(runtime, function, *others):
    @workflow
    async def main():
        return await step(retries=1)(function)()

    return await launch(runtime, main, *others)
