"""What changed between two texts, word by word."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal

Change = tuple[Literal["same", "del", "ins"], str]

MAX_COMPARED = 2_000
"""The most lines, or words of changed lines, to compare. Comparing takes quadratic time."""


def changes(old: str, new: str) -> Iterator[Change]:
    for before, after in _segments(old.splitlines(keepends=True), new.splitlines(keepends=True)):
        words = (re.findall(r"\S+\s*|\s+", text) for text in (before, after))
        for gone, come in [(before, after)] if before == after else _segments(*words):
            found: list[Change] = (
                [("same", gone)] if gone == come else [("del", gone), ("ins", come)]
            )
            yield from (change for change in found if change[1])


def _segments(old: Sequence[str], new: Sequence[str]) -> list[tuple[str, str]]:
    if max(len(old), len(new)) > MAX_COMPARED:
        return [("".join(old), "".join(new))]
    edits = SequenceMatcher(None, old, new).get_opcodes()
    return [("".join(old[a:b]), "".join(new[c:d])) for _, a, b, c, d in edits]
