"""One PDF page's text as it looks. PDFium gives the letters in order, and pdfplumber the lines."""

import bisect
import ctypes
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pypdfium2 as pdfium
from pypdfium2 import raw

from outlast.documents.files import DocumentFile
from outlast.documents.markup import Span, as_prose, joined
from outlast.documents.tables import as_markdown, fill_down

Box = tuple[float, float, float, float]
"""The least x and y, and the greatest."""

_BROKEN_WORD = re.compile("[\x02\ufffe]\r?\n?")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff]")
_UNSHOWN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW


class _Letter(NamedTuple):
    text: str
    box: Box | None
    """None for white space."""
    is_white: bool = False


@dataclass(frozen=True)
class Drawing:
    """What a page has besides text."""

    boxes: list[Box]
    shapes: int
    pictures: int
    is_picture: bool
    """Whether pictures cover half of the page."""

    @classmethod
    def of(cls, page: pdfium.PdfPage) -> Self:
        objects = [*page.get_objects()]
        others = [o for o in objects if o.level == 0 and o.type != raw.FPDF_PAGEOBJ_TEXT]
        kinds, boxes = [each.type for each in objects], [each.get_bounds() for each in others]
        pictures = kinds.count(raw.FPDF_PAGEOBJ_IMAGE)
        large = (
            box for o, box in zip(others, boxes, strict=True) if o.type != raw.FPDF_PAGEOBJ_PATH
        )
        covered = sum((box[2] - box[0]) * (box[3] - box[1]) for box in large)
        is_picture = bool(pictures) and covered > page.get_width() * page.get_height() / 2
        return cls(boxes, kinds.count(raw.FPDF_PAGEOBJ_PATH), pictures, is_picture)


@dataclass(frozen=True)
class Lines:
    """A page's ruled tables, each as rows of cells, and its level strokes, from top to bottom."""

    tables: list[list[list[Box | None]]] = field(default_factory=list)
    strokes: list[Box] = field(default_factory=list)
    turned: Callable[[Box], Box] = lambda box: box
    """Gives a box of PDFium's in the coordinates of these lines."""

    @classmethod
    def of(cls, ruled: Any, page: pdfium.PdfPage) -> Self:
        (x0, y0, x1, y1), turn, (left, top) = (
            page.get_mediabox(),
            page.get_rotation(),
            ruled.bbox[:2],
        )

        def turned(box: Box) -> Box:
            a, b, c, d = box[0] - x0, box[1] - y0, x1 - box[2], y1 - box[3]  # Its margins.
            w, h = box[2] - box[0], box[3] - box[1]
            x, y = {0: (a, d), 90: (b, a), 180: (c, b), 270: (d, c)}[turn]
            return (
                x + left,
                y + top,
                x + left + (h if turn % 180 else w),
                y + top + (w if turn % 180 else h),
            )

        tables = [[row.cells for row in table.rows] for table in ruled.find_tables()]
        thin = [s for s in ruled.lines + ruled.rects if s["height"] < 2 < s["width"]]
        strokes = sorted(
            ((s["x0"], s["top"], s["x1"], s["bottom"]) for s in thin), key=lambda s: s[1]
        )
        ruled.close()
        return cls([rows for rows in tables if len(rows) > 1 and len(rows[0]) > 1], strokes, turned)

    def strikes(self, box: Box) -> bool:
        left, top, right, bottom = box
        near = (
            bisect.bisect(self.strokes, top + share * (bottom - top), key=lambda s: s[1])
            for share in (0.3, 0.68)
        )
        return any(s[0] <= (left + right) / 2 <= s[2] for s in self.strokes[slice(*near)])


def annotations(page: pdfium.PdfPage) -> Iterator[Any]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        if not raw.FPDFAnnot_GetFlags(annotation) & _UNSHOWN:
            yield annotation
        raw.FPDFPage_CloseAnnot(annotation)


def text_of(file: DocumentFile, page: pdfium.PdfPage, drawing: Drawing, lines: Lines) -> str:
    """The page as Markdown. A table stands where its first letter does."""
    marked, paper = [*_struck_by_hand(page)], page.get_bbox()
    cells = {c: n for n, rows in enumerate(lines.tables) for row in rows for c in row if c}
    in_cells, flow = defaultdict[Box, list[Span]](list), list[list[Span] | int]()
    spans, cell, was_hidden = list[Span](), None, False
    for letter in _in_reading_order(_letters(page)):
        if letter.box is None:
            spans.append(Span(letter.text, bool(spans) and spans[-1].is_struck))
            continue
        is_bare = letter.is_white and not any(_holds(box, letter.box) for box in drawing.boxes)
        if (is_bare or not _holds(paper, letter.box)) and (
            was_hidden or file.hides("pieces of text")
        ):
            was_hidden = True
            continue
        box, was_hidden = lines.turned(letter.box), False
        if not (cell and _holds(cell, box)):
            cell = next((each for each in cells if _holds(each, box)), None)
        if cell and cells[cell] not in flow:
            flow.append(cells[cell])
        elif not cell and (not flow or isinstance(flow[-1], int)):
            flow.append([])
        spans = in_cells[cell] if cell else flow[-1] if isinstance(flow[-1], list) else spans
        spans.append(
            Span(letter.text, lines.strikes(box) or any(_holds(m, letter.box) for m in marked))
        )
    return "\n\n".join(
        _table(lines.tables[each], in_cells) if isinstance(each, int) else as_prose(_text(each))
        for each in flow
    )


def _table(table: Sequence[Sequence[Box | None]], spans: dict[Box, list[Span]]) -> str:
    rows = [[_text(spans.get(cell, [])) if cell else "" for cell in row] for row in table]
    tops = [min(cell[1] for cell in row if cell) for row in table]
    for top, row in enumerate(table):
        for left, cell in enumerate(row):
            fill_down(rows, top, left, bisect.bisect(tops, cell[3] - 1) - top if cell else 0)
    return as_markdown(rows)


def _text(spans: Sequence[Span]) -> str:
    return re.sub(" {2,}", " ", _BROKEN_WORD.sub("", joined(spans))).replace("\r", "").strip()


def _letters(page: pdfium.PdfPage) -> Iterator[_Letter]:
    text, box = page.get_textpage(), raw.FS_RECTF()
    handle, colour = text.raw, [ctypes.c_uint() for _ in "rgba"]
    for index in range(text.count_chars()):
        letter = chr(min(raw.FPDFText_GetUnicode(handle, index), 0x10FFFF))
        if letter.isspace() or not raw.FPDFText_GetLooseCharBox(handle, index, box):
            yield _Letter(letter, None)
            continue
        has_colour = raw.FPDFText_GetFillColor(handle, index, *colour)
        is_white = bool(has_colour) and colour[0].value == colour[1].value == colour[2].value == 255
        yield _Letter(letter, (box.left, box.bottom, box.right, box.top), is_white)


def _in_reading_order(letters: Iterator[_Letter]) -> Iterator[_Letter]:
    """PDFium reverses text that runs to the left letter by letter, even within one glyph."""
    for box, of_glyph in itertools.groupby(letters, lambda letter: letter.box):
        first, *others = of_glyph
        if box and others:
            text = "".join(letter.text for letter in (first, *others))
            # It may also give a letter beyond the first 65,536 in two halves.
            whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
            yield first._replace(text=whole[::-1] if _RIGHT_TO_LEFT.match(whole) else whole)
        else:
            yield from (first, *others)


def _struck_by_hand(page: pdfium.PdfPage) -> Iterator[Box]:
    for annotation in annotations(page):
        if raw.FPDFAnnot_GetSubtype(annotation) == raw.FPDF_ANNOT_STRIKEOUT:
            for index in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
                raw.FPDFAnnot_GetAttachmentPoints(annotation, index, q := raw.FS_QUADPOINTSF())
                xs, ys = (q.x1, q.x2, q.x3, q.x4), (q.y1, q.y2, q.y3, q.y4)
                yield min(xs), min(ys), max(xs), max(ys)


def _holds(outer: Box, inner: Box) -> bool:
    x, y = (inner[0] + inner[2]) / 2, (inner[1] + inner[3]) / 2
    return outer[0] <= x <= outer[2] and outer[1] <= y <= outer[3]
