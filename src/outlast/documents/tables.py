"""Rows of cells as a Markdown table, each under its own header."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from outlast.documents.markup import as_prose

LOOKED_AT = 100
_NUMBER = re.compile(r"[-+($€£]*\d[-\d\s.,:/%$€£)]*")

Row = Sequence[str]


def as_markdown(rows: Iterable[Sequence[str]]) -> str:
    """Return rows as Markdown tables, without empty rows and columns.

    Titles above a header become lines of text.
    """
    grid = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    tables: list[list[Row]] = []
    for is_filled, group in itertools.groupby(grid, any):
        if is_filled and (block := list(group)):
            if not tables or _is_another(tables[-1], block):
                tables.append([])
            tables[-1] += [*block, []]
    return "\n\n".join(map(_table, tables))


def _is_another(table: Sequence[Row], block: Sequence[Row]) -> bool:
    """Whether a block starts a new table: it has only words where the table above has numbers."""
    last, first = table[-2], next((row for row in block[:3] if _width(row) > 1), [])
    has_header = any(_width(row) > 1 for row in table[-4:-2])
    numeric = [n for n, cell in enumerate(last) if _NUMBER.fullmatch(cell)]
    is_named = any(any(first[n : n + 1]) for n in numeric) and _is_words(first)
    return has_header and is_named and len(block) > 1


def _table(grid: Sequence[Row]) -> str:
    filled = [n for n, row in enumerate(grid) if any(row)]
    header = _header(grid, filled)
    titles = [grid[n] for n in filled if n < header]
    names, *body = (grid[n] for n in filled if n >= header)
    if header and _heads_groups(above := grid[header - 1], names):
        names, titles = _grouped(above, names), titles[:-1]
    used = sorted({column for row in (names, *body) for column, cell in enumerate(row) if cell})
    # A row ends where its cells do, or one very wide row would widen all the others.
    padded = [*names, *[""] * (used[-1] + 1 - len(names))]
    lines = [
        f"| {' | '.join(row[c] for c in used[: bisect.bisect_left(used, len(row))])} |"
        for row in (padded, *body)
    ]
    table = "\n".join([lines[0], f"|{'---|' * len(used)}", *lines[1:]])
    return "\n\n".join([*(as_prose(" ".join(filter(None, title))) for title in titles), table])


def _header(grid: Sequence[Row], filled: Sequence[int]) -> int:
    """The first row that is as wide as the table, or nearly so and followed by data."""
    widths = {n: _width(grid[n]) for n in filled[:LOOKED_AT]}
    usual, _ = max(Counter(widths.values()).items(), key=lambda seen: (seen[0] > 1, *seen[::-1]))
    whole = next(n for n in widths if widths[n] >= usual)
    is_data = not _is_words(grid[whole]) and any(
        not _is_words(grid[n]) for n in widths if n > whole
    )

    def is_title(n: int) -> bool:
        if widths[n] >= usual or n + 1 not in widths:
            return widths[n] < usual
        heads_index = len(grid[n]) > 1 and not grid[n][0] and widths[n] == usual - 1
        # Names from the first column on, and only the last one missing.
        if widths[n] == usual - 1 > 1 and all(grid[n][: widths[n]]) and _is_words(grid[n]):
            return _is_words(grid[n + 1]) and not all(_is_words(grid[m]) for m in widths if m > n)
        is_narrow = widths[n] * 2 <= usual and not heads_index
        below = [grid[later] for later in widths if later > whole]
        has_better = not is_data and not heads_index and not all(map(_is_words, below))
        return is_narrow or has_better or _heads_groups(grid[n], grid[n + 1])

    return next(itertools.filterfalse(is_title, widths))


def _heads_groups(row: Row, below: Row) -> bool:
    """Whether a row names groups of columns, such as years that are merged over their quarters."""
    starts = [n for n, cell in enumerate(row) if cell]
    has_gap = any(later - earlier > 1 for earlier, later in itertools.pairwise(starts))
    return has_gap and _width(row) < _width(below) and _is_words(below)


def _grouped(groups: Row, names: Row) -> Row:
    group, joined = "", []
    for own, name in itertools.zip_longest(groups, names, fillvalue=""):
        group = own or group
        joined.append(" ".join(dict.fromkeys((group, name))).strip() if own or name else "")
    return joined


def _width(row: Row) -> int:
    return sum(map(bool, row))


def _is_words(row: Row) -> bool:
    return not any(map(_NUMBER.fullmatch, row))


def fill_down(rows: list[list[str]], top: int, column: int, height: int) -> None:
    """Copy the text of a vertically merged cell into each row that it covers."""
    text = "".join(rows[top][column : column + 1]) if top < len(rows) else ""
    for row in filter(any, rows[top + 1 : top + height]):
        row += [""] * (column + 1 - len(row))
        row[column] = text
