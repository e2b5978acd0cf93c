"""Excel, in its present format and in its old one."""

import contextlib
import io
import re
import zipfile
from collections import Counter
from collections.abc import Collection
from typing import Any

from outlast.core.documents import Parsed, Part
from outlast.documents.cell_formats import is_blanked, shown
from outlast.documents.files import COMPOUND_FILE, DocumentFile
from outlast.documents.markup import Span, joined, struck
from outlast.documents.tables import as_markdown, fill_down

_CELL_TAGS = (b"<c ", b"<c>", b":c ")
_UNCOMPUTED = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_MAX_COLUMNS = 16_384


def read_xlsx(file: DocumentFile) -> Parsed:
    import openpyxl

    _count_cells(file, package := file.package())
    workbook = openpyxl.load_workbook(package, read_only=True, data_only=True, rich_text=True)
    parts, used = [], Counter[str]()
    with contextlib.closing(workbook):
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible" or not file.hides(f"sheet {sheet.title}"):
                parts.append(Part(text=_xlsx_table(file, sheet, used), sheet=sheet.title))
    return Parsed(parts=parts)


def _count_cells(file: DocumentFile, package: io.BytesIO) -> None:
    """Counting is a hundred times as fast as reading."""
    count = 0
    with zipfile.ZipFile(package) as archive:
        for name in (name for name in archive.namelist() if "/worksheets/" in name):
            with archive.open(name) as xml:
                while piece := xml.read(2**22):
                    file.require_cells(count := count + sum(map(piece.count, _CELL_TAGS)))


def _xlsx_text(file: DocumentFile, cell: Any) -> str:
    if (value := cell.value) is None or (
        is_blanked(cell.number_format or "") and file.hides("cells")
    ):
        return ""
    is_struck = bool(cell.font and cell.font.strike)
    if not isinstance(value, list):
        text = shown(value, cell.number_format or "")
        return struck(text) if is_struck else text
    return joined(
        Span(piece, is_struck)
        if isinstance(piece, str)
        else Span(piece.text, bool(piece.font.strike), piece.font.vertAlign == "superscript")
        for piece in value
    )


def _xlsx_table(file: DocumentFile, sheet: Any, used: Counter[str]) -> str:
    """This calls the parser behind `iter_rows`, which drops what is hidden, merged or struck."""
    from openpyxl.worksheet._reader import WorkSheetParser

    with sheet._get_source() as source:
        xml = source.read()
    if count := len(_UNCOMPUTED.findall(xml)):
        file.warnings.append(
            f"In {sheet.title}, {count:,} formulas have no saved value. Open the file and save it."
        )
    book, rows = sheet.parent, list[list[str]]()
    dates = book.epoch, book._date_formats, book._timedelta_formats
    parser = WorkSheetParser(io.BytesIO(xml), sheet._shared_strings, True, *dates, rich_text=True)
    for number, cells in parser.parse():
        row = sheet._get_row([cell for cell in cells if cell["value"] is not None])
        used["cells"] += len(row) + max(number - len(rows), 0)
        file.require_cells(used["cells"])
        rows += [[] for _ in range(len(rows), number)]
        rows[number - 1] = [_xlsx_text(file, cell) for cell in row]
        used["characters"] += sum(map(len, rows[number - 1]))
        file.require_characters(used["characters"])
    for span in parser.merged_cells.mergeCell if parser.merged_cells else ():
        fill_down(rows, span.min_row - 1, span.min_col - 1, span.max_row - span.min_row + 1)
    hidden_rows = {int(n) - 1 for n, row in parser.row_dimensions.items() if _is_hidden(row)}
    hidden_columns = {
        number
        for columns in filter(_is_hidden, parser.column_dimensions.values())
        for number in range(int(columns["min"]) - 1, min(int(columns["max"]), _MAX_COLUMNS))
    }
    return visible_table(file, rows, hidden_rows, hidden_columns)


def _is_hidden(dimension: dict[str, str]) -> bool:
    size = dimension.get("ht") or dimension.get("width") or 1
    return dimension.get("hidden") in ("1", "true") or not float(size)


def visible_table(
    file: DocumentFile,
    rows: list[list[str]],
    hidden_rows: Collection[int],
    hidden_columns: Collection[int],
) -> str:
    """Only hidden rows and columns that have something in them are reported."""
    rows = [
        r for n, r in enumerate(rows) if not (n in hidden_rows and any(r) and file.hides("rows"))
    ]
    filled = {n for row in rows for n, cell in enumerate(row) if cell} if hidden_columns else set()
    if gone := {n for n in filled if n in hidden_columns and file.hides("columns")}:
        rows = [[cell for n, cell in enumerate(row) if n not in gone] for row in rows]
    return as_markdown(rows)


def read_xls(file: DocumentFile) -> Parsed:
    import xlrd

    if not file.data.startswith(COMPOUND_FILE) and zipfile.is_zipfile(io.BytesIO(file.data)):
        return read_xlsx(file)  # Many programs give any workbook this name.
    book = xlrd.open_workbook(
        file_contents=file.data, formatting_info=True, ragged_rows=True, on_demand=True
    )
    parts, cells = [], 0
    for sheet in map(book.sheet_by_index, range(book.nsheets)):
        if sheet.visibility and file.hides(f"sheet {sheet.name}"):
            continue
        file.require_cells(cells := cells + sum(map(sheet.row_len, range(sheet.nrows))))
        rows = [
            [_xls_text(file, sheet, top, left) for left in range(sheet.row_len(top))]
            for top in range(sheet.nrows)
        ]
        for top, bottom, left, _ in sheet.merged_cells:
            fill_down(rows, top, left, bottom - top)
        hidden = (
            {n for n, info in each.items() if info.hidden}
            for each in (sheet.rowinfo_map, sheet.colinfo_map)
        )
        parts.append(Part(text=visible_table(file, rows, *hidden), sheet=sheet.name))
    return Parsed(parts=parts)


def _xls_text(file: DocumentFile, sheet: Any, top: int, left: int) -> str:
    import xlrd

    cell, book = sheet.cell(top, left), sheet.book
    look, value = book.xf_list[cell.xf_index], cell.value
    format = getattr(book.format_map.get(look.format_key), "format_str", None) or ""
    if value == "" or (is_blanked(format) and file.hides("cells")):
        return ""
    if cell.ctype == xlrd.XL_CELL_DATE:
        moment = xlrd.xldate_as_datetime(value, book.datemode)
        value = moment if value >= 1 else moment.time()
    elif cell.ctype in (xlrd.XL_CELL_BOOLEAN, xlrd.XL_CELL_ERROR):
        value = (
            xlrd.error_text_from_code[value] if cell.ctype == xlrd.XL_CELL_ERROR else bool(value)
        )
    text = shown(value, format)
    starts = [(0, look.font_index), *sheet.rich_text_runlist_map.get((top, left), ())]
    ends = [*(start for start, _ in starts[1:]), len(text)]
    fonts = (book.font_list[index] for _, index in starts)
    return joined(
        Span(text[start:end], bool(font.struck_out), font.escapement == 1)
        for (start, _), end, font in zip(starts, ends, fonts, strict=True)
    )
