"""Filters on metadata, as SQL that both databases run before they rank."""

import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from outlast.core.codec import Json, dumps
from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.rag.tables import facets

MAX_KEYS = 50
MAX_VALUES = 1_000
_INDEXED = 200
"""How many characters of a string are indexed. An index entry cannot hold many more."""
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}

Filter = Mapping[str, Json]
Condition = sa.ColumnElement[bool]


def facets_of(metadata: Mapping[str, Json]) -> Iterator[dict[str, Json]]:
    """Yield a row for each value or list item. Values nested deeper cannot be filtered on."""
    for key, given in metadata.items():
        for value in given if isinstance(given, list) else [given]:
            if not isinstance(value, dict | list):
                yield {"key": _short(key), "text": _text(value), "amount": _amount(value)}


def passing(document: sa.ColumnElement[int], filter: Filter | None) -> list[Condition]:
    """Translate a filter into SQL conditions on a column of document numbers."""
    filter = {} if filter is None else filter
    if not isinstance(filter, Mapping) or len(filter) > MAX_KEYS:
        raise _invalid(f"it must be an object of up to {MAX_KEYS} keys")
    asked = [(key, *test) for key, wanted in filter.items() for test in _tests(key, wanted)]
    if sum(len(value) for _, _, value in asked if isinstance(value, list)) > MAX_VALUES:
        raise _invalid(f"it may list {MAX_VALUES:,} values at most")
    conditions: list[Condition] = []
    for key, test, value in asked:
        having = sa.select(facets.c.document).where(facets.c.key == _short(key), _fits(test, value))
        conditions.append(
            document.not_in(having) if test in ("$ne", "$nin") else document.in_(having)
        )
    return conditions


def _tests(key: object, wanted: Json) -> list[tuple[str, Json]]:
    if not isinstance(key, str) or key.startswith("$") or wanted == {}:
        raise _invalid(f"{key!r:.100} must be a key of the metadata, with a value or a test")
    return list(wanted.items()) if isinstance(wanted, Mapping) else [("$eq", wanted)]


def _fits(test: str, value: Json) -> Condition:
    if compare := _ORDERS.get(test):
        if isinstance(value, str):
            return sa.and_(compare(facets.c.text, _text(value)), facets.c.text >= "'")
        if (amount := _amount(value)) is None:
            raise _invalid(f"{test} takes a number or a text")
        return sa.and_(compare(facets.c.amount, amount))
    if test not in ("$eq", "$ne", "$in", "$nin"):
        raise _invalid(f"{test!r:.100} is none of $eq, $ne, $in, $nin, {', '.join(_ORDERS)}")
    values: list[Any] = [*value] if isinstance(value, list | tuple | set) else [value]
    if not all(isinstance(each, str | int | float | None) for each in values):
        raise _invalid("a value must be a text, a number, true, false or null")
    return facets.c.text.in_([_text(each) for each in values])


def _text(value: Json) -> str:
    """Encode a value with a type prefix, so that 1, "1" and true differ and strings sort last."""
    if isinstance(value, str):
        return f"'{_short(value)}"
    return "#" + dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def _amount(value: Json) -> float | None:
    is_number = type(value) in (int, float) and abs(value) < 1e308 and math.isfinite(value)
    return float(value) if is_number else None


def _short(text: str) -> str:
    return text if len(text) <= _INDEXED else text[:_INDEXED] + digest(text)


def _invalid(problem: str) -> OutlastError:
    return OutlastError("request_invalid", f"The filter is invalid: {problem}.")
