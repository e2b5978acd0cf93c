"""Reads Word files: the main text with its text boxes, and then notes, headers and footers.

Tags are matched by their local names, which are the same in the Strict format.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator

from outlast.core.documents import Parsed, Part
from outlast.documents import word_equations
from outlast.documents.files import DocumentFile
from outlast.documents.markup import Span, joined, paragraph
from outlast.documents.tables import as_markdown
from outlast.documents.word_styles import Numbering, Styles, value
from outlast.documents.xml import Element, local_name, parsed

_SPELLED = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNSEEN = ("Fallback", "del", "moveFrom", "pPr", "rPr")
"""Elements to skip: copies for old readers, text removed by tracked changes, and tab stops."""
_AROUND = re.compile(r"(footnotes|endnotes|header|footer)\d*\.xml")
_OFF = (None, "0", "false", "off")


def read(file: DocumentFile) -> Parsed:
    with zipfile.ZipFile(file.package()) as archive:
        relations = parsed(archive.read("_rels/.rels"))
        main = next(r.get("Target") for r in relations if r.get("Type").endswith("/officeDocument"))
        folder = posixpath.dirname(main := main.lstrip("/"))
        names = {n.removeprefix(f"{folder}/"): n for n in archive.namelist()}

        def part(name: str) -> Element | None:
            return parsed(archive.read(names[name])) if name in names else None

        if (body := parsed(archive.read(main)).find("{*}body")) is None:
            raise ValueError("it has no Word document in it")
        reader = _Reader(file, Styles(part("styles.xml")), Numbering(part("numbering.xml")))
        blocks = [*reader.blocks(body, with_headings=True)]
        others = [name for name in names if _AROUND.fullmatch(name)]
        comments = part("comments.xml")
        if comments is not None and len(comments) and not file.hides("lists of comments"):
            others.append("comments.xml")
        around = dict.fromkeys(
            b for name in others for b in reader.blocks(parsed(archive.read(names[name])))
        )
    return Parsed(parts=[Part(text="\n\n".join(filter(None, each))) for each in (blocks, around)])


class _Reader:
    def __init__(self, file: DocumentFile, styles: Styles, numbering: Numbering) -> None:
        self._file, self._styles, self._numbering = file, styles, numbering

    def blocks(self, parent: Element, *, with_headings: bool = False) -> Iterator[str]:
        for element in _within(parent, "p", "tbl"):
            if local_name(element) == "tbl":
                yield as_markdown(self._rows(element))
                continue
            style = value(element, "pPr/pStyle")
            text = joined(
                self._span(run, style) for run in _within(element, "r", "oMath", "p")
            ).strip()
            is_gone = not text and value(element, "pPr/rPr/del")
            label = "" if is_gone else self._label(element, style)
            if text:
                yield paragraph(
                    f"{label} {text}", self._styles.level(style) if with_headings else 0
                )
            yield from self.blocks(element, with_headings=with_headings)  # Its text boxes.

    def _label(self, element: Element, style: str | None) -> str:
        def setting(name: str) -> str | None:
            return value(element, f"pPr/numPr/{name}") or self._styles.inherited(
                style, f"pPr/numPr/{name}"
            )

        list_id = setting("numId")
        return (
            self._numbering.next_label(list_id, min(int(setting("ilvl") or 0), 8))
            if list_id
            else ""
        )

    def _span(self, run: Element, style: str | None) -> Span:
        if (kind := local_name(run)) != "r":
            return Span(f" {word_equations.as_line(run)} " if kind == "oMath" else "")
        own = run.find("{*}rPr")
        of_run = value(own, "rStyle")

        def look(name: str) -> str | None:
            inherited = self._styles.inherited
            return (
                value(own, name)
                or inherited(of_run, f"rPr/{name}")
                or inherited(style, f"rPr/{name}")
            )

        pieces = (p for p in _within(run, "t", "p", *_SPELLED) if local_name(p) != "p")
        text = "".join(_SPELLED.get(local_name(p)) or p.text or "" for p in pieces)
        if text.strip() and look("vanish") not in _OFF and self._file.hides("pieces of text"):
            return Span("")
        is_struck = look("strike") not in _OFF or look("dstrike") not in _OFF
        return Span(text, is_struck, look("vertAlign") == "superscript")

    def _rows(self, table: Element) -> Iterator[list[str]]:
        above: list[str] = []
        for row in _within(table, "tr"):
            cells = [""] * min(int(value(row, "trPr/gridBefore") or 0), 64)
            for cell in _within(row, "tc"):
                text = " ".join(self.blocks(cell))
                if not text and value(cell, "tcPr/vMerge") in ("true", "continue"):
                    text = "".join(above[len(cells) : len(cells) + 1])
                cells += [text, *[""] * (min(int(value(cell, "tcPr/gridSpan") or 1), 64) - 1)]
            yield (above := cells)


def _within(parent: Element, *names: str) -> Iterator[Element]:
    """The outermost elements with these names, through links, content controls and insertions."""
    for child in parent:
        if (name := local_name(child)) in names:
            yield child
        elif name not in _UNSEEN:
            yield from _within(child, *names)
