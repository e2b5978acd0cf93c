"""CSV and TSV."""

import csv
import io
import itertools
import re
from collections import Counter

from outlast.core.documents import Parsed, Part
from outlast.documents.files import MAX_CHARACTERS, DocumentFile
from outlast.documents.tables import LOOKED_AT, as_markdown

_DECLARED = re.compile(r'"?sep=(.)"?[\r\n]+', re.IGNORECASE)
_DECIMAL = re.compile(r"[-+($€£ ]*\d[\d. ]*(,\d+)*[ %$€£)]*")

csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))


def read(file: DocumentFile) -> Parsed:
    return Parsed(parts=[Part(text=as_markdown(rows_of(file)))])


def rows_of(file: DocumentFile) -> list[list[str]]:
    text = file.text(filler=",;\t\r\n")
    declared = _DECLARED.match(text)
    text = text[declared.end() :] if declared else text
    separator = declared[1] if declared else _separator(text)
    file.require_cells(text.count(separator) + text.count("\n"))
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
    return rows


def _separator(text: str) -> str:
    best = max("\t;,|", key=lambda each: _regularity(text, each))
    lines = [line for line in text[:100_000].splitlines()[:LOOKED_AT] if line.strip(", ")]
    names = [*itertools.takewhile(lambda line: not _DECIMAL.fullmatch(line), lines)]
    # One name over numbers such as 1,50 is one column, whose commas are part of its numbers.
    numbers = lines[len(names) :]
    is_one_column = (
        names and numbers and "," not in names[-1] and all(map(_DECIMAL.fullmatch, numbers))
    )
    return "\t" if best == "," and is_one_column else best


def _regularity(text: str, separator: str) -> int:
    """Count how many of the first rows this separator splits into the same number of cells."""
    lines = io.StringIO(text[:100_000], newline="")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    widths = Counter(len(row) for row in itertools.islice(filter(any, rows), LOOKED_AT))
    return max((count for width, count in widths.items() if width > 1), default=0)
