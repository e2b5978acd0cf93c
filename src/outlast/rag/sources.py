"""Turning a stored file, a text or the caller's own chunks into validated chunks."""

import asyncio
import itertools
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from outlast.core.codec import Codec, Json
from outlast.core.documents import UPLOADS, Chunk, Parsed, Part
from outlast.core.errors import OutlastError
from outlast.core.extras import needing
from outlast.documents import formats, isolation
from outlast.documents.files import MAX_CHARACTERS, DocumentFile
from outlast.rag import scans
from outlast.rag.options import MAX_SIZE, IngestOptions, checked_sizes, fits
from outlast.rag.store.documents import Provenance
from outlast.services.platform import Platform
from outlast.services.scope import Scope
from outlast.services.storage import Bucket

MAX_CHUNKS = 100_000

GivenChunk = Chunk | str | Mapping[str, Json]
_CHUNKS = Codec[list[Chunk]](list[Chunk], "The list of chunks")


def stored_at(scope: Scope, storage_key: str) -> tuple[Bucket, str]:
    bucket, _, key = storage_key.partition("/")
    if not key:
        problem = f"A storage_key is a bucket and a key, as in files/a.pdf, not {bucket!r:.200}."
        raise OutlastError("storage_key_invalid", problem)
    return Bucket(scope, bucket, shared=False), key


def bytes_of(path: Path, name: str) -> bytes:
    try:
        formats.admit(name, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        problem = f"{path} cannot be read: {error.strerror}."
        raise OutlastError("document_unreadable", problem) from None


async def parse(platform: Platform, file: DocumentFile) -> Parsed:
    """Read a file in another process, and then the pages of it that are scans."""
    with isolation.saved(file) as saved:
        parsed = await asyncio.wrap_future(isolation.parse(saved))
        return formats.finished(file, await scans.read(platform, saved, parsed))


async def parse_stored(
    scope: Scope, storage_key: str, id: str, options: IngestOptions
) -> tuple[Parsed, Provenance]:
    """Parse a stored file. Errors name the file by `id`, if that has the file's extension."""
    bucket, key = stored_at(scope, storage_key)
    name = id if id.rpartition(".")[2] == key.rpartition(".")[2] else key
    stored = (await bucket.stat(key)).unwrap()
    formats.admit(name, stored.size)
    data = (await bucket.download(key)).unwrap()
    parsed = await parse(
        scope.platform, DocumentFile(name, data, options.encoding, options.include_hidden)
    )
    front = {f"front.{key}": value for key, value in parsed.front_matter.items()}
    if not fits(front):
        parsed.warnings.append("Its front matter is over 8 KiB, and was left out.")
    described = {
        "file.path": id if bucket.name == UPLOADS else key,
        "file.type": PurePosixPath(name).suffix.lower().removeprefix("."),
        "file.date": as_date(stored.updated_at),
        **(front if fits(front) else {}),
    }
    # A scan that could not be read may be readable at the next sync.
    reading = None if parsed.scans else options.reading(stored.sha256)
    return parsed, Provenance(described=described, reading=reading)


def as_date(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _parse_text(name: str, text: str) -> Parsed:
    if not isinstance(text, str):
        raise OutlastError(
            "request_invalid", "A text must be a string. Parse a file's bytes first."
        )
    file = DocumentFile(name, b"")
    return formats.finished(file, formats.tidied(file, Parsed(parts=[Part(text=text)])))


def cut(name: str, text: str | Parsed, size: int, overlap: int | None) -> list[Chunk]:
    parsed = text if isinstance(text, Parsed) else _parse_text(name, text)
    with needing("rag", "Chunking"):
        from outlast.rag.chunking import chunked
    return checked_chunks(name, chunked(parsed.parts, *checked_sizes(size, overlap)))


def checked_chunks(name: str, given: Iterable[GivenChunk]) -> list[Chunk]:
    file = DocumentFile(name, b"")
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise OutlastError("request_invalid", "chunks must be a list of texts or of chunks.")
    listed = list(itertools.islice(given, MAX_CHUNKS + 1))
    if len(listed) > MAX_CHUNKS:
        raise file.too_large(f"{MAX_CHUNKS:,} chunks")
    chunks = _CHUNKS.decode(
        [{"content": each} if isinstance(each, str) else each for each in listed]
    )
    if sum(len(chunk.content) for chunk in chunks) > 2 * MAX_CHARACTERS:
        raise file.too_large(f"{2 * MAX_CHARACTERS:,} characters in all its chunks")
    if any(
        len(c.content) > MAX_SIZE or len(c.place) > 2_000 or abs(c.page or 0) >= 2**31
        for c in chunks
    ):
        raise file.too_large(f"{MAX_SIZE:,} characters in a chunk, and 2,000 in its place")
    tidied = (c.model_copy(update={"content": formats.cleaned(c.content)}) for c in chunks)
    if not (kept := [chunk for chunk in tidied if chunk.content]):
        raise file.fault("document_empty", "it has no text")
    return kept
