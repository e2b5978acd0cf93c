"""One page of any list."""

from typing import Generic, TypeVar

from outlast.core.codec import Record

T = TypeVar("T")


class Page(Record, Generic[T]):
    data: list[T]
    next_cursor: str | None = None
