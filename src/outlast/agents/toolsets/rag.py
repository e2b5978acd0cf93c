"""`rag_tool`: searches a collection, and returns passages with their sources."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from outlast.agents import tool_context
from outlast.agents.tools import Tool
from outlast.ambient_client.client import ambient
from outlast.core.callers import Per
from outlast.core.codec import Json
from outlast.core.errors import RetryableError, UsageError
from outlast.services.scope import AMBIENT, Scope

_TESTS = {
    "is": "$in",
    "is not": "$nin",
    "at least": "$gte",
    "at most": "$lte",
    "begins with": "$prefix",
}

NOTHING = "No passage fits. Try other words, or say that the documents do not cover it."


def rag_tool(
    collection: str = "default",
    *,
    name: str | None = None,
    description: str | None = None,
    top_k: int = 5,
    filter: Mapping[str, Json] | None = None,
    filterable: Sequence[str] = (),
    min_similarity: float | Literal["auto"] | None = "auto",
    url: str | None = None,
    per: Per | None = None,
) -> Tool[..., Any]:
    """Return a tool that searches a collection of documents.

    Args:
        collection: The name of the collection.
        name: The tool's name. The default is `search_` followed by the collection's name.
        description: What the documents are about. The model reads this.
        top_k: The most passages that one search returns.
        filter: A metadata filter for every search. The model cannot change it.
        filterable: The keys of the metadata by which the model may narrow a search further.
        min_similarity: As for `ambient.rag.retrieve`. By default unrelated passages are left out.
        url: Where a citation leads, such as `"https://help.example.com/{id}"`. By default it
            leads to a page of this server with the cited text.
        per: With `"tenant"` or `"user"`, search the collection of the caller's tenant, or the
            caller's own. In a run that has none, the tool fails.
    """
    scope = Scope(AMBIENT).per(per)
    if isinstance(filterable, str):
        raise UsageError("filterable= takes a list of keys.")

    async def search_where(query: str, where: Any = ()) -> str:
        both = [*_filters_of(where), *([filter] if filter else [])]
        found = await ambient.rag.retrieve(
            query,
            collection=collection,
            top_k=top_k,
            filter={"$and": both} if where else filter,
            min_similarity=min_similarity,
            per=per,
        )
        if per and found.error is not None and found.error.code == "collection_not_found":
            return NOTHING  # They have no documents yet, which is no fault of the author's.
        if found.error is not None and found.error.transient:
            raise RetryableError(found.error.message, retry_after=found.error.retry_after)
        hits = found.unwrap()
        if (offered := tool_context.offered.get(None)) is not None:
            from outlast.rag.citations import citation_of  # It loads SQLAlchemy.

            stored = scope.stored(collection)
            offered += (citation_of(scope.platform, stored, hit, url) for hit in hits)
        passages = [f"[{n}] Source: {hit.source}\n{hit.content}" for n, hit in enumerate(hits, 1)]
        how = ["(Found by keyword only: other words may find more.)"] if hits.note else []
        return "\n\n".join([*(passages or [NOTHING]), *how])

    async def search(query: str) -> str:
        return await search_where(query)

    function = search_where if filterable else search
    if filterable:
        search_where.__annotations__["where"] = list[_condition_on(filterable)]  # type: ignore[misc]
    about = description or f"Search the documents of the collection '{collection}'."
    function.__doc__ = (
        f"{about} The query is plain words. After what you take from a passage, cite its whole "
        "source in square brackets, such as [terms.pdf, page 3], and not its number."
    )
    name = name or f"search_{collection.replace('.', '_')}"[:64]
    return Tool(function, name=name, effect="read", retries=3, timeout=None)


def _condition_on(keys: Sequence[str]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        "key": (Literal[*keys], ...),
        "test": (Literal[*_TESTS], "is"),
        "value": (bool | float | str, Field(description="Write a date as 2027-01-31.")),
    }
    about = "Search only the documents whose metadata passes this test."
    return create_model("Condition", __doc__=about, **fields)


def _filters_of(conditions: Sequence[Any]) -> list[Json]:
    def value_of(test: str, value: Json) -> Json:
        if test not in ("$in", "$nin") or isinstance(value, bool):
            return value
        # A model does not know whether a year is stored as a number or as a text.
        if isinstance(value, str):
            return [value, int(value)] if value.isdecimal() and len(value) < 16 else [value]
        return [value, f"{value:.15g}"]

    return [{c.key: {_TESTS[c.test]: value_of(_TESTS[c.test], c.value)}} for c in conditions]
