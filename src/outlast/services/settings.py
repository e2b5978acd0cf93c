"""`ambient.settings`: the workspace's options, which an operator picks and code only reads."""

from typing import Annotated

from pydantic import AfterValidator, Field

from outlast.core.codec import Json, Record
from outlast.core.errors import OutlastError
from outlast.core.schedules import zone_named
from outlast.db.transaction import Tx
from outlast.services import versions
from outlast.services.config import assigned
from outlast.services.platform import Platform
from outlast.services.service import Service, operation
from outlast.services.versions import WORKSPACE, VersionKey


def _zone(name: str) -> str:
    try:
        return str(zone_named(name))
    except OutlastError as error:
        raise ValueError(error.message) from None


Name = Annotated[str, Field(min_length=1, max_length=200)]

_FALLBACK = "What ambient.ai uses unless it is given a model."


class WorkspaceSettings(Record):
    name: Name = Field(description="What the Studio calls this workspace.")
    timezone: Annotated[str, AfterValidator(_zone)] = Field(
        default="UTC", description="In which the Studio shows times and counts days."
    )
    chat_model: Name = Field(default="default", description=_FALLBACK)
    embedding_model: Name | None = Field(
        default=None,
        description="For ambient.rag and ambient.ai, in place of the binding embedding.",
    )
    image_model: Name | None = Field(default=None, description=_FALLBACK)


class Settings(Service):
    """The workspace's settings. An operator changes them, and code can only read them."""

    capability = "config.read_write"

    @operation
    async def get_all(self) -> WorkspaceSettings:
        """Return all the settings, with the defaults for those that are not set."""
        return await read_settings(self._platform)

    @operation
    async def get(self, key: str) -> str | None:
        """Return one setting.

        Args:
            key: `name`, `timezone`, `chat_model`, `embedding_model` or `image_model`.
        """
        values: dict[str, str | None] = (await read_settings(self._platform)).model_dump()
        if key not in values:
            problem = f"There is no setting {key!r:.200}. The settings are: {', '.join(values)}."
            raise OutlastError("config_not_found", problem)
        return values[key]


async def read_settings(platform: Platform) -> WorkspaceSettings:
    stored = await platform.store.read(versions.current, "settings", [WORKSPACE])
    values = {key: version.value for key, version in stored.items()}
    return WorkspaceSettings.model_validate({"name": platform.root.name or "/", **values})


async def change_setting(
    platform: Platform, key: str, value: Json, by: str | None, if_version: int | None = None
) -> None:
    await platform.enter(Settings.capability)
    checked = assigned(WorkspaceSettings, (await read_settings(platform)).model_dump(), key, value)
    address = VersionKey("settings", WORKSPACE, key)

    def change(tx: Tx) -> None:
        versions.require_current(tx, address, if_version)
        versions.add(tx, address, checked, by, platform.clock.now(), publish=True)

    await platform.store.write(change)
