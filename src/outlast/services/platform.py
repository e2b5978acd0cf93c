"""The connections that a client uses. A runtime has one set, and so does a standalone script."""

import asyncio
import functools
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from pydantic import BaseModel

from outlast.client.api import AsyncApi
from outlast.core.clock import Clock
from outlast.core.contract import SERVED, Capability, Contract
from outlast.core.errors import OutlastError, RetryableError
from outlast.core.ids import new_id
from outlast.core.signed_urls import UrlSigner
from outlast.db import markers, schema
from outlast.db.database import Database
from outlast.db.transaction import Tx
from outlast.engine.run_hooks import Cleanup
from outlast.models.registry import ModelRegistry
from outlast.services.conventions import config_model
from outlast.services.environment import Environment
from outlast.services.handshake import Handshake, fetch_contract
from outlast.services.keyring import Keyring
from outlast.services.model_setup import models_of
from outlast.services.objects import consistency as shared_objects
from outlast.services.workspace_file import WorkspaceFile

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

    from outlast.engine.engine import Engine
    from outlast.services.objects.blobs import Blobs

ABANDONED_AFTER = timedelta(hours=1)
"""An upload counts as abandoned when nothing has been written to it for this long."""
_DISCARDED = "discarded blobs"

R = TypeVar("R", bound="Resource")


class Resource:
    """What a feature keeps in memory for as long as a platform is open, such as a browser."""

    def __init__(self, platform: "Platform") -> None:
        pass

    async def close(self) -> None:
        pass


class Platform:
    """What all the services share: configuration, the database, the object store and models."""

    def __init__(
        self, root: Path, environment: Environment, toml: WorkspaceFile, clock: Clock
    ) -> None:
        self.root = self.code_root = root
        """The two differ if the code is that of a stored release."""
        self.environment = environment
        self.toml = toml
        self.clock = clock
        self.engine: Engine | None = None
        """Set inside a runtime. Elsewhere, runs are reached over HTTP."""
        self.app_engine: AsyncEngine | None = None
        """The author's database, once it has been used."""
        self.store = Database(
            environment.database, patience=max(environment.lease / 2, 2), pool=environment.pool_size
        )
        self.keys = Keyring(environment)
        self.links = UrlSigner(environment.url, self.keys.all)
        self.models = self._new_models()
        self.remote = AsyncApi(environment.url, environment.key)
        self.handshake = Handshake(environment, self._fetch_contract)
        self._resources: dict[type[Resource], Resource] = {}
        self._is_migrated = self._has_objects = False
        self._loop: asyncio.AbstractEventLoop | None = None

    @classmethod
    def standalone(cls, config: Mapping[str, object]) -> "Platform":
        """Create a platform for a script with no runtime. `config` comes from `create_client`."""
        fields = {name: field.alias or name for name, field in Environment.model_fields.items()}
        root = Path(str(config.get("workspace", "."))).expanduser().resolve()
        overrides = {fields[name]: str(value) for name, value in config.items() if name in fields}
        return cls(root, Environment.of(root, **overrides), WorkspaceFile.read(root), Clock())

    def reconfigure(self, environment: Environment, toml: WorkspaceFile) -> None:
        """Apply the settings that a reload may change. The database and storage do not change."""
        names = {"model", "embedding_model", "provider", "provider_url", "provider_key"}
        names |= {"allowed_hosts", "cors_origins"}
        live = environment.model_dump(include=names)
        self.environment, self.toml = self.environment.model_copy(update=live), toml
        self.handshake.forget()
        self.models.forget()
        vars(self).pop("config_model", None)

    def contract(self) -> Contract:
        return Contract.offering([c for c in SERVED if self.toml.capabilities.get(c, True)])

    async def enter(self, capability: Capability) -> None:
        """Raise unless the runtime offers the capability and has set up this database."""
        self._follow_loop()
        await self.handshake.require(capability)
        if self.engine is None and not self._is_migrated:
            there = self.environment.database_url or self.environment.database_file.exists()
            if not there or await self.store.read(schema.version) != schema.HEAD:
                raise OutlastError(
                    "configuration_invalid",
                    f"No runtime of this release has set up the database of {self.root}. Run this "
                    "in the workspace's folder, or give it the runtime's OUTLAST_DATABASE_URL.",
                )
            self._is_migrated = True
        if self.engine is None and capability == "storage.objects" and not self._has_objects:
            await self.require_same_objects()
            self._has_objects = True

    async def require_same_objects(self) -> None:
        if not self.store.is_sqlite:
            await shared_objects.require_same_objects(self.store, self.blobs)

    async def remove_partial_uploads(self) -> None:
        if self.environment.storage_url or (self.environment.data_dir / "objects").exists():
            await self.blobs.remove_partial(self.clock.now() - ABANDONED_AFTER)

    def verify_link(self, permission: list[str], expires: int, signature: str) -> None:
        self.links.verify(permission, expires, signature, self.clock.now())

    def wake_workers(self) -> None:
        if self.engine:
            self.engine.context.announce()

    @cached_property
    def blobs(self) -> "Blobs":
        from outlast.services.objects.blobs import Blobs

        return Blobs(self.environment)

    def resource(self, kind: type[R]) -> R:
        """Return this platform's only instance of a resource class, creating it on first use."""
        if kind not in self._resources:
            self._resources[kind] = kind(self)
        return cast(R, self._resources[kind])

    def provide(self, resource: Resource) -> None:
        """Add a resource that needs more than the platform to be made."""
        self._resources[type(resource)] = resource

    def discarding(self, tx: Tx, blob_ids: Sequence[str]) -> Cleanup:
        """Return a cleanup that deletes the blobs whose rows this transaction has removed.

        They are noted in the transaction, so `finish_discarding` deletes them after a crash.
        """
        noted = {new_id(_DISCARDED): blob_ids} if blob_ids else {}
        for marker in noted:
            markers.put(tx, marker, blob_ids)
        return functools.partial(self._discard, noted)

    async def finish_discarding(self) -> None:
        await self._discard(noted := await self.store.read(markers.with_prefix, _DISCARDED))
        if noted and noted.keys() & await self.store.read(markers.with_prefix, _DISCARDED):
            raise RetryableError("The object store has not deleted some files. The log says why.")

    async def _discard(self, noted: Mapping[str, Sequence[str]]) -> None:
        for marker, blob_ids in noted.items():
            is_gone = [await self.blobs.discard(blob_id) for blob_id in blob_ids]
            if all(is_gone):
                await self.store.write(markers.remove, marker)

    @cached_property
    def config_model(self) -> type[BaseModel] | None:
        return config_model(self.code_root)

    async def close(self) -> None:
        for resource in reversed([*self._resources.values()]):
            await resource.close()
        await self.models.close()
        if self.app_engine:
            await self.app_engine.dispose()
        await self.store.close()

    def _new_models(self) -> ModelRegistry:
        return models_of(lambda: (self.environment, self.toml), self.clock, self.store)

    async def _fetch_contract(self) -> Contract:
        return self.contract() if self.engine else await fetch_contract(self.remote)

    def _follow_loop(self) -> None:
        """Drop connections whose event loop has closed. A script may call `asyncio.run` twice."""
        if self._loop is None or self._loop.is_closed():
            if self._loop:
                self.models = self._new_models()
                if self.app_engine:
                    self.app_engine.sync_engine.dispose(close=False)
            self._loop = asyncio.get_running_loop()
