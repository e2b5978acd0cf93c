"""Computing a value from a record only once. Every turn sends the same messages and tools again."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from outlast.core.codec import Record

T = TypeVar("T")


class Derivable(Record):
    __slots__ = ("_derived",)  # Unlike a field, a slot is neither copied nor compared.


_SLOT = vars(Derivable)["_derived"]


def derived(record: Derivable, compute: Callable[..., T], *options: Hashable) -> T:
    """Return `compute(record, *options)`, which is kept for as long as the record."""
    try:
        known = _SLOT.__get__(record)
    except AttributeError:
        _SLOT.__set__(record, known := {})
    if (key := (compute, options)) not in known:
        known[key] = compute(record, *options)
    value: T = known[key]
    return value
