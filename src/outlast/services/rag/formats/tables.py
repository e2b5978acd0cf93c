"""Rows of cells as a Markdown table, and the files that hold nothing else: CSV and TSV."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from outlast.core.documents import Parsed, Part
from outlast.services.rag.formats.files import File

_LOOKED_AT = 100
_DECLARED = re.compile(r'"?sep=(.)"?[\r\n]+', re.IGNORECASE)
_LAST_ROW = "\uffff"


def as_markdown(rows: Iterable[Sequence[str]]) -> str:
    """Without empty rows and columns. Titles above the header become lines of text."""
    grid = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    if not (filled := [n for n, row in enumerate(grid) if any(row)]):
        return ""
    header = _header(grid, filled)
    titles = [" ".join(filter(None, grid[n])) for n in filled if n < header]
    body = [grid[n] for n in filled if n >= header]
    used = sorted({column for row in body for column, cell in enumerate(row) if cell})
    lines = [f"| {' | '.join(row[c] if c < len(row) else '' for c in used)} |" for row in body]
    table = "\n".join([lines[0], f"|{'---|' * len(used)}", *lines[1:]])
    return "\n\n".join([*(title.lstrip("# ") for title in titles), table])


def _header(grid: Sequence[Sequence[str]], filled: Sequence[int]) -> int:
    """The first row that is not much narrower than the table, nor narrower and set apart."""
    widths = {n: sum(map(bool, grid[n])) for n in filled[:_LOOKED_AT]}
    usual, _ = max(Counter(widths.values()).items(), key=lambda seen: (seen[0] > 1, *seen[::-1]))

    def is_title(n: int) -> bool:
        heads_index = len(grid[n]) > 1 and not grid[n][0] and widths[n] == usual - 1
        is_apart = n + 1 not in widths
        return widths[n] < usual and (is_apart or (widths[n] * 2 <= usual and not heads_index))

    return next(itertools.filterfalse(is_title, widths))


def read_separated(file: File) -> Parsed:
    text = file.text()
    declared = _DECLARED.match(text)
    text = text[declared.end() :] if declared else text
    separator = declared[1] if declared else max("\t;,|", key=lambda each: _regularity(text, each))
    lines = io.StringIO(f"{text}\n{_LAST_ROW}", newline="")
    *rows, last = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")
    if last != [_LAST_ROW]:
        problem = f"the quotation mark in row {len(rows) + 1} is never closed, so it may be cut off"
        raise file.fault("document_unreadable", problem)
    return Parsed(parts=[Part(text=as_markdown(rows))])


def _regularity(text: str, separator: str) -> int:
    """How many of the first rows a separator splits alike."""
    lines = io.StringIO(text[:100_000], newline="")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    widths = Counter(len(row) for row in itertools.islice(filter(any, rows), _LOOKED_AT))
    return max((count for width, count in widths.items() if width > 1), default=0)
