"""`sandbox_tools`: commands, code and files in the conversation's sandbox."""

import contextlib
import copy
import mimetypes
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from outlast.agents.built_in import results
from outlast.agents.built_in.contents import content_of
from outlast.agents.tool_context import current_folder, require_areas
from outlast.agents.tools import AnyTool, Tool
from outlast.ambient_client.client import ambient
from outlast.core import key_prefixes
from outlast.core.errors import FatalError
from outlast.core.files import IMAGES, File
from outlast.core.journal import Effect
from outlast.durable.scope import require_step
from outlast.services.scope import step_platform

if TYPE_CHECKING:
    from outlast.agents.toolsets.sandbox_sync import Changes
    from outlast.sandboxes.sandbox import Sandbox
    from outlast.services.environment import Environment
    from outlast.services.workspace_file import WorkspaceFile

MAX_IMAGES = 4
"""The model is shown this many of the images that one command has made."""

REBUILT = "[The sandbox was made anew on another machine. It has your saved files, and no others.]"
_ENV = {
    "PATH": "/usr/local/bin:/usr/bin:/bin:/opt/packages/bin",
    "LANG": "C.UTF-8",
    "HOME": "/tmp",
    "USER": "agent",
    "OPENBLAS_NUM_THREADS": "1",  # A thread for each core would use up a pool's limits.
}

Seconds = Annotated[float, Field(gt=0)]
Output = str | dict[str, str | list[File]]


def sandbox_tools(pool: str = "default", *, setup: Sequence[Sequence[str]] = ()) -> list[AnyTool]:
    """Return tools to run commands and Python in a sandbox, on the conversation's files.

    Args:
        pool: The name of a sandbox pool, from `[sandboxes]` in `outlast.toml`.
        setup: Commands that prepare each new sandbox. They run once, and the resulting image is
            cached.
    """
    box = _Box(pool, setup)
    effects: dict[Callable[..., Any], Effect] = {
        box.shell: "once",
        box.python: "once",
        box.read: "read",
        box.write: "idempotent",
    }
    return [_SandboxTool(pool, method, effect) for method, effect in effects.items()]


class _SandboxTool(Tool[..., Any]):
    has_sandbox = True

    def __init__(self, pool: str, method: Callable[..., Any], effect: Effect) -> None:
        name = f"sandbox_{method.__name__}"
        super().__init__(method, name=name, effect=effect, retries=0, timeout=None)
        self._pool = pool

    def require(self, environment: "Environment", toml: "WorkspaceFile") -> None:
        from outlast.sandboxes.isolation import find_bubblewrap
        from outlast.sandboxes.packages import find_python

        if (pool := toml.pool(self._pool)).kind == "bubblewrap":
            find_bubblewrap()
        if pool.packages:
            find_python()

    async def described(self) -> AnyTool:
        packages = step_platform().toml.pool(self._pool).packages
        if not packages or self.name != "sandbox_python":
            return self
        told = copy.copy(self)
        about = f"{self.description} It has {', '.join(packages)}."
        told.spec = self.spec.model_copy(update={"description": about})
        return told


class _Box:
    def __init__(self, pool: str, setup: Sequence[Sequence[str]]) -> None:
        self._pool, self._setup = pool, setup

    async def shell(self, command: str, timeout: Seconds = 60) -> Output:
        """Run a shell command, with no network. Your files are its working folder."""
        return await self._run(["sh", "-c", command], "", timeout)

    async def python(self, code: str, timeout: Seconds = 60) -> Output:
        """Run a Python script among your files. Print what you want to see."""
        return await self._run(["python3", "-u", "-"], code, timeout)

    async def read(self, path: str) -> str | File:
        """Read one of your files."""
        async with self._sandbox() as (sandbox, _):
            data = (await sandbox.read_file(_inside(path))).unwrap()
        content = await content_of(path, data)
        return (
            content if isinstance(content, File) else results.ends_of(content, results.MAX_OUTPUT)
        )

    async def write(self, path: str, content: str) -> str:
        """Create or replace one of your files."""
        async with self._sandbox() as (sandbox, _):
            (await sandbox.write_file(_inside(path), content)).unwrap()
        return f"Wrote {path}."

    async def _run(self, command: list[str], stdin: str, timeout: float) -> Output:
        if timeout > max(longest := step_platform().toml.pool(self._pool).timeout, 60):
            raise FatalError(f"Nothing was run. timeout may be {longest:g} seconds at most.")
        timeout, listener = min(timeout, longest), results.output_events()
        async with self._sandbox() as (sandbox, changes):
            ran = sandbox.exec(command, timeout=timeout, env=_ENV, stdin=stdin, on_output=listener)
            done = (await ran).unwrap()
        output = await results.command_output("stdout", done.stdout)
        output += await results.command_output("stderr", done.stderr)
        end = f"Stopped after {timeout:g} s" if done.timed_out else f"Exit code {done.exit_code}"
        lines = [
            *[REBUILT] * sandbox.was_reset,
            *_named("Could not be copied into the sandbox", changes.not_copied),
            output,
            *_named("Saved", changes.saved),
            *_named("Not saved, for their names, size or number", changes.not_saved),
            f"[{end}]",
        ]
        text, images = "\n".join(filter(None, lines)), await _images_among(changes.saved)
        return {"output": text, "images": images} if images else text

    @contextlib.asynccontextmanager
    async def _sandbox(self) -> AsyncIterator[tuple["Sandbox", "Changes"]]:
        from outlast.agents.toolsets.sandbox_sync import synced

        agent, area = require_step().origin.name, require_areas("A sandbox").state
        pool = ambient.sandboxes(self._pool)
        sandbox = (
            await pool.create_sandbox(agent, key_prefixes.name_of(area), setup=self._setup)
        ).unwrap()
        async with synced(sandbox, current_folder()) as changes:
            yield sandbox, changes


def _inside(path: str) -> str:
    return current_folder().path_of(path.removeprefix(f"{key_prefixes.SANDBOX_HOME}/"))[1:]


def _named(what: str, paths: Sequence[str]) -> list[str]:
    more = f", and {len(paths) - 20:,} more" if paths[20:] else ""
    return [f"[{what}: {', '.join(path[1:] for path in paths[:20])}{more}]"] if paths else []


async def _images_among(paths: Sequence[str]) -> list[File]:
    images = []
    for path in [each for each in paths if mimetypes.guess_type(each)[0] in IMAGES][:MAX_IMAGES]:
        with contextlib.suppress(ValueError, FileNotFoundError):
            images.append(await content_of(path, await current_folder().read(path)))
    return [image for image in images if isinstance(image, File)]
