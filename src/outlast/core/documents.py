"""Documents, their chunks, and what a search finds."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import Field

from outlast.core.codec import Json, Record
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError

UPLOADS = "rag-uploads"
"""The bucket for uploaded files. An ingest removes them when it no longer needs them."""
RESERVED = ("file.", "front.")
"""The keys of what a file says of itself. So no file can set a label that a filter relies on."""
READER = 2
"""Raise this when a file would give other chunks or terms than before."""
MAX_FILES = 10_000
"""The most files that one ingest may have."""


class Located(Record):
    """The position of a text in its document."""

    page: int | None = None
    """The number of a PDF's page or of a slide, counted from 1."""
    sheet: str | None = None
    heading: str | None = None
    """The heading with its parent headings, as in `Refunds > Damaged goods`."""

    @property
    def place(self) -> str:
        page, sheet = f"page {self.page}" if self.page else "", self.sheet and f"sheet {self.sheet}"
        return ", ".join(filter(None, (page, sheet, self.heading)))


class Part(Located):
    """A page, a slide, a sheet, or the whole of a file that has none."""

    text: str
    is_markdown: bool = True


class Parsed(Record):
    """The text that was read from a file."""

    parts: list[Part]
    empty_pages: list[int] = []
    scans: list[int] = []
    """The pages that are pictures, and whose text has not been read."""
    front_matter: dict[str, Json] = {}
    warnings: list[str] = []
    """What was left out or guessed."""

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts)


class Chunk(Located):
    content: str


class Collection(Record):
    name: str
    documents: int
    chunks: int
    model: str | None
    """The model that embedded the chunks. If None, the collection is searched by keyword only."""


class Document(Record):
    id: str
    metadata: dict[str, Json]
    chunks: int
    updated_at: datetime
    origin: str | None = None
    """The file or the stored object that it was read from, if a folder or a bucket was ingested."""
    is_outdated: bool = False
    """Whether an earlier release read it. Ingest it again to use today's readers."""


class Ingested(Record):
    """The result of ingesting one document."""

    id: str
    status: Literal["added", "replaced", "unchanged", "superseded"]
    """`superseded` means that a later request for the document has been applied in its place."""
    chunks: int
    embedded: int
    """How many chunks this ingest sent to the embedding model."""
    warnings: list[str] = []


class Skipped(Record):
    """A document that an ingest left out, with the reason."""

    id: str
    code: ErrorCode
    reason: str


class IngestReport(Record):
    ingested: list[Ingested] = []
    skipped: list[Skipped] = []
    deleted: list[str] = []
    """The ids of the documents that a sync has deleted, because their files are gone."""


class SourceFile(Record):
    """A file of a folder or a bucket."""

    id: str
    origin: str
    sha256: str | None = None
    """None if it cannot be read. A sync then leaves its document as it is."""
    modified_at: datetime | None = None


class SyncPlan(Record):
    """What makes a collection equal to a source."""

    changed: list[SourceFile]
    """The files to ingest. One that the collection knows has the id that it had."""
    unchanged: list[Ingested]
    gone: list[str]
    report: IngestReport
    """What carrying the plan out would report, without the numbers of chunks."""
    ticket: int = 0
    """The sync's place in the order of requests. A dry run has none."""


class Hit(Chunk):
    """A chunk that a search has found."""

    document_id: str
    metadata: dict[str, Json]
    revision: str = Field(default="", exclude=True, repr=False)
    """Internal: changes whenever the document does."""
    score: float
    """From 0 to 1, based on rank. It is 1 if the chunk came first in every search method."""
    similarity: float | None = None
    """The cosine similarity to the query, if the vector search found this chunk."""

    @property
    def source(self) -> str:
        """For citing, as in `terms.pdf, page 3`."""
        return ", ".join(filter(None, (self.document_id, self.place)))


class Citation(Located):
    """A passage that a search has given to a model, or that a reply has cited."""

    collection: str
    document_id: str
    source: str
    """The document and the place, as in `terms.pdf, page 3`."""
    url: str
    quote: str
    """The passage's beginning."""
    cited_as: str | None = None
    """In a reply, the words that cite it."""


Mode = Literal["hybrid", "keyword", "vector"]


class Hits(list[Hit]):
    """Search results, with the best first. `mode` says which search method was used."""

    def __init__(self, hits: Iterable[Hit], mode: Mode) -> None:
        super().__init__(hits)
        self.mode = mode

    @property
    def note(self) -> str | None:
        return KEYWORD_ONLY if self.mode == "keyword" else None


KEYWORD_ONLY = (
    "Searched by keyword only, because the collection has no embeddings. To search by meaning too, "
    "set OUTLAST_EMBEDDING_MODEL and run `outlast rag reembed`."
)


_ID = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,500}")


def checked_document_id(id: str) -> str:
    if not isinstance(id, str) or not _ID.fullmatch(id):
        problem = (
            f"A document's id must be one line of 1 to 500 characters, and {id!r:.100} is not."
        )
        raise OutlastError("request_invalid", problem)
    return id
