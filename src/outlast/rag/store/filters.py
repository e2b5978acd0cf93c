"""Filters on metadata, as SQL that both databases run before they rank."""

import itertools
import math
import operator
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from outlast.core.codec import Json, dumps
from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.rag.tables import facets

MAX_TESTS = 200
MAX_DEPTH = 5
MAX_VALUES = 1_000
_INDEXED = 200
"""How many characters of a string are indexed. An index entry cannot hold many more."""
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_JOINS = {"$or": sa.or_, "$and": sa.and_}
_NEGATIONS = ("$ne", "$nin")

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
    asked = [*itertools.islice(_every_test({} if filter is None else filter), MAX_TESTS + 1)]
    if len(asked) > MAX_TESTS:
        raise _invalid(f"it may have {MAX_TESTS} tests at most")
    if sum(len(value) for _, _, value in asked if isinstance(value, list)) > MAX_VALUES:
        raise _invalid(f"it may list {MAX_VALUES:,} values at most")
    return [*_conditions(document, filter or {})]


def negated_keys(filter: Filter) -> set[str]:
    """The keys whose tests a document passes by not having them."""
    return {key for key, test, _ in _every_test(filter) if test in _NEGATIONS}


def has_key(key: str) -> Condition:
    return facets.c.key == _short(key)


def _conditions(document: sa.ColumnElement[int], filter: Filter) -> Iterator[Condition]:
    for key, wanted in filter.items():
        if join := _JOINS.get(key):
            yield join(*(sa.and_(*_conditions(document, each)) for each in wanted))
            continue
        for test, value in _tests(key, wanted):
            having = sa.select(facets.c.document).where(has_key(key), _fits(test, value))
            yield document.not_in(having) if test in _NEGATIONS else document.in_(having)


def _every_test(filter: object, depth: int = 0) -> Iterator[tuple[str, str, Json]]:
    if not isinstance(filter, Mapping) or depth > MAX_DEPTH:
        raise _invalid(f"it must be an object, with up to {MAX_DEPTH} levels of $or and $and")
    for key, wanted in filter.items():
        if key not in _JOINS:
            yield from ((key, *test) for test in _tests(key, wanted))
        elif isinstance(wanted, list | tuple) and wanted and all(wanted):
            yield from (test for each in wanted for test in _every_test(each, depth + 1))
        else:
            raise _invalid(f"{key} takes a list of filters, none of which is empty")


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
    if test == "$prefix":
        if not isinstance(value, str) or len(value) > _INDEXED:
            raise _invalid(f"$prefix takes a text of up to {_INDEXED} characters")
        return facets.c.text.between(_text(value), _text(value) + chr(sys.maxunicode))
    if test not in ("$eq", "$ne", "$in", "$nin"):
        raise _invalid(
            f"{test!r:.100} is none of $eq, $ne, $in, $nin, $prefix, {', '.join(_ORDERS)}"
        )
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
