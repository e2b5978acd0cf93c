"""Rows of cells as a Markdown table, and the files that hold nothing else: CSV and TSV."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from outlast.core.documents import Parsed, Part
from outlast.documents.files import MAX_CHARACTERS, DocumentFile

_LOOKED_AT = 100
_DECLARED = re.compile(r'"?sep=(.)"?[\r\n]+', re.IGNORECASE)
_NUMBER = re.compile(r"[-+($€£]*\d[-\d\s.,:/%$€£)]*")
_MARKUP = re.compile(r"^(?= {0,3}(#+[ \t]|```|~~~|---|===))", re.MULTILINE)

Row = Sequence[str]

csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))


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


def as_prose(text: str) -> str:
    """Escape the lines that Markdown would read as headings or code fences."""
    return _MARKUP.sub(r"\\", text)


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
    lines = [
        f"| {' | '.join(row[c] if c < len(row) else '' for c in used)} |" for row in (names, *body)
    ]
    table = "\n".join([lines[0], f"|{'---|' * len(used)}", *lines[1:]])
    return "\n\n".join([*(as_prose(" ".join(filter(None, title))) for title in titles), table])


def _header(grid: Sequence[Row], filled: Sequence[int]) -> int:
    """The first row that is as wide as the table, or nearly so and followed by data."""
    widths = {n: _width(grid[n]) for n in filled[:_LOOKED_AT]}
    usual, _ = max(Counter(widths.values()).items(), key=lambda seen: (seen[0] > 1, *seen[::-1]))
    whole = next(n for n in widths if widths[n] >= usual)
    is_data = not _is_words(grid[whole]) and any(
        not _is_words(grid[n]) for n in widths if n > whole
    )

    def is_title(n: int) -> bool:
        if widths[n] >= usual or n + 1 not in widths:
            return widths[n] < usual
        heads_index = len(grid[n]) > 1 and not grid[n][0] and widths[n] == usual - 1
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


def read_separated(file: DocumentFile) -> Parsed:
    text = file.text()
    declared = _DECLARED.match(text)
    text = text[declared.end() :] if declared else text
    separator = declared[1] if declared else max("\t;,|", key=lambda each: _regularity(text, each))
    lines, rows = io.StringIO(text, newline=""), list[list[str]]()
    try:
        rows += csv.reader(
            lines, delimiter=separator, skipinitialspace=separator != "\t", strict=True
        )
    except csv.Error as error:
        if "end of data" in str(error) and separator != "\t":
            problem = (
                f"a quotation mark in row {len(rows) + 1} is never closed, so it may be cut off"
            )
            raise file.fault("document_unreadable", problem) from None
        file.warnings.append(
            f"Row {len(rows) + 1} has a stray quotation mark. From there on, all are text."
        )
        lines.seek(0)
        rows = list(itertools.islice(csv.reader(lines, delimiter=separator), len(rows)))
        rows += csv.reader(lines, delimiter=separator, quoting=csv.QUOTE_NONE)
    return Parsed(parts=[Part(text=as_markdown(rows))])


def _regularity(text: str, separator: str) -> int:
    """Count how many of the first rows this separator splits into the same number of cells."""
    lines = io.StringIO(text[:100_000], newline="")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    widths = Counter(len(row) for row in itertools.islice(filter(any, rows), _LOOKED_AT))
    return max((count for width, count in widths.items() if width > 1), default=0)
