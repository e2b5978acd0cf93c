"""Plain text, Markdown, HTML and JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from bs4.element import NavigableString
from markdownify import ATX, MarkdownConverter

from outlast.core.codec import Json
from outlast.core.documents import Parsed, Part
from outlast.documents.files import MAX_CHARACTERS, DocumentFile
from outlast.documents.tables import as_markdown, as_prose

_NOT_CONTENT = ["script", "style", "template", "noscript", "svg", "nav", "title"]
_MAX_SPAN = 100
_SPACE = re.compile(r"\s*")


def read_text(file: DocumentFile) -> Parsed:
    return Parsed(parts=[Part(text=file.text(), is_markdown=False)])


def read_markdown(file: DocumentFile) -> Parsed:
    return Parsed(parts=[Part(text=file.text())])


def read_html(file: DocumentFile) -> Parsed:
    declared = EncodingDetector.find_declared_encoding(file.data, is_html=True)
    page = BeautifulSoup(file.text(declared), "lxml")
    title = " ".join(page.title.get_text().split()) if page.title and not page.h1 else ""
    for tag in page(_NOT_CONTENT):
        tag.extract()
    for tag in page("font"):  # Old pages leave these unclosed, which nests them too deeply.
        tag.unwrap()
    text = _Converter(heading_style=ATX, strip=["a"]).convert_soup(page).strip()
    return Parsed(parts=[Part(text=f"# {title}\n\n{text}" if title and text else text)])


class _Converter(MarkdownConverter):
    def convert_img(self, el: Tag, text: str, parent_tags: Any) -> str:
        return str(el.get("alt") or "")

    def convert_sup(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"^{text}" if text[:1].isdigit() else text

    def escape(self, text: str, parent_tags: Any) -> str:
        return as_prose(text)

    def convert_table(self, el: Tag, text: str, parent_tags: Any) -> str:
        is_broken = any(cell.find_parent("tr") is None for cell in el(["td", "th"]))
        if is_broken or el.find(["table", "h1", "h2", "h3"]):  # A table used for page layout.
            return f"\n\n{text}\n\n"
        caption = el.caption.get_text(" ") if el.caption else ""
        return f"\n\n{caption}\n\n{as_markdown(_rows(el))}\n\n"

    def _unboxed(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"{text}\n\n"

    convert_tr = convert_td = convert_th = _unboxed


def _rows(table: Tag) -> Iterator[list[str]]:
    """A cell that spans rows is repeated in each, so that no column shifts."""
    below: dict[tuple[int, int], str] = {}
    for number, row in enumerate(table("tr")):
        cells: list[str] = []
        for cell in [*row(["td", "th"]), None]:
            while (number, len(cells)) in below:
                cells.append(below.pop((number, len(cells))))
            if cell is not None:
                across = [
                    "".join(map(_shown, cell.descendants)),
                    *[""] * (_span(cell, "colspan") - 1),
                ]
                for down in range(1, _span(cell, "rowspan")):
                    below |= {(number + down, n): t for n, t in enumerate(across, len(cells))}
                cells += across
        yield cells


def _shown(node: object) -> str:
    if not isinstance(node, Tag):
        return node if type(node) is NavigableString else ""
    marks = {"img": f" {node.get('alt') or ''} ", "sup": "^"}
    return marks.get(node.name, " " if node.name in ("br", "p", "div", "li") else "")


def _span(cell: Tag, name: str) -> int:
    given = str(cell.get(name, ""))
    return min(int(given[:9]), _MAX_SPAN) if given.isdecimal() else 1


def read_json(file: DocumentFile) -> Parsed:
    """Read JSON or JSON Lines. Each value becomes one line of text, labelled with its path."""
    text, values, lines, size = file.text(), [], [], 0
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, object_pairs_hook=tuple)
    position = len(text) - len(text.lstrip())
    while position < len(text):
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise file.fault(
                "document_unreadable", f"it is cut off, or not JSON ({error})"
            ) from None
        values.append(value)
        position = _SPACE.match(text, position).end()  # type: ignore[union-attr]
    for line in _lines(values, ""):
        if (size := size + len(line)) > MAX_CHARACTERS:
            raise file.too_large(f"{MAX_CHARACTERS:,} characters")
        lines.append(line)
    spaced = re.sub(r"\n{3,}", "\n\n", "\n".join(lines))
    return Parsed(parts=[Part(text=spaced, is_markdown=False)])


def _lines(value: Json, path: str) -> Iterator[str]:
    if isinstance(value, tuple):
        for key, member in value:
            yield from _lines(member, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item, path)
            yield from [""] if isinstance(item, tuple | list) else []
    elif value not in (None, ""):
        spelled = value if isinstance(value, str) else json.dumps(value)
        yield f"{path}: {spelled}" if path else spelled
