"""Turning a stored file, a text or the caller's own chunks into validated chunks."""

import asyncio
import itertools
from collections.abc import Iterable, Mapping

from outlast.core.codec import Codec, Json
from outlast.core.documents import Chunk, Parsed, Part
from outlast.core.errors import OutlastError
from outlast.core.extras import needing
from outlast.documents import formats
from outlast.documents.files import MAX_CHARACTERS, DocumentFile
from outlast.services.scope import Scope
from outlast.services.storage import Bucket

SIZE = 1_500
MIN_SIZE, MAX_SIZE = 50, 20_000
MAX_CHUNKS = 100_000

GivenChunk = Chunk | str | Mapping[str, Json]
_CHUNKS = Codec[list[Chunk]](list[Chunk], "The list of chunks")


def stored_at(scope: Scope, storage_key: str) -> tuple[Bucket, str]:
    bucket, _, key = storage_key.partition("/")
    if not key:
        problem = f"A storage_key is a bucket and a key, as in files/a.pdf, not {bucket!r:.200}."
        raise OutlastError("storage_key_invalid", problem)
    return Bucket(scope, bucket, shared=False), key


async def parse_stored(scope: Scope, storage_key: str, encoding: str | None, id: str) -> Parsed:
    """Parse a stored file. Errors name the file by `id`, if that has the file's extension."""
    bucket, key = stored_at(scope, storage_key)
    name = id if id.rpartition(".")[2] == key.rpartition(".")[2] else key
    formats.admit(name, (await bucket.stat(key)).unwrap().size)
    data = (await bucket.download(key)).unwrap()
    return await asyncio.to_thread(formats.parse, name, data, encoding)


def parse_text(name: str, text: str) -> Parsed:
    if not isinstance(text, str):
        raise OutlastError(
            "request_invalid", "A text must be a string. Parse a file's bytes first."
        )
    return formats.finished(DocumentFile(name, b""), Parsed(parts=[Part(text=text)]))


def checked_sizes(size: int, overlap: int | None) -> tuple[int, int]:
    if type(size) is not int or not MIN_SIZE <= size <= MAX_SIZE:
        problem = f"size must be from {MIN_SIZE} to {MAX_SIZE:,} characters, not {size!r:.50}."
    elif overlap is not None and not (type(overlap) is int and 0 <= overlap <= size // 2):
        problem = f"overlap must be from 0 to half of size, not {overlap!r:.50}."
    else:
        return size, size // 10 if overlap is None else overlap
    raise OutlastError("request_invalid", problem)


def cut(name: str, parsed: Parsed, size: int, overlap: int | None) -> list[Chunk]:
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
