"""The keys that encrypt secrets and sign URLs."""

import secrets

from filelock import FileLock

from outlast.core.errors import OutlastError
from outlast.services.disk import flush_to_disk, replacing
from outlast.services.environment import Environment


class Keyring:
    """The secret keys. The first encrypts and signs. The others only decrypt and verify."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._file = environment.data_dir / "secret.key"

    def require_given(self) -> None:
        if not self._environment.secret_key and not self._environment.database.startswith("sqlite"):
            raise OutlastError(
                "configuration_invalid",
                "Set OUTLAST_SECRET_KEY to the same long random text on every worker. On Postgres "
                "it cannot be generated.",
            )

    def all(self) -> list[bytes]:
        """Return the keys. They are read each time, because another process may rotate them."""
        self.require_given()
        given = self._environment.secret_key
        if not given and not self._file.exists():
            self._add(only_if_first=True)
        texts = [given.get_secret_value()] if given else []
        texts += self._file.read_text().split() if self._file.exists() else []
        texts += self._environment.earlier_keys
        return [text.strip().encode() for text in texts if text.strip()]

    def rotate(self) -> None:
        """Generate a new first key. Does nothing if the operator has set OUTLAST_SECRET_KEY."""
        if not self._environment.secret_key:
            self.all()
            self._add(only_if_first=False)

    def _add(self, *, only_if_first: bool) -> None:
        with FileLock(self._file.with_suffix(".lock")):
            earlier = self._file.read_text() if self._file.exists() else ""
            if earlier and only_if_first:
                return
            # The key must be on the disk before anything is encrypted with it.
            with replacing(self._file, private=True) as draft:
                draft.write_text(f"{secrets.token_urlsafe(32)}\n{earlier}")
                flush_to_disk(draft)
            flush_to_disk(self._file.parent)
