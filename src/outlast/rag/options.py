"""How files are read, cut and labelled."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from outlast.core.codec import Codec, Json
from outlast.core.documents import RESERVED
from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.documents.formats import checked_encoding

SIZE = 1_500
MIN_SIZE, MAX_SIZE = 50, 20_000
MAX_METADATA_BYTES = 8 * 2**10

_METADATA = Codec[dict[str, Json]](dict[str, Json], "A document's metadata")


@dataclass(frozen=True, kw_only=True)
class IngestOptions:
    metadata: Any = None
    """A JSON object once it has been checked, or None to keep what a document has."""
    encoding: str | None = None
    include_hidden: bool = False
    size: int = SIZE
    overlap: int | None = None

    def __post_init__(self) -> None:
        checked_sizes(self.size, self.overlap)
        checked_encoding(self.encoding)
        object.__setattr__(self, "metadata", checked_metadata(self.metadata))

    def reading(self, sha256: str) -> str:
        """A digest that is the same whenever a file would give the same chunks."""
        sizes = checked_sizes(self.size, self.overlap)
        return digest(sha256, checked_encoding(self.encoding), self.include_hidden, *sizes)


def checked_sizes(size: int, overlap: int | None) -> tuple[int, int]:
    if type(size) is not int or not MIN_SIZE <= size <= MAX_SIZE:
        problem = f"size must be from {MIN_SIZE} to {MAX_SIZE:,} characters, not {size!r:.50}."
    elif overlap is not None and not (type(overlap) is int and 0 <= overlap <= size // 2):
        problem = f"overlap must be from 0 to half of size, not {overlap!r:.50}."
    else:
        return size, size // 10 if overlap is None else overlap
    raise OutlastError("request_invalid", problem)


def checked_metadata(metadata: Mapping[str, object] | None) -> dict[str, Json] | None:
    if metadata is None:
        return None
    encoded: dict[str, Json] = _METADATA.encode(metadata)
    if not fits(encoded):
        raise OutlastError("value_too_large", "A document's metadata may have 8 KiB at most.")
    if reserved := [key for key in encoded if key.startswith(RESERVED)]:
        problem = f"The key {reserved[0]!r:.100} is reserved for what a file says of itself."
        raise OutlastError("request_invalid", problem)
    return encoded


def fits(metadata: Mapping[str, Json]) -> bool:
    text = json.dumps(metadata, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode(errors="surrogatepass")) <= MAX_METADATA_BYTES
