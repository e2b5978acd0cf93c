"""What is kept of a conversation's browser. It is encrypted, because its cookies are logins."""

import contextlib
from dataclasses import dataclass
from typing import Literal

from outlast.core.codec import Json, Record
from outlast.core.errors import OutlastError
from outlast.services.platform import Platform
from outlast.services.secrets.store import EncryptedSecret
from outlast.services.secrets.vault import Vault
from outlast.services.storage import Bucket

MAX_BYTES = 16 * 2**20

Action = Literal["click", "fill", "fill_secret", "select", "check", "upload", "press"]


class Entry(Record):
    """Something that was put into the page's forms. It has a secret's name, never its value."""

    action: Action
    label: str
    nth: int
    """Which of the elements with that label."""
    values: list[str]
    sha256: list[str] = []
    """Of the files of an upload."""


class SavedState(Record):
    """A stored format."""

    window_id: str = ""
    generation: int = 0
    storage: Json = None
    """Cookies, local storage and IndexedDB, as Playwright gives them."""
    url: str = ""
    can_reopen: bool = False
    entries: list[Entry] = []
    digest: str = ""
    refs: list[str] = []
    """Of the page as it was last seen, in its order."""


@dataclass(frozen=True)
class StateStore:
    platform: Platform
    bucket: Bucket
    key: str

    async def load(self) -> SavedState:
        """A state that no key opens any more counts as lost."""
        found = (await self.bucket.list(self.key, limit=1)).unwrap().data
        if not found:
            return SavedState()
        [stored], vault = found, Vault(self.platform.keys.all())
        data = (await self.bucket.download(self.key)).unwrap()
        key_id = stored.metadata.get("key", "")
        with contextlib.suppress(OutlastError):
            sealed = EncryptedSecret("browser", self.key, key_id, data, stored.updated_at)
            return SavedState.model_validate_json(vault.open(sealed))
        return SavedState(window_id="lost")

    async def save(self, state: SavedState) -> None:
        if len(plain := state.model_dump_json().encode()) > MAX_BYTES:
            cookies = {"cookies": state.storage["cookies"], "origins": []}
            plain = state.model_copy(update={"storage": cookies}).model_dump_json().encode()
        vault, now = Vault(self.platform.keys.all()), self.platform.clock.now()
        sealed = vault.seal("browser", self.key, plain, now)
        about = {"key": sealed.key_id}
        (await self.bucket.upload(self.key, sealed.ciphertext, metadata=about)).unwrap()
