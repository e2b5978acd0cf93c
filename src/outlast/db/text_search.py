"""Finding a text in a column whatever its letter case, in any alphabet, on both databases."""

import functools
import re
from collections import defaultdict

import sqlalchemy as sa

from outlast.core.codec import dumps
from outlast.db.transaction import Tx

_ESCAPE = re.compile(r"\\\\|\\u([0-9a-f]{4})")


def contains(
    column: sa.ColumnElement[str], text: str, *, is_json: bool = False
) -> sa.ColumnElement[bool]:
    """With `is_json`, the column holds JSON, in which all letters beyond ASCII are escaped."""

    def spelled(letters: str) -> str:
        return dumps(letters)[1:-1] if is_json else letters

    if text.isascii():
        return column.icontains(spelled(text), autoescape=True)
    # Neither database folds the case of an escape, and SQLite folds only that of ASCII.
    cases = (_cases().get(_folded(letter), [letter]) for letter in text)
    choices = ("|".join(re.escape(spelled(case)) for case in each) for each in cases)
    return column.regexp_match("".join(f"(?:{choice})" for choice in choices))


def folded_json(text: str) -> str:
    """Return JSON text in which the same letter always has the same case, also in an escape."""

    def fold(found: re.Match[str]) -> str:
        return dumps(_folded(chr(int(found[1], 16))))[1:-1] if found[1] else found[0]

    return _ESCAPE.sub(fold, text.lower())


def _folded(letter: str) -> str:
    return next(
        (case for case in (letter.upper().lower(), letter.lower()) if len(case) == 1), letter
    )


@functools.cache
def _cases() -> dict[str, list[str]]:
    found = defaultdict(list)
    for letter in map(chr, range(0x10000)):
        found[_folded(letter)].append(letter)
    return {folded: cases for folded, cases in found.items() if len(cases) > 1}


def merge_some(tx: Tx, index: str, is_first: bool) -> bool:
    """Do a short part of rewriting a full-text index, and return whether more is left.

    SQLite keeps the words of deleted rows in such an index until its segments are merged.
    """
    if tx.dialect.name != "sqlite":
        return False
    changes = sa.select(sa.func.total_changes())
    before, pages = tx.execute(changes).scalar_one(), -500 if is_first else 500
    tx.exec_driver_sql(f"INSERT INTO {index}({index}, rank) VALUES ('merge', {pages})")
    return bool(tx.execute(changes).scalar_one() - before > 1)
