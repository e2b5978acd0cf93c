"""A handler's sandboxes and images. Each thing that it does with them is one step."""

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
    _pool: str
    id: str
    cache_key: str | None = None

    async def delete(self) -> None:
        async def delete() -> None:
            (await ambient.sandboxes(self._pool).image(self.id).delete()).unwrap()

        await as_step("delete image", self.id, delete, None)


@dataclass(frozen=True)
class PoolSteps:
    name: str
    _agent: str
    _session: str

    def image(self, id: str) -> ImageSteps:
        return ImageSteps(self.name, id)

    async def create_sandbox(
        self, *, image: ImageSteps | str | None = None, setup: Sequence[Sequence[str]] = ()
    ) -> "SandboxSteps":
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
        async def create() -> str:
            pool, live = ambient.sandboxes(self.name), await sandbox._live()
            return (await pool.create_image(live, cache_key=cache_key)).unwrap().id

        return ImageSteps(
            self.name, await as_step("create image", cache_key, create, str), cache_key
        )

    async def find_image(self, cache_key: str) -> ImageSteps | None:
        async def find() -> str:
            found = (await ambient.sandboxes(self.name).find_image(cache_key)).unwrap()
            return found.id if found else ""

        id = await as_step("find image", cache_key, find, str, "read")
        return ImageSteps(self.name, id, cache_key) if id else None


@dataclass(frozen=True)
class SandboxSteps:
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
        async def run() -> CommandResult:
            live = await self._live()
            return (await live.exec(command, timeout=timeout, env=env, stdin=stdin)).unwrap()

        check_options("command", effect, 0)
        return await as_step(
            "exec", {"command": command, "stdin": stdin}, run, CommandResult, effect
        )

    async def read_file(self, path: str) -> bytes:
        async def read() -> bytes:
            return (await (await self._live()).read_file(path)).unwrap()

        return await as_step("read file", path, read, bytes, "read")

    async def write_file(self, path: str, content: str | bytes) -> None:
        async def write() -> None:
            (await (await self._live()).write_file(path, content)).unwrap()

        await as_step("write file", {"path": path, "content": fingerprint(content)}, write, None)

    async def delete(self) -> None:
        async def delete() -> None:
            (await ambient.sandboxes(self._pool.name)._sandbox(self.id).delete()).unwrap()

        await as_step("delete sandbox", self.id, delete, None)

    async def _live(self) -> "Sandbox":
        if (sandbox := ambient.sandboxes(self._pool.name)._sandbox(self.id))._is_here:
            return sandbox
        problem = "The sandbox was deleted, or is on another machine. Call create_sandbox again."
        raise OutlastError("sandbox_not_found", problem)
