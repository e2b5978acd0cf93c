"""`ambient.sandboxes(name)`: a pool's sandboxes, and its images in object storage."""

import asyncio
import contextlib
import re
import tempfile
import time
from collections.abc import Sequence

from outlast.core.codec import dumps
from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import checked_label, derived_id, digest, new_id
from outlast.db.paging import MAX_PAGE
from outlast.durable.scope import current_step
from outlast.sandboxes import isolation
from outlast.sandboxes import store as sandboxes
from outlast.sandboxes.sandbox import MAX_SECONDS, Sandbox, discard, folder_of
from outlast.sandboxes.store import LiveSandbox, SandboxKey
from outlast.services.processes import checked_command
from outlast.services.scope import Scope
from outlast.services.service import Service, operation, write_operation
from outlast.services.storage import Bucket

IMAGES = "sandbox-images"
STALE_AFTER = 86_400
"""The age in seconds after which a folder that belongs to no sandbox is deleted."""


class Image(Service):
    """A snapshot of a sandbox's files, from which new sandboxes can start."""

    capability = "sandbox.pools"

    def __init__(self, scope: Scope, pool: str, id: str, cache_key: str | None = None) -> None:
        super().__init__(scope)
        self.pool, self.id, self.cache_key = pool, id, cache_key

    @write_operation
    async def delete(self) -> bool:
        """Delete the image, and return whether it existed."""
        return (await self._bucket.remove(self._key)).unwrap()

    @property
    def _bucket(self) -> Bucket:
        return Bucket(self._scope, IMAGES, shared=True)

    @property
    def _key(self) -> str:
        if not re.fullmatch(r"image_[0-9a-f]{24}", self.id):
            raise self._missing()
        return f"{self.pool}/{self.id}"

    def _missing(self) -> OutlastError:
        problem = f"The pool '{self.pool}' has no image {self.id!r:.100}."
        return OutlastError("sandbox_not_found", problem)

    async def _exists(self) -> bool:
        return bool((await self._bucket.list(self._key, limit=1)).unwrap().data)

    async def _save(self, sandbox: Sandbox) -> None:
        with tempfile.TemporaryFile() as archive:
            await sandbox._require(
                "Imaging", ["tar", "-cSzf", "-", "."], MAX_SECONDS, stdout=archive
            )
            archive.seek(0)
            described = {"cache_key": self.cache_key} if self.cache_key else {}
            (await self._bucket.upload_stream(self._key, archive, metadata=described)).unwrap()

    async def _restore(self, sandbox: Sandbox) -> None:
        if not await self._exists():
            raise self._missing()
        with tempfile.TemporaryFile() as archive:
            async for chunk in (await self._bucket.download_stream(self._key)).unwrap():
                await asyncio.to_thread(archive.write, chunk)
            archive.seek(0)
            await sandbox._require("Restoring", ["tar", "-xpzf", "-"], MAX_SECONDS, stdin=archive)


class Pool(Service):
    """Creates and deletes sandboxes, one for each session, and stores images of them."""

    capability = "sandbox.pools"

    def __init__(self, scope: Scope, name: str) -> None:
        super().__init__(scope)
        self.name = name

    def image(self, id: str) -> Image:
        """Return a handle to the image with this id. No lookup is made: `cache_key` is None."""
        return Image(self._scope, self.name, id)

    @write_operation
    async def create_sandbox(
        self,
        agent: str,
        session: str,
        *,
        image: Image | str | None = None,
        setup: Sequence[Sequence[str]] = (),
    ) -> Sandbox:
        """Return the session's sandbox, and create it if the session has none.

        Args:
            agent: The agent that owns the sandbox. Inside an agent, only its own name is allowed.
            session: The name of the session. A session has at most one sandbox in a pool.
            image: The image, or its id, that a new sandbox starts from. Giving an image is an error
                if the session already has a sandbox.
            setup: Commands that prepare a new sandbox. The pool caches the result as an image, so
                later sandboxes with the same `image` and `setup` do not run them again.
        """
        sandbox_key, commands = (
            self._sandbox_key(agent, session),
            [checked_command(each) for each in setup],
        )
        if isinstance(image, Image) and image.pool != self.name:
            raise UsageError(f"The image {image.id} is of the pool '{image.pool}'.")
        chosen = self.image(image) if isinstance(image, str) else image
        # A retry of the step gets the same id, so it finds the sandbox that it made from the image.
        step = current_step()
        own = (
            derived_id("sandbox", step.key_for(sandbox_key))
            if step and chosen
            else new_id("sandbox")
        )
        while True:
            live = await self._store.read(sandboxes.find, sandbox_key)
            if live and chosen and live.folder != own:
                problem = f"The session {session!r} has a live sandbox. Delete that first."
                raise OutlastError("sandbox_exists", problem)
            if live and folder_of(self._platform, live.folder).is_dir():
                return self._sandbox(live.folder)
            if made := await self._make(sandbox_key, own, live, chosen, commands):
                return made

    @write_operation
    async def delete_sandbox(self, agent: str, session: str) -> bool:
        """Delete a session's sandbox with its files, and return whether it existed."""
        folders = await self._store.write(
            sandboxes.remove, **vars(self._sandbox_key(agent, session))
        )
        await discard(self._platform, folders)
        return bool(folders)

    @write_operation
    async def create_image(self, sandbox: Sandbox, *, cache_key: str | None = None) -> Image:
        """Save a sandbox's files as an image.

        Args:
            cache_key: A name under which `find_image` finds the image later.
        """
        step = current_step()
        id = derived_id("image", step.key_for("image")) if step else new_id("image")
        image = self.image(id) if cache_key is None else self._for_key(cache_key)
        await image._save(sandbox)
        await self._store.write(sandboxes.imaged, sandbox.id, image.id)
        return image

    @operation
    async def find_image(self, cache_key: str) -> Image | None:
        """Return the newest image that was saved with this `cache_key`, or None."""
        return await self._cached(cache_key)

    @operation
    async def list_images(self) -> list[Image]:
        """List the pool's images."""
        return await self._images("")

    async def _make(
        self,
        sandbox_key: SandboxKey,
        id: str,
        lost: LiveSandbox | None,
        image: Image | None,
        setup: list[list[str]],
    ) -> Sandbox | None:
        """Build a sandbox, then assign it to the session. None if another caller was first."""
        await self._sweep()
        await discard(self._platform, [id])
        sandbox = self._sandbox(id, was_reset=lost is not None)
        isolation.prepare(folder_of(self._platform, sandbox.id), sandbox._pool)
        async with contextlib.AsyncExitStack() as undo:
            undo.push_async_callback(discard, self._platform, [sandbox.id])
            await sandbox._require_working()
            if lost and lost.image_id and await (last := self.image(lost.image_id))._exists():
                image, setup = last, []
            image = await self._fill(sandbox, image, setup)
            image_id = image.id if image else None
            new = LiveSandbox(
                **vars(sandbox_key), folder=sandbox.id, image_id=image_id, created_at=self._now
            )
            if not await self._store.write(sandboxes.replace, sandbox_key, lost, new):
                return None
            undo.pop_all()
        return sandbox

    async def _fill(
        self, sandbox: Sandbox, image: Image | None, setup: list[list[str]]
    ) -> Image | None:
        key = derived_id("setup", image and image.id, dumps(setup))
        if setup and (ready := await self._cached(key)):
            await ready._restore(sandbox)
            return ready
        if image:
            await image._restore(sandbox)
        for command in setup:
            await sandbox._require(f"The set-up {command}", command, MAX_SECONDS)
        if setup:
            await (image := self._for_key(key))._save(sandbox)
        return image

    async def _sweep(self) -> None:
        """Delete local folders whose sandbox moved to another machine or was deleted there."""
        named, before = await self._store.read(sandboxes.folders), time.time() - STALE_AFTER
        here = folder_of(self._platform, "").glob("sandbox_*")
        with contextlib.suppress(FileNotFoundError):
            stale = [f.stem for f in here if f.stem not in named and f.stat().st_ctime < before]
            await discard(self._platform, stale)

    def _sandbox_key(self, agent: str, session: str) -> SandboxKey:
        if self._scope.owner not in ("", agent):
            problem = f"The agent '{self._scope.owner}' cannot reach what {agent!r:.100} owns."
            raise OutlastError("forbidden", problem)
        names = (
            checked_label("An agent or a session", n, "request_invalid") for n in (agent, session)
        )
        return SandboxKey(self.name, *names)

    def _sandbox(self, id: str, *, was_reset: bool = False) -> Sandbox:
        return Sandbox(self._scope, self._platform.toml.pool(self.name), id, was_reset=was_reset)

    async def _images(self, prefix: str) -> list[Image]:
        bucket, own = Bucket(self._scope, IMAGES, shared=True), f"{self.name}/"
        return [
            Image(
                self._scope, self.name, each.key.removeprefix(own), each.metadata.get("cache_key")
            )
            for each in (await bucket.list(own + prefix, limit=MAX_PAGE)).unwrap().data
        ]

    async def _cached(self, cache_key: str) -> Image | None:
        alike = await self._images(_prefix(cache_key))
        return next((image for image in reversed(alike) if image.cache_key == cache_key), None)

    def _for_key(self, cache_key: str) -> Image:
        """Make a new image handle. Ids with the same cache key share a prefix and sort by age."""
        return Image(self._scope, self.name, _prefix(cache_key) + new_id("")[1:17], cache_key)


def _prefix(cache_key: str) -> str:
    return f"image_{digest(checked_label('A cache key', cache_key, 'request_invalid'))[:8]}"
