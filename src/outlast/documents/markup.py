"""Writing text as Markdown, without losing what its look means."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

_MARKUP = re.compile(r"^(?= {0,3}(#+[ \t]|```|~~~|---|===))", re.MULTILINE)
_EXPONENT = re.compile(r"[-+\u2212\u2013]?\d")
_ROMAN = dict(
    zip(
        ["m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"],
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        strict=True,
    )
)


class Span(NamedTuple):
    text: str
    is_struck: bool = False
    is_raised: bool = False


def joined(spans: Iterable[Span]) -> str:
    """Mark what is struck out, and exponents, so that neither runs into the digits beside it."""
    pieces = []
    for (is_struck, is_raised), same in itertools.groupby(spans, lambda span: span[1:]):
        text = "".join(span.text for span in same)
        text = f"^{text}" if is_raised and _EXPONENT.match(text) else text
        pieces.append(struck(text) if is_struck else text)
    return "".join(pieces)


def struck(text: str) -> str:
    return "\n".join(f" ~~{line.strip()}~~ " if line.strip() else line for line in text.split("\n"))


def as_prose(text: str) -> str:
    """Escape the lines that Markdown would read as headings or code fences."""
    return _MARKUP.sub(r"\\", text)


def paragraph(text: str, level: int = 0) -> str:
    """A heading if `level` is not 0."""
    if level and text.strip():
        return f"{'#' * min(level, 6)} {' '.join(text.split())}"
    return as_prose(re.sub(" {2,}", " ", text).strip())


def numeral(number: int, style: str) -> str:
    """`style` is how the first is written: 1, 01, a, A, i or I."""
    if style in ("a", "A") and 0 < number < 1_000:
        return chr(ord(style) + (number - 1) % 26) * ((number - 1) // 26 + 1)
    if style in ("i", "I") and 0 < number < 4_000:
        letters = ""
        for symbol, value in _ROMAN.items():
            letters, number = letters + symbol * (number // value), number % value
        return letters if style == "i" else letters.upper()
    return f"{number:02}" if style == "01" else str(number)
