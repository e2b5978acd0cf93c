"""The citation of a passage, and the signed link that shows the page which it is on."""

from datetime import timedelta
from urllib.parse import quote

from outlast.core.callers import Partition
from outlast.core.documents import Chunk, Citation, Hit, Located
from outlast.core.errors import OutlastError
from outlast.rag.store import documents
from outlast.services.platform import Platform

PATH = "/citation"
LIFETIME = timedelta(days=30)
MAX_QUOTE = 200
MAX_CHUNKS = 200


class Cited(Located):
    """What a link refers to."""

    collection: str
    id: str
    revision: str

    @property
    def query(self) -> dict[str, str]:
        return {name: str(value) for name, value in self if value is not None}

    @property
    def permission(self) -> list[str]:
        return ["citation", self.model_dump_json(include={*Cited.model_fields})]


def citation_of(platform: Platform, collection: str, hit: Hit, template: str | None) -> Citation:
    """`collection` is as stored. `template` is the author's address for a document, with `{id}`."""
    place = hit.model_dump(include={"page", "sheet", "heading"})
    if template is None:
        cited = Cited(
            collection=collection, id=hit.document_id, revision=hit.revision[:16], **place
        )
        url = platform.links.sign(
            PATH, cited.permission, platform.clock.now() + LIFETIME, **cited.query
        )
    else:
        url = template.replace("{id}", quote(hit.document_id)) + (
            f"#page={hit.page}" * bool(hit.page)
        )
    return Citation(
        collection=Partition.split(collection)[1],
        document_id=hit.document_id,
        source=hit.source,
        url=url,
        quote=hit.content[:MAX_QUOTE],
        **place,
    )


async def text_of(platform: Platform, cited: Cited) -> list[Chunk]:
    """The link shows nothing of a document that has changed: it may have become private."""
    place = (cited.collection, cited.id, cited, MAX_CHUNKS)
    try:
        revision, chunks = await platform.store.read(documents.at_place, *place)
    except OutlastError as error:
        if error.code not in ("collection_not_found", "document_not_found"):
            raise
        revision = ""
    if not revision.startswith(cited.revision):
        raise OutlastError(
            "document_not_found", "That document has changed or gone since it was cited."
        )
    return chunks
