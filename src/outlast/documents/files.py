"""The file that is passed to each format's reader, and the limits on its size."""

import io
import re
import zipfile
from dataclasses import dataclass, field

from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError

MAX_FILE_BYTES = 100 * 2**20
MAX_UNPACKED_BYTES = 500 * 2**20
MAX_PAGES = 5_000
MAX_CELLS = 5_000_000
MAX_CHARACTERS = 20_000_000

_UNICODE = ["utf_8", "utf_16", "utf_32"]
"""Only these, cp1252 and cp932 are guessed. With all encodings, French is mistaken for Czech."""
_JAPANESE = re.compile("(?<![A-Za-z])[\u3041-\u30ff\u4e00-\u9fff]{2}")
_COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")


@dataclass(frozen=True)
class DocumentFile:
    name: str
    data: bytes
    encoding: str | None = None
    warnings: list[str] = field(default_factory=list)

    def fault(self, code: ErrorCode, cause: str) -> OutlastError:
        return OutlastError(code, f"{self.name:.300} cannot be read: {cause}.")

    def too_large(self, limit: str) -> OutlastError:
        return self.fault("document_too_large", f"it is over the limit of {limit}")

    def text(self, declared: str | None = None) -> str:
        try:
            text = self.data.decode(self.encoding or self._guess(declared))
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            cause = f"it is not {self.encoding}" if self.encoding else "its encoding is unknown"
            problem = f"{cause}, or it is no text. Save it as UTF-8, or give its encoding"
            raise self.fault("document_unreadable", problem)
        return text.removeprefix("\ufeff")

    def _guess(self, declared: str | None) -> str:
        """Guess the encoding.

        Candidates are ranked here, because the library mistakes short UTF-8 or cp1252 for
        Shift-JIS.
        """
        from charset_normalizer import from_bytes

        choice = [*_UNICODE, declared] if declared else [*_UNICODE, "cp1252", "cp932"]
        fitting = from_bytes(self.data, threshold=0.6, cp_isolation=choice)
        best = min(
            fitting,
            key=lambda fit: (
                "utf" not in fit.encoding,
                not _JAPANESE.search(str(fit)),
                fit.encoding,
            ),
            default=None,
        )
        if best and "utf" not in best.encoding and not declared:
            self.warnings.append(
                f"Read as {best.encoding}. If its letters look wrong, give its encoding."
            )
        return best.encoding if best else "utf_8"

    def package(self) -> io.BytesIO:
        """Return an Office file's zip archive, after checking its format and unpacked size."""
        if self.data.startswith(_COMPOUND_FILE):
            problem = "it is encrypted, or in an old format. Save a copy without a password"
            raise self.fault("document_unreadable", problem)
        if not zipfile.is_zipfile(stream := io.BytesIO(self.data)):
            raise self.fault("document_unreadable", "it is cut off, or not what its name says")
        with zipfile.ZipFile(stream) as archive:  # zipfile never exceeds the declared sizes.
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise self.too_large(f"{MAX_UNPACKED_BYTES // 2**20} MiB unpacked")
        return stream
