"""A file as the readers get it, and the limits on one."""

import io
import zipfile
from dataclasses import dataclass, field

from outlast.core.catalogue import ErrorCode
from outlast.core.errors import OutlastError

MAX_FILE_BYTES = 100 * 2**20
MAX_UNPACKED_BYTES = 500 * 2**20
MAX_PAGES = 5_000
MAX_CELLS = 5_000_000
MAX_CHARACTERS = 20_000_000

_GUESSED = ["utf_8", "utf_16", "utf_32", "cp1252", "cp932"]
"""With more to choose from, the library takes ordinary French for Czech."""
_COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")


@dataclass(frozen=True)
class File:
    name: str
    data: bytes
    encoding: str | None = None
    warnings: list[str] = field(default_factory=list)

    def fault(self, code: ErrorCode, cause: str) -> OutlastError:
        return OutlastError(code, f"{self.name:.300} cannot be read: {cause}.")

    def too_large(self, limit: str) -> OutlastError:
        return self.fault("document_too_large", f"it is over the limit of {limit}")

    def text(self) -> str:
        try:
            text = self.data.decode(self.encoding or self._guess())
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            cause = f"it is not {self.encoding}" if self.encoding else "its encoding is unknown"
            problem = f"{cause}, or it is no text. Save it as UTF-8, or give its encoding"
            raise self.fault("document_unreadable", problem)
        return text.removeprefix("\ufeff")

    def _guess(self) -> str:
        """By its own order, the library would take a short text in UTF-8 for Shift-JIS."""
        from charset_normalizer import from_bytes

        fitting = from_bytes(self.data, threshold=0.6, cp_isolation=_GUESSED)
        guess = min(
            (fit.encoding for fit in fitting), key=lambda e: "utf" not in e, default="utf_8"
        )
        if guess in ("cp1252", "cp932"):
            self.warnings.append(f"Read as {guess}. If its letters look wrong, give its encoding.")
        return guess

    def package(self) -> io.BytesIO:
        """An Office file, which is a zip archive."""
        if self.data.startswith(_COMPOUND_FILE):
            problem = "it is encrypted, or in an old format. Save a copy without a password"
            raise self.fault("document_unreadable", problem)
        if not zipfile.is_zipfile(stream := io.BytesIO(self.data)):
            raise self.fault("document_unreadable", "it is cut off, or not what its name says")
        with zipfile.ZipFile(stream) as archive:  # It unpacks no more than each member declares.
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise self.too_large(f"{MAX_UNPACKED_BYTES // 2**20} MiB unpacked")
        return stream
