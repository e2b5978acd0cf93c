"""What a handler does to the world, each as one step: connections, sandboxes and analytics."""

import base64
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from outlast.connect.blocks import call_connector
from outlast.connect.errors import ConnectionRateLimitError
from outlast.core.codec import Codec, Json
from outlast.core.durations import Duration
from outlast.core.errors import OutlastError, RetryableError
from outlast.core.fingerprints import fingerprint
from outlast.core.journal import Effect
from outlast.core.secrets import refuse_revealed
from outlast.durable.awaiting import must_be_awaited
from outlast.durable.commands import Work
from outlast.durable.scope import require_body
from outlast.durable.steps import check_options
from outlast.services.analytics import fields_of
from outlast.services.client import ambient
from outlast.services.processes import CommandResult

if TYPE_CHECKING:
    from outlast.services.sandboxes.sandbox import Sandbox

T = TypeVar("T")

_ARGUMENTS = Codec[dict[str, Json]](dict[str, Json], "The arguments")


async def journalled(
    name: str,
    input: Json,
    perform: Callable[[], Awaitable[T]],
    hint: type[T] | None,
    effect: Effect = "idempotent",
    retries: int = 8,
) -> T:
    """One step, known by its name and its input. Only a transient error is retried."""
    codec = Codec[T](hint, f"The result of {name}")

    async def encoded() -> Json:
        refuse_revealed(input, f"The input of {name}")
        return codec.encode(await perform())

    work = Work(name=name, fingerprint=fingerprint(input), input=input, perform=encoded)
    work.decode, work.effect, work.retries, work.retry_any_error = (
        codec.decode,
        effect,
        retries,
        False,
    )
    result: T = await require_body(f"ctx's {name}").issue(work)
    return result


async def invoke(binding: str, operation: str, given: Mapping[str, object], effect: Effect) -> Any:
    check_options("call", effect, 0)
    arguments = _ARGUMENTS.encode(given)

    async def call() -> Json:
        try:
            result = await call_connector(binding, operation, arguments)
        except ConnectionRateLimitError as error:
            raise RetryableError(error.message, retry_after=error.retry_after) from None
        return base64.b64encode(result).decode() if isinstance(result, bytes) else result

    return await journalled(f"{binding}.{operation}"[:200], arguments, call, Json, effect, 3)


class Analytics:
    @must_be_awaited
    async def emit(self, event: BaseModel) -> None:
        fields, frozen = fields_of(event), event.model_copy(deep=True)

        async def emit() -> None:
            (await ambient.analytics.emit(frozen)).unwrap()

        await journalled(f"emit {type(event).__name__}", fields, emit, None)


@dataclass(frozen=True)
class ImageSteps:
    _pool: str
    id: str
    cache_key: str | None = None

    async def delete(self) -> None:
        async def delete() -> None:
            (await ambient.sandboxes(self._pool).image(self.id).delete()).unwrap()

        await journalled("delete image", self.id, delete, None)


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
        return SandboxSteps(
            self, *await journalled("create sandbox", asked, create, tuple[str, bool])
        )

    async def create_image(
        self, sandbox: "SandboxSteps", *, cache_key: str | None = None
    ) -> ImageSteps:
        async def create() -> str:
            pool, live = ambient.sandboxes(self.name), await sandbox._live()
            return (await pool.create_image(live, cache_key=cache_key)).unwrap().id

        return ImageSteps(
            self.name, await journalled("create image", cache_key, create, str), cache_key
        )

    async def find_image(self, cache_key: str) -> ImageSteps | None:
        async def find() -> str:
            found = (await ambient.sandboxes(self.name).find_image(cache_key)).unwrap()
            return found.id if found else ""

        id = await journalled("find image", cache_key, find, str, "read")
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
        return await journalled(
            "exec", {"command": command, "stdin": stdin}, run, CommandResult, effect
        )

    async def read_file(self, path: str) -> bytes:
        async def read() -> bytes:
            return (await (await self._live()).read_file(path)).unwrap()

        return await journalled("read file", path, read, bytes, "read")

    async def write_file(self, path: str, content: str | bytes) -> None:
        async def write() -> None:
            (await (await self._live()).write_file(path, content)).unwrap()

        await journalled("write file", {"path": path, "content": fingerprint(content)}, write, None)

    async def delete(self) -> None:
        async def delete() -> None:
            (await ambient.sandboxes(self._pool.name)._sandbox(self.id).delete()).unwrap()

        await journalled("delete sandbox", self.id, delete, None)

    async def _live(self) -> "Sandbox":
        if (sandbox := ambient.sandboxes(self._pool.name)._sandbox(self.id))._is_here:
            return sandbox
        problem = "The sandbox was deleted, or is on another machine. Call create_sandbox again."
        raise OutlastError("sandbox_not_found", problem)
