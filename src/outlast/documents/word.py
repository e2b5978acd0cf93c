"""Reads Word files: the main text with its text boxes, and then notes, headers and footers."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from outlast.core.documents import Parsed, Part
from outlast.documents.files import DocumentFile
from outlast.documents.tables import as_markdown, as_prose

Element = Any

_P, _TABLE, _ROW, _CELL, _VALUE = map(qn, ("w:p", "w:tbl", "w:tr", "w:tc", "w:val"))
_SPELLED = {qn("w:tab"): " ", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"
_UNSEEN = (_FALLBACK, qn("w:del"), qn("w:moveFrom"), qn("w:pPr"))
"""Elements to skip: copies for old readers, text removed by tracked changes, and tab stops."""
_AROUND = re.compile(r"/word/(footnotes|endnotes|header|footer)\d*\.xml")


def read(file: DocumentFile) -> Parsed:
    document = docx.Document(file.package())
    levels = {style.style_id: _level(style) for style in document.styles}
    around = [
        block
        for part in document.part.package.iter_parts()
        if _AROUND.fullmatch(part.partname)
        for block in _blocks(parse_xml(part.blob), {})
    ]
    texts = (_blocks(document.element.body, levels), dict.fromkeys(around))
    return Parsed(parts=[Part(text="\n\n".join(filter(None, blocks))) for blocks in texts])


def _level(style: Any) -> int:
    """Return a style's heading level, or 0. Built-in styles have English names in any language."""
    for _ in range(10):
        if found := re.fullmatch(r"title|heading (\d)", (style.name or "").lower()):
            return min(int(found[1] or 1), 6)
        if style.name == "TOC Heading" or (style := getattr(style, "base_style", None)) is None:
            break
    return 0


def _blocks(parent: Element, levels: Mapping[str, int]) -> Iterator[str]:
    for element in _within(parent, _P, _TABLE):
        if element.tag == _TABLE:
            yield as_markdown(_rows(element))
            continue
        text = "".join(map(_run, _within(element, qn("w:r"), qn("m:r"), _P))).strip()
        style = element.find(f"{qn('w:pPr')}/{qn('w:pStyle')}")
        if text and (level := 0 if style is None else levels.get(style.get(_VALUE))):
            yield f"{'#' * level} {' '.join(text.split())}"
        elif text:
            is_item = element.find(f"{qn('w:pPr')}/{qn('w:numPr')}") is not None
            yield f"- {text}" if is_item else as_prose(text)
        yield from _blocks(element, levels)  # The paragraph's text boxes.


def _run(run: Element) -> str:
    if run.tag == _P or _format(run, "w:vanish") not in (None, "0", "false"):
        return ""
    pieces = _within(run, qn("w:t"), qn("m:t"), _P, *_SPELLED)
    text = "".join(_SPELLED.get(p.tag) or p.text or "" for p in pieces if p.tag != _P)
    is_raised = text[:1].isdigit() and _format(run, "w:vertAlign") == "superscript"
    return f"^{text}" if is_raised else text


def _format(run: Element, name: str) -> str | None:
    found = run.find(f"{qn('w:rPr')}/{qn(name)}")
    return None if found is None else str(found.get(_VALUE, "true"))


def _rows(table: Element) -> Iterator[list[str]]:
    above: list[str] = []
    for row in _within(table, _ROW):
        cells: list[str] = []
        for cell in _within(row, _CELL):
            text = " ".join(_blocks(cell, {}))
            if not text and cell.find(f"{qn('w:tcPr')}/{qn('w:vMerge')}") is not None:
                text = "".join(above[len(cells) : len(cells) + 1])
            span = cell.find(f"{qn('w:tcPr')}/{qn('w:gridSpan')}")
            cells += [text, *[""] * (0 if span is None else min(int(span.get(_VALUE)), 64) - 1)]
        yield (above := cells)


def _within(parent: Element, *tags: str) -> Iterator[Element]:
    """The outermost elements with these tags, through links, content controls and insertions."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif child.tag not in _UNSEEN:
            yield from _within(child, *tags)
