"""`ambient.prompts`: each agent's catalogue of prompts, with immutable versions."""

import builtins
from collections.abc import Collection, Mapping
from datetime import datetime

from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.ids import checked_label, require_not_blank
from outlast.core.secrets import refuse_revealed
from outlast.core.templates import placeholders, render
from outlast.db.transaction import Tx
from outlast.services import versions
from outlast.services.service import Service, operation, write_operation
from outlast.services.versions import Version, VersionKey

MAX_PROMPT_CHARACTERS = 2**20


class Prompt(Record):
    """One version of a prompt."""

    key: str
    version: int
    text: str
    variables: list[str]
    published: bool
    author: str | None
    created_at: datetime

    @classmethod
    def of(cls, version: Version) -> "Prompt":
        return cls(
            text=version.value,
            variables=placeholders(version.value),
            published=version.current,
            **version.model_dump(include={"key", "version", "author", "created_at"}),
        )


class Prompts(Service):
    """The caller's catalogue of prompts. Each edit adds a version, and one version is published."""

    capability = "prompts.basic"

    @operation
    async def use(self, key: str, variables: Mapping[str, object] | None = None) -> str:
        """Return the published text of a prompt, with its variables filled in.

        Args:
            variables: A value for each `{{name}}` in the text. A missing value is an error.
        """
        return render(
            (await self._store.read(_get, self._address(key), None)).value, variables or {}
        )

    @operation
    async def get(self, key: str, version: int | None = None) -> Prompt:
        """Return the given version of a prompt, by default the published version."""
        return Prompt.of(await self._store.read(_get, self._address(key), version))

    @operation
    async def compile(
        self, template: Prompt | str, variables: Mapping[str, object] | None = None
    ) -> str:
        """Fill in the variables of any version or any text, for example for a preview.

        Args:
            variables: A value for each `{{name}}` in the text. A missing value is an error.
        """
        return render(template if isinstance(template, str) else template.text, variables or {})

    @operation
    async def list(self) -> builtins.list[Prompt]:
        """List the published version of each prompt, or its latest draft if none is published."""
        owner = self._scope.owner

        def shown(tx: Tx) -> builtins.list[Version]:
            found = [
                VersionKey("prompts", owner, key) for key in versions.keys_of(tx, "prompts", owner)
            ]
            return [versions.get(tx, a) or versions.history(tx, a, limit=1)[0] for a in found]

        return [Prompt.of(version) for version in await self._store.read(shown)]

    @operation
    async def history(self, key: str) -> builtins.list[Prompt]:
        """List all the versions of a prompt, the newest first."""
        if found := await self._store.read(versions.history, self._address(key)):
            return [Prompt.of(version) for version in found]
        raise _not_found(self._address(key), "There is no prompt")

    @write_operation
    async def create(
        self,
        key: str,
        text: str,
        *,
        publish: bool = True,
        force: bool = False,
        by: str | None = None,
    ) -> Prompt:
        """Add a new prompt. The error is `prompt_exists` if the key already has another text.

        Args:
            publish: Publish the text now. Otherwise it is saved as a draft.
            force: Allow an empty text to replace the published text.
            by: The author to record. By default, the id of the current run.
        """
        return await self._add(key, text, by, is_new=True, publish=publish, force=force)

    @write_operation
    async def update(
        self,
        key: str,
        text: str,
        *,
        publish: bool = False,
        force: bool = False,
        by: str | None = None,
    ) -> Prompt:
        """Add a version to an existing prompt.

        Args:
            publish: Publish the text now. Otherwise it is saved as a draft.
            force: Allow an empty text to replace the published text.
            by: The author to record. By default, the id of the current run.
        """
        return await self._add(key, text, by, is_new=False, publish=publish, force=force)

    @write_operation
    async def save(
        self,
        key: str,
        text: str,
        *,
        publish: bool = False,
        force: bool = False,
        by: str | None = None,
        if_version: int | None = None,
    ) -> Prompt:
        """Add a version to a prompt, and create the prompt if it does not exist.

        Args:
            publish: Publish the text now. Otherwise it is saved as a draft.
            force: Allow an empty text to replace the published text.
            by: The author to record. By default, the id of the current run.
            if_version: Give `version_conflict` unless this version is published, or 0 and none is.
        """
        return await self._add(
            key, text, by, is_new=None, publish=publish, force=force, if_version=if_version
        )

    @write_operation
    async def publish(
        self,
        key: str,
        version: int | None = None,
        *,
        force: bool = False,
        if_version: int | None = None,
    ) -> Prompt:
        """Publish a version, by default the latest.

        Args:
            force: Allow an empty text to replace the published text.
            if_version: Give `version_conflict` unless this version is published, or 0 and none is.
        """
        address, now = self._address(key), self._now

        def publish(tx: Tx) -> Version:
            versions.require_current(tx, address, if_version)
            latest = next((v.version for v in versions.history(tx, address, limit=1)), 1)
            chosen = _get(tx, address, latest if version is None else version)
            return _publish(tx, address, chosen, now, force)

        return Prompt.of(await self._store.write(publish))

    @write_operation
    async def rollback(
        self, key: str, *, force: bool = False, if_version: int | None = None
    ) -> Prompt:
        """Go back to the version that was published before the present one.

        Args:
            force: Allow an empty text to replace the published text.
            if_version: Give `version_conflict` unless this version is published, or 0 and none is.
        """
        address, now = self._address(key), self._now

        def roll_back(tx: Tx) -> Version:
            versions.require_current(tx, address, if_version)
            if (earlier := versions.previous(tx, address)) is None:
                raise _not_found(address, "There is no earlier published version of the prompt")
            _require_publishable(tx, address, earlier, force)
            return versions.roll_back(tx, address, earlier, now)

        return Prompt.of(await self._store.write(roll_back))

    def _address(self, key: str) -> VersionKey:
        label = checked_label("A prompt's key", key, "request_invalid")
        return VersionKey("prompts", self._scope.owner, label)

    async def _add(
        self,
        key: str,
        text: str,
        by: str | None,
        *,
        is_new: bool | None,
        publish: bool,
        force: bool,
        if_version: int | None = None,
    ) -> Prompt:
        address, now, author = self._address(key), self._now, by or self._author
        if not isinstance(text, str) or len(text) > MAX_PROMPT_CHARACTERS:
            problem = f"A prompt must be text of {MAX_PROMPT_CHARACTERS:,} characters at most."
            raise OutlastError("request_invalid", problem)
        refuse_revealed(text, f"The prompt {key!r}")

        def add(tx: Tx) -> Version:
            versions.require_current(tx, address, if_version)
            if not (earlier := versions.history(tx, address, limit=2)):
                require_not_blank("A prompt's key", key, "request_invalid")
            if is_new and [version.value for version in earlier] not in ([], [text]):
                raise OutlastError(
                    "prompt_exists", f"The prompt {key!r} exists. Update it instead."
                )
            if is_new is False and not earlier:
                raise _not_found(address, "There is no prompt")
            added = versions.add(tx, address, text, author, now, publish=False)
            return _publish(tx, address, added, now, force) if publish else added

        return Prompt.of(await self._store.write(add))


def _get(tx: Tx, address: VersionKey, version: int | None) -> Version:
    if found := versions.get(tx, address, version):
        return found
    which = "published version" if version is None else f"version {version}"
    raise _not_found(address, f"There is no {which} of the prompt")


def _publish(tx: Tx, address: VersionKey, version: Version, now: datetime, force: bool) -> Version:
    _require_publishable(tx, address, version, force)
    return versions.make_current(tx, address, version, now)


def _require_publishable(tx: Tx, address: VersionKey, version: Version, force: bool) -> None:
    declared = versions.get(tx, VersionKey("declared", address.owner, address.key))
    if declared and (
        problem := undeclared(address.owner, address.key, version.value, declared.value)
    ):
        raise OutlastError("prompt_invalid", f"{problem} Nothing was changed.")
    present = versions.get(tx, address)
    if present and present.value.strip() and not version.value.strip() and not force:
        raise OutlastError(
            "prompt_would_empty",
            f"This would replace the prompt {address.key!r} with an empty text. Nothing was "
            "changed. Publish it with force if that is what you want.",
        )


def _not_found(address: VersionKey, opening: str) -> OutlastError:
    owner = f"the agent '{address.owner}'" if address.owner else "the workspace"
    return OutlastError(
        "prompt_not_found", f"{opening} {address.key!r} in the catalogue of {owner}."
    )


def undeclared(agent: str, key: str, text: str, declared: Collection[str]) -> str | None:
    """Return an error message if the text uses variables that the agent does not declare."""
    if unknown := placeholders(text, except_for=declared):
        names = ", ".join(f"{{{{{name}}}}}" for name in unknown)
        return (
            f"The prompt {key!r} has {names}, which the agent '{agent}' does not declare in "
            "Instructions(variables=)."
        )
    return None
