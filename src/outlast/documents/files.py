"""The file that is passed to each format's reader, and the limits on its size."""

import io
import zipfile
from collections import Counter
from dataclasses import dataclass, field

from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError

MAX_FILE_BYTES = 100 * 2**20
MAX_UNPACKED_BYTES = 500 * 2**20
MAX_PAGES = 5_000
MAX_CELLS = 5_000_000
MAX_CHARACTERS = 20_000_000

_SLICE = 2**20

COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")


@dataclass(frozen=True)
class DocumentFile:
    name: str
    data: bytes
    encoding: str | None = None
    include_hidden: bool = False
    warnings: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """How much of each hidden kind of thing was passed over."""

    def fault(self, code: ErrorCode, cause: str) -> OutlastError:
        return OutlastError(code, f"{self.name:.300} cannot be read: {cause}.")

    def too_large(self, limit: str) -> OutlastError:
        return self.fault("document_too_large", f"it is over the limit of {limit}")

    def require_characters(self, count: int) -> None:
        if count > MAX_CHARACTERS:
            raise self.too_large(f"{MAX_CHARACTERS:,} characters")

    def require_cells(self, count: int) -> None:
        if count > MAX_CELLS:
            raise self.too_large(f"{MAX_CELLS:,} cells")

    def hides(self, what: str) -> bool:
        """Call this for something hidden. Returns whether to leave it out, and counts it if so."""
        if not self.include_hidden:
            self.left_out[what] += 1
        return not self.include_hidden

    def text(self, filler: str = "") -> str:
        """`filler` has the characters that are no content, and do not count towards the limit."""
        try:
            text = self.data.decode(self.encoding or self.detected_encoding())
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            cause = f"it is not {self.encoding}" if self.encoding else "its encoding is unknown"
            problem = f"{cause}, or it is no text. Save it as UTF-8, or give its encoding"
            raise self.fault("document_unreadable", problem)
        count, without = 0, str.maketrans("", "", filler)
        for start in range(0, len(text) if len(text) > MAX_CHARACTERS else 0, _SLICE):
            count += len(text[start : start + _SLICE].translate(without))
            self.require_characters(count)
        return text.removeprefix("\ufeff")

    def detected_encoding(self) -> str:
        import chardet

        era = chardet.EncodingEra.MODERN_WEB
        found = chardet.detect(
            self.data, encoding_era=era, max_bytes=MAX_FILE_BYTES, exclude_encodings=["utf-7"]
        )
        name = (found["encoding"] or "utf-8").lower()
        if not name.startswith(("utf", "ascii")):
            self.warnings.append(f"Read as {name}. If its letters look wrong, give its encoding.")
        return name

    def package(self) -> io.BytesIO:
        """Return a file's zip archive, after checking its format and unpacked size."""
        if self.data.startswith(COMPOUND_FILE):
            problem = "it is encrypted, or in an old format. Save a copy without a password"
            raise self.fault("document_unreadable", problem)
        if not zipfile.is_zipfile(stream := io.BytesIO(self.data)):
            raise self.fault("document_unreadable", "it is cut off, or not what its name says")
        with zipfile.ZipFile(stream) as archive:  # zipfile never exceeds the declared sizes.
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise self.too_large(f"{MAX_UNPACKED_BYTES // 2**20} MiB unpacked")
        return stream
