"""A handler's sandboxes and images. Each operation on them is one step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from outlast.agents.handler.effects import as_step
from outlast.ambient_client.client import ambient
from outlast.core.durations import Duration
from outlast.core.errors import OutlastError
from outlast.core.fingerprints import fingerprint
from outlast.core.journal import Effect
from outlast.durable.steps import check_options
from outlast.services.processes import CommandResult

if TYPE_CHECKING:
    from outlast.sandboxes.sandbox import Sandbox


@dataclass(frozen=True)
class ImageSteps:
    """A saved image of a sandbox, as a handler sees it."""

    _pool: str
    id: str
    cache_key: str | None = None

    async def delete(self) -> None:
        """Delete the image."""

        async def delete() -> None:
            (await ambient.sandboxes(self._pool).image(self.id).delete()).unwrap()

        await as_step("delete image", self.id, delete, None)


@dataclass(frozen=True)
class PoolSteps:
    """A sandbox pool, as `ctx.sandbox_pool` returns it. Its async methods are steps."""

    name: str
    _agent: str
    _session: str

    def image(self, id: str) -> ImageSteps:
        """Return a handle to the image with this id."""
        return ImageSteps(self.name, id)

    async def create_sandbox(
        self, *, image: ImageSteps | str | None = None, setup: Sequence[Sequence[str]] = ()
    ) -> "SandboxSteps":
        """Return this session's sandbox, and create it if needed.

        Args:
            image: The image, or its id, that a new sandbox starts from. This is an error if the
                session already has a sandbox.
            setup: Commands that prepare a new sandbox, each as a program and its arguments.
        """
        image_id = image.id if isinstance(image, ImageSteps) else image

        async def create() -> tuple[str, bool]:
            pool = ambient.sandboxes(self.name)
            made = await pool.create_sandbox(
                self._agent, self._session, image=image_id, setup=setup
            )
            return made.unwrap().id, made.unwrap().was_reset

        asked = {"pool": self.name, "image": image_id, "setup": setup}
        return SandboxSteps(self, *await as_step("create sandbox", asked, create, tuple[str, bool]))

    async def create_image(
        self, sandbox: "SandboxSteps", *, cache_key: str | None = None
    ) -> ImageSteps:
        """Save a sandbox as an image. `find_image` can find it later by `cache_key`."""

        async def create() -> str:
            pool, live = ambient.sandboxes(self.name), await sandbox._live()
            return (await pool.create_image(live, cache_key=cache_key)).unwrap().id

        return ImageSteps(
            self.name, await as_step("create image", cache_key, create, str), cache_key
        )

    async def find_image(self, cache_key: str) -> ImageSteps | None:
        """Return the image that was saved with this cache key, or None."""

        async def find() -> str:
            found = (await ambient.sandboxes(self.name).find_image(cache_key)).unwrap()
            return found.id if found else ""

        id = await as_step("find image", cache_key, find, str, "read")
        return ImageSteps(self.name, id, cache_key) if id else None


@dataclass(frozen=True)
class SandboxSteps:
    """A session's sandbox, as a handler sees it. Each method is one step."""

    _pool: PoolSteps
    id: str
    was_reset: bool

    async def exec(
        self,
        command: Sequence[str],
        *,
        timeout: Duration = 60,
        env: Mapping[str, str] | None = None,
        stdin: str = "",
        effect: Effect = "once",
    ) -> CommandResult:
        """Run a program in the sandbox.

        Args:
            command: The program and its arguments.
            effect: `once` (never repeated after a crash), `idempotent` or `read`.
        """

        async def run() -> CommandResult:
            live = await self._live()
            return (await live.exec(command, timeout=timeout, env=env, stdin=stdin)).unwrap()

        check_options("command", effect, 0)
        return await as_step(
            "exec", {"command": command, "stdin": stdin}, run, CommandResult, effect
        )

    async def read_file(self, path: str) -> bytes:
        """Return the content of a file in the sandbox."""

        async def read() -> bytes:
            return (await (await self._live()).read_file(path)).unwrap()

        return await as_step("read file", path, read, bytes, "read")

    async def write_file(self, path: str, content: str | bytes) -> None:
        """Create or replace a file in the sandbox."""

        async def write() -> None:
            (await (await self._live()).write_file(path, content)).unwrap()

        await as_step("write file", {"path": path, "content": fingerprint(content)}, write, None)

    async def delete(self) -> None:
        """Delete the sandbox."""

        async def delete() -> None:
            (await ambient.sandboxes(self._pool.name)._sandbox(self.id).delete()).unwrap()

        await as_step("delete sandbox", self.id, delete, None)

    async def _live(self) -> "Sandbox":
        if (sandbox := ambient.sandboxes(self._pool.name)._sandbox(self.id))._is_here:
            return sandbox
        problem = "The sandbox was deleted, or is on another machine. Call create_sandbox again."
        raise OutlastError("sandbox_not_found", problem)
