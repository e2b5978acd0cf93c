"""PowerPoint."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import pptx

from outlast.core.documents import Parsed, Part
from outlast.documents.cell_formats import shown
from outlast.documents.files import MAX_PAGES, DocumentFile
from outlast.documents.markup import Span, joined, numeral, paragraph
from outlast.documents.tables import as_markdown, fill_down
from outlast.documents.xml import local_name

_NUMERALS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}


def read(file: DocumentFile) -> Parsed:
    deck, parts = pptx.Presentation(file.package()), []
    if len(deck.slides) > MAX_PAGES:
        raise file.too_large(f"{MAX_PAGES:,} slides")
    for number, slide in enumerate(deck.slides, 1):
        if slide.element.get("show") in ("0", "false") and file.hides("slides"):
            continue
        title = slide.shapes.title
        shapes = [s for s in slide.shapes if not (_is_hidden(s, deck) and file.hides("shapes"))]
        has_title = title in shapes and title is not None and title.has_text_frame
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        has_notes = notes is not None and notes.text.strip() and not file.hides("speaker notes")
        blocks = [
            paragraph(_text(title.text_frame), 1) if title is not None and has_title else "",
            *_shapes(file, (shape for shape in shapes if shape != title)),
            paragraph(_text(notes)) if has_notes else "",
        ]
        parts.append(Part(text="\n\n".join(filter(None, blocks)), page=number))
    return Parsed(parts=parts)


def _is_hidden(shape: Any, deck: Any = None) -> bool:
    """With the deck, also whether it lies beside the slide."""
    if shape.element.xpath("./*/p:cNvPr[@hidden='1' or @hidden='true']"):
        return True
    left, top, width, height = (n or 0 for n in (shape.left, shape.top, shape.width, shape.height))
    if not deck or not deck.slide_width or not (width and height):
        return False
    return bool(
        left >= deck.slide_width or top >= deck.slide_height or min(left + width, top + height) <= 0
    )


def _shapes(file: DocumentFile, shapes: Iterable[Any]) -> Iterator[str]:
    for shape in sorted(shapes, key=lambda each: (each.top or 0, each.left or 0)):
        if hasattr(shape, "shapes"):
            yield from _shapes(
                file, (s for s in shape.shapes if not (_is_hidden(s) and file.hides("shapes")))
            )
        elif shape.has_text_frame:
            yield paragraph(_text(shape.text_frame))
        elif getattr(shape, "has_table", False):
            yield as_markdown(_rows(shape.table))
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)


def _text(frame: Any) -> str:
    lines, counts = [], dict[int, int]()
    for each in frame.paragraphs:
        text = joined(_span(run) for run in each._p if local_name(run) in ("r", "fld", "br"))
        counts = {level: count for level, count in counts.items() if level <= each.level}
        if (numbered := each._p.find("{*}pPr/{*}buAutoNum")) is not None and text.strip():
            counts[each.level] = counts.get(each.level, int(numbered.get("startAt", 1)) - 1) + 1
            style = _NUMERALS.get(numbered.get("type", "")[:7], "1")
            text = f"{numeral(counts[each.level], style)}. {text}"
        elif text.strip():
            counts.pop(each.level, None)
        lines.append(text)
    return "\n".join(lines)


def _span(run: Any) -> Span:
    look = {} if (found := run.find("{*}rPr")) is None else found.attrib
    text = "\n" if local_name(run) == "br" else run.findtext("{*}t") or ""
    is_raised = look.get("baseline", "0")[0] not in "0-"
    return Span(text, look.get("strike", "noStrike") != "noStrike", is_raised)


def _rows(table: Any) -> list[list[str]]:
    rows = [[_text(cell.text_frame) for cell in row.cells] for row in table.rows]
    for top, row in enumerate(table.rows):
        for column, cell in enumerate(row.cells):
            if cell.is_merge_origin:
                fill_down(rows, top, column, cell.span_height)
    return rows


def _chart(chart: Any) -> Iterator[str]:
    if chart.has_title:
        yield chart.chart_title.text_frame.text
    with contextlib.suppress(ValueError, NotImplementedError):  # Unsupported chart types.
        for plot in chart.plots:
            rows = [[series.name, *map(shown, series.values)] for series in plot.series]
            yield as_markdown([["Series", *plot.categories], *rows])
