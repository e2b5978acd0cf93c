"""`ambient.config`: versioned values. An agent's values override those of the workspace."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar, cast, overload

from pydantic import BaseModel, ValidationError

from outlast.core import url_policy
from outlast.core.callers import Partition
from outlast.core.codec import Codec, Json
from outlast.core.errors import OutlastError, explain, faults_in
from outlast.core.ids import checked_label, require_not_blank
from outlast.core.results import Result
from outlast.core.secrets import refuse_revealed
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.services import versions
from outlast.services.service import Service, checked_keys, operation, write_operation
from outlast.services.versions import WORKSPACE, Version, VersionKey

T = TypeVar("T")

_VALUE = Codec[Json](Json, "A config value")


class Config(Service):
    """Versioned config values. An agent's values override those of the workspace.

    Inside an agent, writes change that agent's values. Elsewhere they change the workspace's,
    unless the client comes from `for_agent`. A tenant's values override both, and its runs write
    only those.
    """

    capability = "config.read_write"

    @overload
    def get(self, /, key: str, type: type[T]) -> Coroutine[Any, Any, Result[T]]: ...
    @overload
    def get(self, /, key: str, type: Any = ...) -> Coroutine[Any, Any, Result[Any]]: ...
    @operation
    async def get(self, /, key: str, type: Any = Any) -> Any:
        """Return a value. The error is `config_not_found` if it is not set and has no default.

        Args:
            type: The type to validate and convert the value to, such as `int` or a Pydantic model.
        """
        value = (await self._required([key]))[key]
        try:
            return Codec[Any](type, f"The config value {key!r}").decode(value)
        except OutlastError as error:
            if error.code != "value_invalid":
                raise
            raise OutlastError("config_invalid", error.message) from None

    @operation
    async def get_many(self, keys: Sequence[str]) -> dict[str, Any]:
        """Return the values of all these keys, or an error that names the missing keys."""
        return await self._required(checked_keys(keys))

    @operation
    async def get_all(self) -> dict[str, Any]:
        """Return every value that the caller can read, including the defaults in `config.py`."""
        return await self._values(None)

    @write_operation
    async def set(
        self, key: str, value: object, *, by: str | None = None, if_version: int | None = None
    ) -> Version:
        """Set the caller's own value by adding a version. The next read returns it.

        Args:
            by: The author to record in the history. By default, the id of the current run.
            if_version: Give `version_conflict` unless this version is current, or 0 and none is.
        """
        require_not_blank("A config key", key, "config_invalid")
        address, encoded = self._address(key), await self._validated(key, value)
        author, now = by or self._author, self._now
        return await self._change(
            address,
            if_version,
            lambda tx: versions.add(tx, address, encoded, author, now, publish=True),
        )

    @write_operation
    async def unset(self, key: str, *, if_version: int | None = None) -> None:
        """Remove the caller's own value. Its history is kept. `if_version` is as for `set`."""
        address = self._address(key)
        if not await self._change(address, if_version, lambda tx: versions.withdraw(tx, address)):
            raise OutlastError("config_not_found", f"{key!r} is not set at that level.")

    @operation
    async def history(self, key: str) -> list[Version]:
        """List the versions of the caller's own value, the newest first."""
        if found := await self._store.read(versions.history, self._address(key)):
            return found
        raise OutlastError("config_not_found", f"{key!r} was never set at that level.")

    @write_operation
    async def rollback(
        self, key: str, version: int | None = None, *, if_version: int | None = None
    ) -> Version:
        """Make an earlier version current again.

        Args:
            version: A version number from `history`. By default, the one that was current before.
            if_version: Give `version_conflict` unless this version is current, or 0 and none is.
        """
        address = self._address(key)

        def find(tx: Tx) -> Version | None:
            previous = version is None
            return (
                versions.previous(tx, address) if previous else versions.get(tx, address, version)
            )

        if (target := await self._store.read(find)) is None:
            raise OutlastError("config_not_found", f"{key!r} has no such version to go back to.")
        await self._validated(key, target.value)
        return await self._change(
            address, if_version, lambda tx: versions.roll_back(tx, address, target, self._now)
        )

    async def _change(
        self, address: VersionKey, if_version: int | None, write: Callable[[Tx], T]
    ) -> T:
        """Apply a write, unless it makes the config of the workspace or of any agent invalid."""
        model = self._platform.config_model

        def change(tx: Tx) -> T:
            lock(tx, ["config"])
            versions.require_current(tx, address, if_version)
            tenant = Partition.split(address.owner)[0]
            owners = [WORKSPACE, address.owner, *versions.owners_in(tx, "config")]
            owners = [o for o in owners if not tenant or tenant.holds(Partition.split(o)[0])]
            before = {owner: _faults(tx, model, owner) for owner in owners}
            written = write(tx)
            for owner in owners:
                for at, fault in _faults(tx, model, owner) - before[owner]:
                    whose = _describe(owner)
                    problem = (
                        f"That would make the config of {whose} invalid. "
                        f"{at}{': ' * bool(at)}{fault}"
                    )
                    raise OutlastError("config_invalid", problem)
            return written

        return await self._store.write(change)

    def _address(self, key: str) -> VersionKey:
        label = checked_label("A config key", key, "config_invalid")
        return VersionKey("config", self._scope.levels[-1], label)

    async def _values(self, keys: Sequence[str] | None) -> dict[str, Json]:
        stored = await self._store.read(versions.current, "config", self._scope.levels, keys)
        model = self._platform.config_model
        defaults = _VALUE.encode(dict(model.model_construct())) if model else {}
        values: dict[str, Json] = defaults | {key: v.value for key, v in stored.items()}
        return values

    async def _required(self, keys: Sequence[str]) -> dict[str, Json]:
        values = await self._values(keys)
        if missing := [key for key in keys if key not in values]:
            raise OutlastError(
                "config_not_found",
                f"No config value is set for {', '.join(map(repr, missing)):.500}. Set one with "
                "`outlast config set KEY VALUE`.",
            )
        return {key: values[key] for key in keys}

    async def _validated(self, key: str, value: object) -> Json:
        if key == url_policy.CONFIG_KEY:
            try:
                url_policy.Rules.of(cast(list[str], value))
            except ValueError as error:
                raise OutlastError("config_invalid", f"That value is invalid: {error}.") from None
        elif model := self._platform.config_model:
            value = assigned(model, await self._values(None), key, value)
        encoded = _VALUE.encode(value)
        refuse_revealed(encoded, f"The config value {key!r}")
        return encoded


def _levels(owner: str) -> list[str]:
    tenant, agent = Partition.split(owner)
    return [WORKSPACE, agent, *([tenant.path, owner] if tenant else [])]


def _describe(owner: str) -> str:
    tenant, agent = Partition.split(owner)
    parts = [f"the agent '{agent}'" if agent else "", str(tenant or "")]
    return " in ".join(filter(None, parts)) or "the workspace"


def _faults(tx: Tx, model: type[BaseModel] | None, owner: str) -> set[tuple[str, str]]:
    if model is None:
        return set()
    stored = versions.current(tx, "config", _levels(owner), [*model.model_fields])
    try:
        model.model_validate({key: version.value for key, version in stored.items()}, by_name=True)
    except ValidationError as error:
        return {*faults_in(error, limit=None)}
    return set()


def assigned(model: type[BaseModel], others: dict[str, Json], key: str, value: object) -> object:
    """Validate one field's value with the model, even if other fields have no value yet."""
    if key not in model.model_fields:
        known = ", ".join(model.model_fields)
        raise OutlastError("config_invalid", f"There is no key {key!r}. The keys are: {known}.")
    values = {name: v for name, v in others.items() if name in model.model_fields} | {key: value}
    try:
        return getattr(model.model_validate(values, by_name=True), key)
    except ValidationError as error:
        # Report errors in this field, and errors of the whole model, which have no location. Errors
        # in other fields must not block this write.
        if any(fault["loc"][:1] in ((), (key,)) for fault in error.errors()):
            problem, faults = f"That value is invalid. {explain(error)}", dict(faults_in(error))
            raise OutlastError("config_invalid", problem, faults=faults) from None
    return Codec[Any](model.model_fields[key].annotation, f"The value of {key!r}").decode(value)
