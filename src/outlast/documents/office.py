"""PowerPoint and Excel."""

import contextlib
import datetime
import re
from collections.abc import Iterable, Iterator
from typing import Any

import openpyxl
import pptx
from openpyxl.utils import range_boundaries

from outlast.core.documents import Parsed, Part
from outlast.documents.files import MAX_CELLS, MAX_PAGES, DocumentFile
from outlast.documents.tables import as_markdown, as_prose

_MERGED = re.compile(rb'<mergeCell ref="([A-Z]{1,3}\d+:[A-Z]{1,3}\d+)"')
_UNCOMPUTED = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def read_slides(file: DocumentFile) -> Parsed:
    slides, parts = pptx.Presentation(file.package()).slides, []
    if len(slides) > MAX_PAGES:
        raise file.too_large(f"{MAX_PAGES:,} slides")
    for number, slide in enumerate(slides, 1):
        title = slide.shapes.title
        heading = " ".join(title.text.split()) if title is not None and title.has_text_frame else ""
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        blocks = [
            heading and f"# {heading}",
            *_shapes(shape for shape in slide.shapes if shape != title),
            as_prose(notes.text) if notes else "",
        ]
        parts.append(Part(text="\n\n".join(filter(None, blocks)), page=number))
    return Parsed(parts=parts)


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in sorted(shapes, key=lambda each: (each.top or 0, each.left or 0)):
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame:
            yield as_prose(shape.text_frame.text)
        elif getattr(shape, "has_table", False):
            yield as_markdown(_slide_rows(shape.table))
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)


def _slide_rows(table: Any) -> Iterator[list[str]]:
    rows = [[cell.text for cell in row.cells] for row in table.rows]
    for top, row in enumerate(table.rows):
        for column, cell in enumerate(row.cells):
            if cell.is_merge_origin:
                _fill_down(rows, top, column, cell.span_height)
    return iter(rows)


def _fill_down(rows: list[list[str]], top: int, column: int, height: int) -> None:
    """Copy the text of a vertically merged cell into each row that it covers."""
    text = "".join(rows[top][column : column + 1]) if top < len(rows) else ""
    for row in filter(any, rows[top + 1 : top + height]):
        row += [""] * (column + 1 - len(row))
        row[column] = text


def _chart(chart: Any) -> Iterator[str]:
    if chart.has_title:
        yield chart.chart_title.text_frame.text
    with contextlib.suppress(ValueError, NotImplementedError):  # Unsupported chart types.
        for plot in chart.plots:
            rows = [[series.name, *map(_spelled, series.values)] for series in plot.series]
            yield as_markdown([["Series", *plot.categories], *rows])


def read_workbook(file: DocumentFile) -> Parsed:
    parts, cells = [], 0
    workbook = openpyxl.load_workbook(file.package(), read_only=True, data_only=True)
    with contextlib.closing(workbook):
        for sheet in workbook.worksheets:
            if sheet.sheet_state != "visible":
                file.warnings.append(f"The hidden sheet {sheet.title} was left out.")
                continue
            sheet.reset_dimensions()  # Some programs save wrong dimensions.
            rows = []
            for row in sheet.iter_rows():
                if (cells := cells + max(len(row), 1)) > MAX_CELLS:
                    raise file.too_large(f"{MAX_CELLS:,} cells")
                rows.append([_spelled(cell.value, cell.number_format or "") for cell in row])
            _complete(file, sheet, rows)
            parts.append(Part(text=as_markdown(rows), sheet=sheet.title))
    return Parsed(parts=parts)


def _complete(file: DocumentFile, sheet: Any, rows: list[list[str]]) -> None:
    """Handle what openpyxl's read-only mode skips: merged cells, and formulas with no value."""
    with sheet._get_source() as source:
        xml = source.read()
    for span in _MERGED.findall(xml):
        left, top, _, bottom = (edge or 1 for edge in range_boundaries(span.decode()))
        _fill_down(rows, top - 1, left - 1, bottom - top + 1)
    if count := len(_UNCOMPUTED.findall(xml)):
        file.warnings.append(
            f"In {sheet.title}, {count:,} formulas have no saved value. Open the file and save it."
        )


def _spelled(value: object, format: str = "") -> str:
    """Format a value as the sheet shows it, because people search for that form."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case datetime.datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        case int() | float() if "%" in re.sub(r'"[^"]*"|\\.', "", format):
            return f"{value * 100:.12g}%"
        case int() if re.fullmatch("0+", format):
            return f"{value:0{len(format)}}"
        case float():
            return f"{value:.15g}"
    return str(value)
