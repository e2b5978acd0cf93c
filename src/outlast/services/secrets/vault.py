"""Encrypting and decrypting stored secrets."""

import os
from collections.abc import Sequence
from datetime import datetime

from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.services.secrets import store as secrets
from outlast.services.secrets.store import EncryptedSecret

_NONCE = 12


class Vault:
    """AES-256-GCM, bound to the owner and the name so that rows cannot be swapped."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        # Imported here, because a worker that uses no secret saves 6 MiB.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        derived = (HKDF(SHA256(), 40, None, b"outlast secrets").derive(k) for k in keys)
        self._ciphers = {material[32:].hex(): AESGCM(material[:32]) for material in derived}
        self.key_ids = [*self._ciphers]

    def put(self, tx: Tx, owner: str, name: str, plain: bytes, now: datetime) -> EncryptedSecret:
        lock(tx, ["secrets"])
        if strange := secrets.not_under(tx, self.key_ids):
            raise wrong_key(strange[0])  # Otherwise the secrets would be under two different keys.
        secrets.put(tx, sealed := self.seal(owner, name, plain, now))
        return sealed

    def seal(self, owner: str, name: str, plain: bytes, now: datetime) -> EncryptedSecret:
        nonce, key_id = os.urandom(_NONCE), self.key_ids[0]
        ciphertext = self._ciphers[key_id].encrypt(nonce, plain, digest(owner, name).encode())
        return EncryptedSecret(owner, name, key_id, nonce + ciphertext, now)

    def open(self, sealed: EncryptedSecret) -> bytes:
        from cryptography.exceptions import InvalidTag

        if (cipher := self._ciphers.get(sealed.key_id)) is None:
            raise wrong_key(sealed)
        nonce, ciphertext = sealed.ciphertext[:_NONCE], sealed.ciphertext[_NONCE:]
        try:
            return cipher.decrypt(nonce, ciphertext, digest(sealed.owner, sealed.name).encode())
        except InvalidTag:
            problem = f"The stored secret {sealed.name!r} has been altered. Set it again."
            raise OutlastError("secrets_key_mismatch", problem) from None


def wrong_key(sealed: EncryptedSecret) -> OutlastError:
    return OutlastError(
        "secrets_key_mismatch",
        f"The secret {sealed.name!r} was encrypted with another key. Nothing was changed. Restore "
        "OUTLAST_SECRET_KEY or the data folder's secret.key, or list that key in "
        "OUTLAST_OLD_SECRET_KEYS. If it is lost, remove those secrets and set them again.",
    )
