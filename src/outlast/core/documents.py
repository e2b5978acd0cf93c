"""Documents, their chunks, and what a search finds."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from outlast.core.codec import Json, Record
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError

UPLOADS = "rag-uploads"
"""The bucket whose objects an ingest removes when it has no more use for them."""
MAX_FILES = 10_000
"""In one ingest."""


class Located(Record):
    """Where in its document a text stands."""

    page: int | None = None
    """Of a PDF, or the number of a slide. Counted from 1."""
    sheet: str | None = None
    heading: str | None = None
    """With those above it: `Refunds > Damaged goods`."""

    @property
    def place(self) -> str:
        page, sheet = f"page {self.page}" if self.page else "", self.sheet and f"sheet {self.sheet}"
        return ", ".join(filter(None, (page, sheet, self.heading)))


class Part(Located):
    """A page, a slide, a sheet, or the whole of a file that has none."""

    text: str
    is_markdown: bool = True


class Parsed(Record):
    parts: list[Part]
    empty_pages: list[int] = []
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
    """What its chunks were embedded with. Without one it is searched by keyword alone."""


class Document(Record):
    id: str
    metadata: dict[str, Json]
    chunks: int
    updated_at: datetime


class Ingested(Record):
    id: str
    status: Literal["added", "replaced", "unchanged"]
    chunks: int
    embedded: int
    """How many of the chunks went to the model just now."""
    warnings: list[str] = []


class Skipped(Record):
    id: str
    code: ErrorCode
    reason: str


class IngestReport(Record):
    ingested: list[Ingested] = []
    skipped: list[Skipped] = []


class Hit(Chunk):
    document_id: str
    metadata: dict[str, Json]
    score: float
    """From 0 to 1, by rank: 1 if it came first in every way of searching."""
    similarity: float | None = None
    """Its cosine with the query, if it was among the nearest."""

    @property
    def source(self) -> str:
        """For citing, as in `terms.pdf, page 3`."""
        return ", ".join(filter(None, (self.document_id, self.place)))


Mode = Literal["hybrid", "keyword", "vector"]


class Hits(list[Hit]):
    """The best first, and how they were found."""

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
