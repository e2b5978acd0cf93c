"""A page as a model reads it: Playwright's accessibility tree, in which elements have refs."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from outlast.core.ids import digest

_REF = re.compile(r"\[ref=((?:f\d+)?e\d+)\]")
_PASSING = re.compile(r" \[(ref=\w+|active|cursor=\w+)\]")
_ELEMENT = re.compile(r"""^ *- '?([\w-]+(?: "(?:[^"\\\n]|\\.)*")?)((?: \[[^\]\n]*\])+)(.*)""", re.M)


@dataclass(frozen=True)
class Snapshot:
    url: str
    text: str

    @cached_property
    def labels(self) -> dict[str, str]:
        """Each element's role and name by its ref, in the page's order."""
        lines = ((line[1], _REF.search(line[2])) for line in _ELEMENT.finditer(self.text))
        return {ref[1]: label for label, ref in lines if ref}

    @property
    def digest(self) -> str:
        """It is the same for the same page in another browser, wherever the focus is."""
        return digest(self.url, _PASSING.sub("", self.text))

    def alike(self, label: str) -> list[str]:
        return [ref for ref, other in self.labels.items() if other == label]


@dataclass
class Refs:
    """The refs that the model knows, which outlast a browser.

    A page that was opened again unchanged keeps them. All other refs of a later browser have a
    prefix, so that an old ref can never stand for another element.
    """

    generation: int = 0
    kept: dict[str, str] = field(default_factory=dict)

    def shown(self, ref: str) -> str:
        return self.kept.get(ref) or self._prefix + ref

    def in_text(self, text: str) -> str:
        return _REF.sub(lambda found: f"[ref={self.shown(found[1])}]", text)

    def real(self, shown: str) -> str | None:
        known = (ref for ref, name in self.kept.items() if name == shown)
        ref = next(known, shown.removeprefix(self._prefix))
        return ref if self.shown(ref) == shown and _REF.fullmatch(f"[ref={ref}]") else None

    @property
    def _prefix(self) -> str:
        return f"r{self.generation}" if self.generation else ""
