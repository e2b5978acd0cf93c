"""Reading every page of a list."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from outlast.connect.client import fetch
from outlast.connect.errors import failure
from outlast.connect.grants import Reply
from outlast.core.codec import dumps
from outlast.core.errors import UsageError
from outlast.core.ids import digest

MAX_PAGES = 10_000


async def pages(
    connection: str,
    operation: str,
    arguments: Mapping[str, Any] | None = None,
    *,
    link: str | None = None,
    cursor: tuple[str, str] | None = None,
    offset: tuple[str, str] | None = None,
    max_pages: int = MAX_PAGES,
) -> AsyncIterator[Any]:
    """Yield the body of each page. By default this follows the `Link` header.

    A field of the body is named by its path, such as `meta.next`. An empty path is the body itself.

    Args:
        link: The field that has the next page's URL.
        cursor: The argument that takes a cursor, and the field that has the next one.
        offset: The argument that takes an offset, and the field that has the page's items. The
            pages end with the first that has none.
        max_pages: If there are more, this raises after that many.

    Example:
        async for page in pages("crm", "listDeals", cursor=("after", "paging.next.after")):
            print(page["results"])
    """
    if sum(way is not None for way in (link, cursor, offset)) > 1:
        raise UsageError("Give only one of link=, cursor= and offset=.")
    given, url, seen = dict(arguments or {}), None, set[str]()
    for number in range(1, max_pages + 2):
        reply = await fetch(connection, operation, given, url=url)
        if offset and not (items := _items(reply, offset[1])):
            return
        if number > max_pages or (content := digest(dumps(reply.body), reply.next_url)) in seen:
            why = f"has over {max_pages:,} pages" if number > max_pages else "repeats a page"
            raise failure("connection_request_refused", f"{operation} of '{connection}' {why}.")
        seen.add(content)
        yield reply.body
        if offset:
            given[offset[0]] = given.get(offset[0], 0) + len(items)
        elif cursor:
            given[cursor[0]] = _field(reply.body, cursor[1])
            if given[cursor[0]] in (None, ""):
                return
        elif not (url := reply.next_url if link is None else _field(reply.body, link)):
            return


def _items(reply: Reply, path: str) -> list[Any]:
    if not isinstance(items := _field(reply.body, path), list):
        raise UsageError(f"offset= names {path!r}, which is no list in the provider's answer.")
    return items


def _field(body: Any, path: str) -> Any:
    """A key that has dots in it, such as `@odata.nextLink`, is found too."""
    if not path:
        return body
    if not isinstance(body, dict):
        return None
    first, _, rest = path.partition(".")
    return body[path] if path in body else _field(body.get(first), rest)
