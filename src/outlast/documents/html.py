"""HTML as Markdown, with what a browser would show of it."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import tinycss2
from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from outlast.documents.files import DocumentFile
from outlast.documents.markup import Span, joined, numeral, paragraph
from outlast.documents.tables import as_markdown

MAX_RULES = 5_000
_MAX_SPAN = 100
_NOT_CONTENT = {
    "head",
    "script",
    "style",
    "template",
    "noscript",
    "svg",
    "nav",
    "iframe",
    "annotation",
}
_BLOCKS = re.compile(
    "p|div|h[1-6]|li|[dou]l|d[dt]|table|t[dhr]|caption|pre|blockquote|details|summary|section|article"
    "|aside|header|footer|main|figure|figcaption|form|fieldset|legend|address|center|hr|dialog|menu"
)
_APART = {"button", "option", "select", "label", "input", "textarea", "img", "ins"}
_SELF_CLOSED = re.compile(r"<(?!br\b)([a-z]\w*)((?:\s[^<>]*?)?)/>")


@dataclass(frozen=True)
class _Look:
    is_struck: bool = False
    is_raised: bool = False
    keeps_lines: bool = False


@dataclass
class _Styles:
    """By node, what the page's style sheets and attributes say."""

    hidden: dict[int, bool] = field(default_factory=dict)
    struck: dict[int, bool] = field(default_factory=dict)


def from_xhtml(text: str) -> str:
    """To an HTML parser, an element such as `<title/>` would stay open."""
    return _SELF_CLOSED.sub(r"<\1\2></\1>", text)


def as_text(file: DocumentFile, source: str, css: str = "") -> str:
    page = LexborHTMLParser(source)
    if page.body is None:
        return ""
    text = "\n\n".join(_Writer(file, _styles(file, page, css)).blocks(page.body, _Look()))
    title = page.css_first("head > title") if not page.css_first("h1") else None
    return f"{paragraph(title.text(), 1)}\n\n{text}" if title and text else text


def _styles(file: DocumentFile, page: LexborHTMLParser, css: str) -> _Styles:
    """Later rules win, and a `style` attribute wins over all. Rules under `@media` do not count."""
    styles = _Styles()

    def apply(nodes: list[LexborNode], declared: dict[str, str]) -> None:
        for node in nodes:
            if "display" in declared or "visibility" in declared:
                shown = declared.get("display"), declared.get("visibility")
                styles.hidden[node.mem_id] = shown[0] == "none" or shown[1] in (
                    "hidden",
                    "collapse",
                )
            if line := declared.get("text-decoration-line") or declared.get("text-decoration"):
                styles.struck[node.mem_id] = "line-through" in line

    own = (each.text() for each in page.css("style") if each.attrs.get("media") != "print")
    rules = tinycss2.parse_stylesheet("\n".join([css, *own]), True, True)
    declaring = ((r, _declared(r.content)) for r in rules if r.type == "qualified-rule")
    if len(relevant := [pair for pair in declaring if pair[1]]) > MAX_RULES:
        raise file.too_large(f"{MAX_RULES:,} style rules that show, hide or strike out")
    for rule, declared in relevant:
        with contextlib.suppress(SelectolaxError):  # Such as a selector of a pseudo-element.
            apply(page.css(tinycss2.serialize(rule.prelude)), declared)
    styles.hidden |= {n.mem_id: True for n in page.css("[hidden]:not([hidden=until-found])")}
    for node in page.css("[style]"):
        apply([node], _declared(node.attrs.get("style") or ""))
    styles.hidden |= {node.mem_id: False for node in page.css("html, body")}  # Until a script runs.
    return styles


def _declared(block: object) -> dict[str, str]:
    return {
        each.lower_name: tinycss2.serialize(each.value).strip().lower()
        for each in tinycss2.parse_blocks_contents(block, True, True)
        if each.type == "declaration"
        and each.lower_name.startswith(("display", "visibility", "text-decoration"))
    }


class _Writer:
    def __init__(self, file: DocumentFile, styles: _Styles) -> None:
        self._file, self._styles = file, styles

    def blocks(self, root: LexborNode, look: _Look) -> Iterator[str]:
        """It keeps its own stack, because old pages leave thousands of tags open."""
        spans: list[Span] = []
        level, label = 0, ""
        stack: list[tuple[LexborNode | None, _Look, str]] = self._children(root, look)
        while stack:
            node, look, marker = stack.pop()
            tag = (node.tag or "") if node else "p"
            if node and tag == "-text":
                text = node.text_content or ""
                spans.append(
                    Span(
                        text if look.keeps_lines else re.sub(r"\s+", " ", text),
                        look.is_struck,
                        look.is_raised,
                    )
                )
                continue
            if _BLOCKS.fullmatch(tag):
                if text := joined(spans).strip():
                    yield paragraph(label + text, level)
                    label = ""
                spans, label = [], marker or label
                level = int(tag[1]) if re.fullmatch("h[1-6]", tag) else level if node else 0
                stack += [(None, look, "")] if node else []
            if node and tag == "table" and _has_data(node):
                yield from self._table(node, look)
            elif node:
                spans.append(Span(_own_text(node), look.is_struck))
                stack += self._children(node, look)
        yield from filter(None, [paragraph(label + joined(spans))])

    def _children(
        self, parent: LexborNode, look: _Look
    ) -> list[tuple[LexborNode | None, _Look, str]]:
        """The children that show, the last one first, each with its look and its list marker."""
        found: list[tuple[LexborNode | None, _Look, str]] = []
        is_ordered = parent.tag == "ol"
        number = _integer(parent, "start", 1) if is_ordered else 0
        for node in parent.iter(include_text=True):
            if (tag := node.tag) == "-text":
                found.append((node, look, ""))
            elif self._shows(node):
                marker = "- " if tag == "li" else ""
                if tag == "li" and is_ordered:
                    number = _integer(node, "value", number) + 1
                    marker = f"{numeral(number - 1, parent.attrs.get('type') or '1')}. "
                found.append((node, self._look_of(node, look), marker))
        return found[::-1]

    def _shows(self, node: LexborNode) -> bool:
        if not node.is_element_node or node.tag in _NOT_CONTENT:
            return False
        return not (self._styles.hidden.get(node.mem_id) and self._file.hides("elements"))

    def _look_of(self, node: LexborNode, outer: _Look) -> _Look:
        is_struck = self._styles.struck.get(node.mem_id, node.tag in ("del", "s", "strike"))
        return _Look(
            outer.is_struck or is_struck,
            outer.is_raised or node.tag == "sup",
            outer.keeps_lines or node.tag == "pre",
        )

    def _table(self, table: LexborNode, look: _Look) -> Iterator[str]:
        rows: list[list[tuple[LexborNode, _Look]]] = []
        for part, its_look in self._elements(table, look):
            if part.tag == "caption":
                yield from self.blocks(part, its_look)
            else:
                rows += [self._elements(*row) for row in self._elements(part, its_look)]
        yield as_markdown(self._rows(rows))

    def _elements(self, parent: LexborNode, look: _Look) -> list[tuple[LexborNode, _Look]]:
        return [
            (n, own) for n, own, _ in self._children(parent, look)[::-1] if n and n.tag != "-text"
        ]

    def _rows(self, rows: list[list[tuple[LexborNode, _Look]]]) -> Iterator[list[str]]:
        """A cell that spans rows is repeated in each, so that no column shifts."""
        below: dict[tuple[int, int], str] = {}
        for number, row in enumerate(rows):
            cells: list[str] = []
            for cell in [*row, None]:
                while (number, len(cells)) in below:
                    cells.append(below.pop((number, len(cells))))
                if cell is not None:
                    width, height = (
                        min(_integer(cell[0], span, 1), _MAX_SPAN)
                        for span in ("colspan", "rowspan")
                    )
                    across = [" ".join(self.blocks(*cell)), *[""] * (width - 1)]
                    for down in range(1, height):
                        below |= {(number + down, n): t for n, t in enumerate(across, len(cells))}
                    cells += across
            yield cells


def _has_data(table: LexborNode) -> bool:
    """Otherwise it only lays the page out."""
    return not any(part.css_first("table, h1, h2, h3") for part in table.iter())


def _own_text(node: LexborNode) -> str:
    if node.tag == "br":
        return "\n"
    if node.tag == "input" and node.attrs.get("type") in (None, "text", "number", "date", "email"):
        return f" {node.attrs.get('value') or ''} "
    return f" {node.attrs.get('alt') or ''} " if node.tag == "img" else " " * (node.tag in _APART)


def _integer(node: LexborNode, name: str, default: int) -> int:
    given = (node.attrs.get(name) or "").strip()
    return int(given[:9]) if given.isdecimal() else default
