"""OpenDocument texts and spreadsheets. A spreadsheet's cells hold their text as it is shown."""

import zipfile
from collections.abc import Iterator

from outlast.core.documents import Parsed, Part
from outlast.documents.files import DocumentFile
from outlast.documents.markup import Span, joined, numeral, paragraph
from outlast.documents.tables import fill_down
from outlast.documents.workbooks import visible_table
from outlast.documents.xml import Element, local_name, parsed

_SPELLED = {"s": " ", "tab": " ", "line-break": "\n"}
_UNSEEN = ("tracked-changes", "note-citation", "desc", "forms", "binary-data")
_MAX_COLUMNS = 16_384

Look = dict[str, str]


def read_text(file: DocumentFile) -> Parsed:
    reader = _Reader(file)
    return Parsed(parts=[Part(text="\n\n".join(filter(None, reader.blocks(reader.body, {}))))])


def read_sheets(file: DocumentFile) -> Parsed:
    reader, parts = _Reader(file), []
    for table in reader.body.iterfind("*/{*}table"):
        name = _attributes(table).get("name")
        if reader.look_of(table, {}).get("display") != "false" or not file.hides(f"sheet {name}"):
            parts.append(Part(text=reader.table(table), sheet=name))
    return Parsed(parts=parts)


def _attributes(element: Element) -> dict[str, str]:
    return {key.rpartition("}")[2]: value for key, value in element.attrib.items()}


class _Reader:
    def __init__(self, file: DocumentFile) -> None:
        with zipfile.ZipFile(file.package()) as archive:
            if b"encryption-data" in archive.read("META-INF/manifest.xml"):
                raise file.fault(
                    "document_unreadable", "it is encrypted. Save a copy without a password"
                )
            roots = [
                parsed(archive.read(name))
                for name in ("styles.xml", "content.xml")
                if name in archive.namelist()
            ]
        self.body, self._file, self._cells = next(roots[-1].iterfind("{*}body")), file, 0
        named = (e for root in roots for e in root.iterfind("*/*") if "style" in local_name(e))
        self._styles = {_attributes(e).get("name", local_name(e)): e for e in named}
        self._outline = next((e for root in roots for e in root.iter("{*}outline-style")), None)
        self._looks: dict[str, Look] = {}
        self._counts: dict[object, list[int]] = {}

    def look_of(self, element: Element, outer: Look) -> Look:
        name = _attributes(element).get("style-name")
        return outer | self._of_style(name) if name else outer

    def _of_style(self, name: str) -> Look:
        if name not in self._looks and (style := self._styles.get(name)) is not None:
            own = self._looks.setdefault(name, {})
            own |= self._of_style(_attributes(style).get("parent-style-name", ""))
            own |= {key: value for part in style for key, value in _attributes(part).items()}
        return self._looks.get(name, {})

    def blocks(
        self, parent: Element, look: Look, label: str = "", lists: tuple[str, ...] = ()
    ) -> Iterator[str]:
        """`lists` has the style of each list around it, and `label` is for its first paragraph."""
        for element in parent:
            name, given = local_name(element), _attributes(element)
            is_hidden = given.get("display") == "none" or name == "annotation"
            if name in _UNSEEN or (is_hidden and self._file.hides("comments and sections")):
                continue
            if name in ("p", "h"):
                level = int(given.get("outline-level", 1)) if name == "h" else 0
                label = label or (self._label(self._outline, level) if level else "")
                if (text := joined(self._spans(element, self.look_of(element, look)))).strip():
                    yield paragraph(f"{label} {text}", level)
                label = ""
            elif name == "table":
                yield self.table(element)
            elif name == "list":
                style = given.get("style-name") or (lists[-1] if lists else "")
                goes_on = "continue-list" in given or given.get("continue-numbering") == "true"
                if not lists and not goes_on:
                    self._counts.pop(self._styles.get(style), None)
                yield from self.blocks(element, look, lists=(*lists, style))
            elif name == "list-item" and lists:
                own = (
                    self._label(self._styles.get(lists[-1]), len(lists), given.get("start-value"))
                    or "-"
                )
                yield from self.blocks(element, look, own, lists)
            else:
                yield from self.blocks(element, look, lists=lists)

    def _label(self, style: Element | None, depth: int, start: str | None = None) -> str:
        levels = [] if style is None else [_attributes(level) for level in style]
        if not 0 < depth <= len(levels) or not levels[depth - 1].get("num-format"):
            return ""
        firsts, own = [int(level.get("start-value", 1)) for level in levels], levels[depth - 1]
        counts = self._counts.get(style, [])[:depth]
        if len(counts) == depth:
            counts[-1] += 1
        counts += firsts[len(counts) : depth]
        counts[-1], self._counts[style] = int(start or counts[-1]), counts
        numerals = [
            numeral(count, level.get("num-format", "1"))
            for count, level in zip(counts, levels, strict=False)
        ]
        shown = ".".join(numerals[-int(own.get("display-levels", 1)) :])
        return f"{own.get('num-prefix', '')}{shown}{own.get('num-suffix', '')}"

    def _spans(self, element: Element, look: Look) -> Iterator[Span]:
        if look.get("display") == "none" and self._file.hides("pieces of text"):
            return
        position = look.get("text-position", "0")
        marks = (
            look.get("text-line-through-style", "none") != "none",
            position[0] not in "0-" and "sub" not in position,
        )
        yield Span(element.text or "", *marks)
        for child in element:
            name = local_name(child)
            if name in _SPELLED:
                yield Span(_SPELLED[name], *marks)
            elif name in ("note", "frame", "custom-shape", "annotation"):
                is_shown = name != "annotation" or not self._file.hides("comments and sections")
                text = " ".join(self.blocks(child, {})) if is_shown else ""
                yield Span(f" ({text}) " if text else "")
            elif name not in _UNSEEN and (
                name != "hidden-text" or not self._file.hides("pieces of text")
            ):
                yield from self._spans(child, self.look_of(child, look))
            yield Span(child.tail or "", *marks)

    def table(self, table: Element) -> str:
        rows: list[list[str]] = []
        hidden_rows, merged = set[int](), list[tuple[int, int, int]]()
        columns = [
            given
            for given in map(_attributes, _grouped(table, "table-column"))
            for _ in range(min(int(given.get("number-columns-repeated", 1)), _MAX_COLUMNS))
        ]
        for row in _grouped(table, "table-row"):
            given, cells = _attributes(row), self._cells_of(row, columns, len(rows), merged)
            # A sheet ends in a million empty rows, which stand as one that is repeated.
            times = int(given.get("number-rows-repeated", 1)) if cells else 1
            self._cells += times * max(len(cells), 1)
            self._file.require_cells(self._cells)
            if given.get("visibility", "visible") != "visible":
                hidden_rows.update(range(len(rows), len(rows) + times))
            rows += ([*cells] for _ in range(times))
        for span in merged:
            fill_down(rows, *span)
        hidden = {
            n for n, given in enumerate(columns) if given.get("visibility", "visible") != "visible"
        }
        return visible_table(self._file, rows, hidden_rows, hidden)

    def _cells_of(
        self, row: Element, columns: list[Look], top: int, merged: list[tuple[int, int, int]]
    ) -> list[str]:
        cells, left = list[str](), 0
        for cell in row:
            given = _attributes(cell)
            times = min(int(given.get("number-columns-repeated", 1)), _MAX_COLUMNS)
            usual = columns[left].get("default-cell-style-name", "") if left < len(columns) else ""
            is_shown = local_name(cell) == "table-cell" and left < _MAX_COLUMNS
            look = self._of_style(given.get("style-name", usual))
            if text := " ".join(self.blocks(cell, look)) if is_shown else "":
                cells += [*[""] * (left - len(cells)), *[text] * times]
                if (height := int(given.get("number-rows-spanned", 1))) > 1:
                    merged.append((top, left, height))
            left += times
        return cells


def _grouped(parent: Element, name: str) -> Iterator[Element]:
    """A table's rows or columns, through the groups that they may stand in."""
    for child in parent:
        if (own := local_name(child)) == name:
            yield child
        elif own.endswith(("-group", "-rows", "-columns")):
            yield from _grouped(child, name)
