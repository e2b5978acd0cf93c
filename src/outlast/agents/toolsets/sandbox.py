"""`sandbox_tools`: commands, code and files in the conversation's sandbox."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from outlast.agents.tool_context import require_areas
from outlast.agents.tools import AnyTool, Tool
from outlast.ambient_client.client import ambient
from outlast.core import key_prefixes
from outlast.core.errors import FatalError
from outlast.core.journal import Effect
from outlast.durable.scope import require_step

if TYPE_CHECKING:
    from outlast.sandboxes.sandbox import Sandbox
    from outlast.services.environment import Environment
    from outlast.services.workspace_file import WorkspaceFile

MAX_SHOWN = 20_000

RESET = (
    "The sandbox was reset to its last image, because this run moved to another machine. Later "
    "files are gone. This call did nothing: make it again if it still makes sense."
)
_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": "/tmp", "USER": "agent"}

Seconds = Annotated[float, Field(gt=0, le=600)]


def sandbox_tools(pool: str = "default", *, setup: Sequence[Sequence[str]] = ()) -> list[AnyTool]:
    """Return tools to run commands and Python, and to read and write files, in a sandbox.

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
    def __init__(self, pool: str, method: Callable[..., Any], effect: Effect) -> None:
        name = f"sandbox_{method.__name__}"
        super().__init__(method, name=name, effect=effect, retries=0, timeout=None)
        self._pool = pool

    def require(self, environment: "Environment", toml: "WorkspaceFile") -> None:
        from outlast.sandboxes.isolation import find_bubblewrap

        if toml.pool(self._pool).kind == "bubblewrap":
            find_bubblewrap()


class _Box:
    def __init__(self, pool: str, setup: Sequence[Sequence[str]]) -> None:
        self._pool, self._setup = pool, setup

    async def shell(self, command: str, timeout: Seconds = 60) -> str:
        """Run a shell command in your sandbox. Files in its folder last; processes do not."""
        return await self._run(["sh", "-c", command], "", timeout)

    async def python(self, code: str, timeout: Seconds = 60) -> str:
        """Run a Python script in your sandbox. Print what you want to see."""
        return await self._run(["python3", "-u", "-"], code, timeout)

    async def read(self, path: str) -> str:
        """Read a text file of the sandbox."""
        content = (await (await self._sandbox()).read_file(path)).unwrap()
        return _clipped(content.decode(errors="replace"))

    async def write(self, path: str, content: str) -> str:
        """Create or replace a file in the sandbox."""
        (await (await self._sandbox()).write_file(path, content)).unwrap()
        return f"Wrote {path}."

    async def _run(self, command: list[str], stdin: str, timeout: float) -> str:
        sandbox = await self._sandbox()
        done = (await sandbox.exec(command, timeout=timeout, env=_ENV, stdin=stdin)).unwrap()
        end = f"Stopped after {timeout:g} s" if done.timed_out else f"Exit code {done.exit_code}"
        return f"{_clipped(done.output)}\n[{end}{', output cut short' * done.truncated}]".lstrip()

    async def _sandbox(self) -> "Sandbox":
        agent, area = require_step().origin.name, require_areas("A sandbox").state
        pool = ambient.sandboxes(self._pool)
        sandbox = (
            await pool.create_sandbox(agent, key_prefixes.name_of(area), setup=self._setup)
        ).unwrap()
        if sandbox.was_reset:
            raise FatalError(RESET)
        return sandbox


def _clipped(text: str) -> str:
    half, over = MAX_SHOWN // 2, len(text) - MAX_SHOWN
    return f"{text[:half]}\n[{over:,} characters left out]\n{text[-half:]}" if over > 0 else text
