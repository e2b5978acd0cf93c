"""What a Word file's styles and numbering say of a paragraph or a run."""

import functools
import re
from collections.abc import Iterator

from outlast.documents.markup import numeral
from outlast.documents.xml import Element

_NUMERALS = {
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
    "decimalZero": "01",
}


def value(parent: Element | None, path: str = ".", name: str = "val") -> str | None:
    """An attribute of the element at a path. An element without it is a switch that is on."""
    if parent is None or (found := parent.find(_in_any_namespace(path))) is None:
        return None
    return next((v for k, v in found.attrib.items() if k.rpartition("}")[2] == name), "true")


@functools.cache
def _in_any_namespace(path: str) -> str:
    return re.sub(r"(\w+)", r"{*}\1", path)


class Styles:
    def __init__(self, styles: Element | None) -> None:
        listed = () if styles is None else styles.iterfind("{*}style")
        self._by_id = {value(style, name="styleId"): style for style in listed}
        self._known: dict[tuple[str | None, str], str | None] = {}

    def inherited(self, id: str | None, path: str) -> str | None:
        if (id, path) not in self._known:
            found = (value(style, path) for style in self._line(id))
            self._known[id, path] = next(filter(None, found), None)
        return self._known[id, path]

    def level(self, id: str | None) -> int:
        """A heading's level, or 0. Built-in styles have English names in any language."""
        for name in ((value(style, "name") or "").lower() for style in self._line(id)):
            if found := re.fullmatch(r"title|heading (\d)|(toc heading)", name):
                return 0 if found[2] else int(found[1] or 1)
        outline = self.inherited(id, "pPr/outlineLvl") or "9"
        return int(outline) + 1 if outline in "012345678" else 0

    def _line(self, id: str | None) -> Iterator[Element]:
        for _ in range(20):
            if id is None or (style := self._by_id.get(id)) is None:
                return
            yield style
            id = value(style, "basedOn")


class Numbering:
    """Counts the paragraphs of each list, as Word does when it shows them."""

    def __init__(self, numbering: Element | None) -> None:
        def by_id(tag: str, name: str) -> dict[str | None, Element]:
            listed = () if numbering is None else numbering.iterfind(f"{{*}}{tag}")
            return {value(each, name=name): each for each in listed}

        self._lists, self._kinds = by_id("num", "numId"), by_id("abstractNum", "abstractNumId")
        self._linked = {value(kind, "styleLink"): id for id, kind in self._kinds.items()}
        self._counts: dict[str | None, dict[int, int]] = {}
        self._restarted: set[tuple[str, int]] = set()

    def next_label(self, list_id: str, depth: int) -> str:
        if (own := self._lists.get(list_id)) is None:
            return ""
        kind = value(own, "abstractNumId")
        if link := value(self._kinds.get(kind), "numStyleLink"):
            kind = self._linked.get(link, kind)
        overrides = {int(value(o, name="ilvl") or 0): o for o in own.iterfind("{*}lvlOverride")}
        defined = [*self._kinds[kind].iterfind("{*}lvl")] if kind in self._kinds else []
        levels = {
            int(value(each, name="ilvl") or 0): each for each in [*defined, *own.iter("{*}lvl")]
        }
        if (level := levels.get(depth)) is None or value(level, "numFmt") == "bullet":
            return "-"

        def first(n: int) -> int:
            return int(
                value(overrides.get(n), "startOverride") or value(levels.get(n), "start") or 0
            )

        # Lists of one kind go on from each other, unless one says where it starts.
        counts = {n: count for n, count in self._counts.get(kind, {}).items() if n <= depth}
        if value(overrides.get(depth), "startOverride") and (list_id, depth) not in self._restarted:
            self._restarted.add((list_id, depth))
            counts.pop(depth, None)
        counts = {n: first(n) for n in range(depth)} | counts
        counts[depth] = counts[depth] + 1 if depth in counts else first(depth)
        self._counts[kind] = counts

        def spelled(found: re.Match[str]) -> str:
            n = int(found[1]) - 1
            format = "" if value(level, "isLgl") else value(levels.get(n), "numFmt")
            return (
                ""
                if format == "none"
                else numeral(counts.get(n, first(n)), _NUMERALS.get(format or "", "1"))
            )

        return re.sub(r"%(\d)", spelled, value(level, "lvlText") or "")
