"""PowerPoint and Excel."""

import contextlib
import datetime
import re
from collections.abc import Iterable, Iterator
from typing import Any

import openpyxl
import pptx

from outlast.core.documents import Parsed, Part
from outlast.services.rag.formats.files import MAX_CELLS, MAX_PAGES, File
from outlast.services.rag.formats.tables import as_markdown


def read_slides(file: File) -> Parsed:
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
            notes.text if notes else "",
        ]
        parts.append(Part(text="\n\n".join(filter(None, blocks)), page=number))
    return Parsed(parts=parts)


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in sorted(shapes, key=lambda each: (each.top or 0, each.left or 0)):
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield as_markdown([cell.text for cell in row.cells] for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)


def _chart(chart: Any) -> Iterator[str]:
    if chart.has_title:
        yield chart.chart_title.text_frame.text
    with contextlib.suppress(ValueError, NotImplementedError):  # Kinds that the library lacks.
        for plot in chart.plots:
            rows = [[series.name, *map(_spelled, series.values)] for series in plot.series]
            yield as_markdown([["Series", *plot.categories], *rows])


def read_workbook(file: File) -> Parsed:
    parts, cells = [], 0
    workbook = openpyxl.load_workbook(file.package(), read_only=True, data_only=True)
    with contextlib.closing(workbook):
        for sheet in workbook.worksheets:
            if sheet.sheet_state != "visible":
                file.warnings.append(f"The hidden sheet {sheet.title} was left out.")
                continue
            sheet.reset_dimensions()  # Programs state them wrongly.
            rows = []
            for row in sheet.iter_rows():
                if (cells := cells + max(len(row), 1)) > MAX_CELLS:
                    raise file.too_large(f"{MAX_CELLS:,} cells")
                rows.append([_spelled(cell.value, cell.number_format or "") for cell in row])
            parts.append(Part(text=as_markdown(rows), sheet=sheet.title))
    return Parsed(parts=parts)


def _spelled(value: object, format: str = "") -> str:
    """As the sheet shows it, where that is what people will search for."""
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
