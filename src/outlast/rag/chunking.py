"""Cutting a document into chunks: at headings, then at paragraphs, and tables between rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from semantic_text_splitter import TextSplitter

from outlast.core.documents import Chunk, Part

MAX_HEADING = 300
_WINDOW = 20

_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_UNDERLINE = re.compile(r" {0,3}(={3,}|-{3,}) *")
_RULER = re.compile(r"(?=.*\|)(?=.*-)[ \t|:-]+")
_CELL_EDGE = re.compile(r"(?<!\\)\|")


@dataclass
class _Block:
    """Prose, or a table: its header, its ruler and its rows."""

    is_table: bool = False
    lines: list[str] = field(default_factory=list)


@dataclass
class _Section:
    """The text under one heading, with the headings above it by level."""

    headings: dict[int, str]
    blocks: list[_Block]
    has_body: bool = False


def chunked(parts: Sequence[Part], size: int, overlap: int) -> Iterator[Chunk]:
    for part in parts:
        plain = [_Section({}, [_Block(lines=[part.text])])]
        for section in _sections(part.text) if part.is_markdown else plain:
            above = filter(None, (part.heading, *section.headings.values()))
            heading = " > ".join(above)[-MAX_HEADING:] or None
            for content in _contents(section.blocks, size, overlap):
                yield Chunk(content=content, page=part.page, sheet=part.sheet, heading=heading)


def _contents(blocks: Sequence[_Block], size: int, overlap: int) -> Iterator[str]:
    """Yield the text of each chunk. Only a block's first piece may join the previous chunk."""
    held = ""
    for block in blocks:
        text = "\n".join(block.lines)
        pieces = _table(block.lines, size) if block.is_table else _prose(text, size, overlap)
        for number, piece in enumerate(pieces):
            if held and (number or len(held) + 2 + len(piece) > size):
                yield held
                held = ""
            held = f"{held}\n\n{piece}" if held else piece
    if held:
        yield held


def _prose(text: str, size: int, overlap: int = 0) -> Iterator[str]:
    """Split prose a window at a time. The splitter takes quadratic time on text without breaks."""
    splitter, start = TextSplitter(size, overlap), 0
    while start < len(text):
        end = start + _WINDOW * size
        breaks = (text.rfind(mark, end - size * _WINDOW // 2, end) for mark in ("\n\n", "\n", " "))
        end = next((at for at in breaks if at > 0), end) if end < len(text) else end
        yield from splitter.chunks(text[start:end])
        start = end


def _sections(markdown: str) -> Iterator[_Section]:
    """Split Markdown at headings. A heading directly above a subheading joins that section."""
    section, fence, lines = _Section({}, [_Block()]), "", markdown.split("\n")
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        marker = _FENCE.match(line)
        if fence or marker:
            closes = fence and marker and marker[1].startswith(fence)
            fence = "" if closes else fence or (marker[1] if marker else "")
        elif heading := _heading(before, line, after):
            level, title = heading
            above = {n: text for n, text in section.headings.items() if n < level}
            if section.has_body or len(above) < len(section.headings):
                yield section
                section = _Section({}, [_Block()])
            section.headings = above | {level: title}
            section.blocks[-1].lines.append(line)
            continue
        elif "|" in line and _RULER.fullmatch(after) and not section.blocks[-1].is_table:
            section.blocks.append(_Block(is_table=True))
        if section.blocks[-1].is_table and "|" not in line:
            section.blocks.append(_Block())
        section.blocks[-1].lines.append(line)
        section.has_body |= bool(line.strip("=- \t"))
    yield section


def _heading(before: str, line: str, after: str) -> tuple[int, str] | None:
    if found := _HEADING.fullmatch(line):
        return len(found[1]), re.sub(r" #+$", "", found[2].strip()).strip("*_ ")
    if line.strip() and not before.strip() and "|" not in line and _UNDERLINE.fullmatch(after):
        return 1 if "=" in after else 2, line.strip()
    return None


def _table(lines: Sequence[str], size: int) -> Iterator[str]:
    """Split a table between rows, repeating its header in each piece.

    A row that is too long to fit under the header is written as `column: value` lines.
    """
    names = _cells(lines[0])
    head, rows = f"{lines[0].strip()}\n|{'---|' * len(names)}", list[str]()
    room = size - len(head) - 1
    if len(lines) <= 2:
        yield from _prose(lines[0], size)
    for row in [*(line.strip() for line in lines[2:]), None]:
        if row is not None and len(row) <= room:
            rows.append(row)
            continue
        yield from (f"{head}\n{some}" for some in _packed(iter(rows), room))
        rows.clear()
        if row is not None:
            yield from _spelled_out(names, _cells(row), size)


def _spelled_out(names: Sequence[str], cells: Sequence[str], size: int) -> Iterator[str]:
    """Write a long row as `column: value` lines. Each piece repeats the first cells, as its id."""
    labels = [f"{name[: size // 4]}: " if name else "" for name in names[: len(cells)]]
    named = [(label, cell) for label, cell in zip_longest(labels, cells, fillvalue="") if cell]
    lead = ""
    while named[1:] and len(longer := f"{lead}{''.join(named[0])}\n") <= size // 4:
        lead, named = longer, named[1:]
    room = size - len(lead)
    lines = (label + piece for label, cell in named for piece in _prose(cell, room - len(label)))
    return (lead + packed for packed in _packed(lines, room))


def _cells(row: str) -> list[str]:
    inner = row.strip().removeprefix("|")
    cells = [cell.strip() for cell in _CELL_EDGE.split(inner)]
    return cells[:-1] if len(cells) > 1 and not cells[-1] else cells


def _packed(pieces: Iterator[str], size: int) -> Iterator[str]:
    packed = ""
    for piece in pieces:
        if packed and len(packed) + 1 + len(piece) > size:
            yield packed
            packed = ""
        packed = f"{packed}\n{piece}" if packed else piece
    if packed:
        yield packed
