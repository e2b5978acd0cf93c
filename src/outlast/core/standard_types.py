"""The fixed list of standard types that a journal can hold, each with its parts as JSON.

The names and the parts are a stored format.
"""

import base64
import collections
import datetime as dt
import ipaddress
import pathlib
import re
import types
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic_core

_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str, bool, Decimal)}


class StandardType(NamedTuple):
    """How to split the values of one type into parts, and how to rebuild them."""

    kind: type
    parts: Callable[[Any], list[Any]]
    """Splits a value into storable parts. Raises ValueError if that is not possible."""
    build: Callable[..., object]


def _as_text(kind: type) -> StandardType:
    return StandardType(kind, lambda value: [str(value)], kind)


def _as_items(kind: type) -> StandardType:
    return StandardType(kind, list, lambda *items: kind(items))


def _as_pairs(kind: type) -> StandardType:
    return StandardType(kind, _pairs, lambda *pairs: kind(dict(pairs)))


def _as_base64(kind: type) -> StandardType:
    return StandardType(
        kind, lambda v: [base64.b64encode(v).decode()], lambda text: kind(base64.b64decode(text))
    )


def _as_moment(kind: Any) -> StandardType:
    return StandardType(
        kind,
        lambda v: [v.replace(tzinfo=None).isoformat(), v.tzinfo, v.fold],
        lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    )


def _pairs(mapping: dict[object, object]) -> list[Any]:
    return [[key, value] for key, value in mapping.items()]


def _factory_and_pairs(mapping: "collections.defaultdict[object, object]") -> list[Any]:
    if (factory := mapping.default_factory) and factory not in _FACTORIES.values():
        raise ValueError("a defaultdict with a factory of your own")
    return [factory and factory.__name__, *_pairs(mapping)]


def _key_of(zone: ZoneInfo) -> list[Any]:
    if zone.key is None:
        raise ValueError("a time zone with no name")
    return [zone.key]


def _offset(zone: dt.timezone) -> list[Any]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return [offset] if name == dt.timezone(offset).tzname(None) else [offset, name]


_ADDRESSES = [
    getattr(ipaddress, f"IPv{version}{what}")
    for version in (4, 6)
    for what in ("Address", "Network", "Interface")
]
_PATHS = (pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)

STANDARD_TYPES = {
    each.kind.__name__: each
    for each in (
        *map(_as_items, (tuple, set, frozenset)),
        *map(_as_pairs, (dict, collections.OrderedDict, collections.Counter)),
        *map(_as_base64, (bytes, bytearray)),
        *map(_as_text, (Decimal, Fraction, UUID, *_PATHS, *_ADDRESSES)),
        *map(_as_moment, (dt.datetime, dt.time)),
        StandardType(dt.date, lambda v: [v.isoformat()], dt.date.fromisoformat),
        StandardType(dt.timedelta, lambda v: [v.days, v.seconds, v.microseconds], dt.timedelta),
        StandardType(dt.timezone, _offset, dt.timezone),
        StandardType(ZoneInfo, _key_of, ZoneInfo),
        StandardType(
            pydantic_core.TzInfo,
            lambda v: [v.utcoffset(None).total_seconds()],
            pydantic_core.TzInfo,
        ),
        StandardType(complex, lambda v: [v.real, v.imag], complex),
        StandardType(range, lambda v: [v.start, v.stop, v.step], range),
        StandardType(re.Pattern, lambda v: [v.pattern, v.flags], re.compile),
        StandardType(collections.deque, lambda v: [[*v], v.maxlen], collections.deque),
        StandardType(
            collections.defaultdict,
            _factory_and_pairs,
            lambda name, *pairs: collections.defaultdict(_FACTORIES.get(name), pairs),
        ),
        StandardType(
            types.SimpleNamespace, lambda v: [vars(v)], lambda d: types.SimpleNamespace(**d)
        ),
    )
}
