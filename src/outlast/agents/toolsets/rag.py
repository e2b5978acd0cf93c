"""`rag_tool`: searches a collection, and returns passages with their sources."""

from collections.abc import Mapping
from typing import Any

from outlast.agents.tools import Tool
from outlast.ambient_client.client import ambient
from outlast.core.codec import Json
from outlast.core.errors import RetryableError

NOTHING = "No passage fits. Try other words, or say that the documents do not cover it."


def rag_tool(
    collection: str = "default",
    *,
    name: str | None = None,
    description: str | None = None,
    top_k: int = 5,
    filter: Mapping[str, Json] | None = None,
) -> Tool[..., Any]:
    """Return a tool that searches a collection of documents.

    Args:
        collection: The name of the collection.
        name: The tool's name. The default is `search_` followed by the collection's name.
        description: What the documents are about. The model reads this.
        top_k: The most passages that one search returns.
        filter: A metadata filter for every search. The model cannot change it.
    """

    async def search(query: str) -> str:
        found = await ambient.rag.retrieve(query, collection=collection, top_k=top_k, filter=filter)
        if found.error is not None and found.error.transient:
            raise RetryableError(found.error.message, retry_after=found.error.retry_after)
        hits = found.unwrap()
        passages = [f"[{n}] Source: {hit.source}\n{hit.content}" for n, hit in enumerate(hits, 1)]
        how = ["(Found by keyword only: other words may find more.)"] if hits.note else []
        return "\n\n".join([*(passages or [NOTHING]), *how])

    about = description or f"Search the documents of the collection '{collection}'."
    search.__doc__ = f"{about} The query is plain words. Cite the source of each passage you use."
    name = name or f"search_{collection.replace('.', '_')}"[:64]
    return Tool(search, name=name, effect="read", retries=3, timeout=None)
