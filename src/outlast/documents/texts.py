"""Plain text, Markdown and JSON."""

import datetime
import json
import re
from collections.abc import Iterator

import yaml

from outlast.core.codec import Json
from outlast.core.documents import Parsed, Part
from outlast.documents.files import DocumentFile
from outlast.documents.markup import struck

_SPACE = re.compile(r"\s*")
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.{1,20000}?)\n(?:---|\.\.\.)[ \t]*(?:\n|$)", re.DOTALL)
_CODE_OR_HTML = re.compile(
    r"(?P<code>^```.*?^```|`[^`\n]+`)|(?P<comment><!--.{0,20000}?-->)"
    r"|<(?P<tag>del|s|strike)>(?P<struck>[^<]{0,2000})</(?P=tag)>|</?ins>",
    re.DOTALL | re.MULTILINE,
)


def read_text(file: DocumentFile) -> Parsed:
    return Parsed(parts=[Part(text=file.text(), is_markdown=False)])


def read_markdown(file: DocumentFile) -> Parsed:
    def as_shown(found: re.Match[str]) -> str:
        if found["code"] or (found["comment"] and not file.hides("comments")):
            return found[0]
        return struck(found["struck"] or "")

    front, text = _front_matter(re.sub(r"\r\n?", "\n", file.text()))
    title = front.get("title") if isinstance(front.get("title"), str) else None
    has_own = re.match(r"\s*# ", text)
    part = Part(
        text=_CODE_OR_HTML.sub(as_shown, text), heading=None if has_own else title and title[:100]
    )
    return Parsed(parts=[part], front_matter=front)


def _front_matter(text: str) -> tuple[dict[str, Json], str]:
    """Return its plain values and lists of them, and the rest of the text."""
    try:
        given = yaml.safe_load(found[1]) if (found := _FRONT_MATTER.match(text)) else None
    except (yaml.YAMLError, ValueError):
        given = None
    if not found or not isinstance(given, dict):
        return {}, text

    def plain(value: object) -> Json:
        if isinstance(value, datetime.date):
            return value.isoformat()
        return value if isinstance(value, str | int | float) else None

    values = {
        str(key): [*map(plain, value[:100])] if isinstance(value, list) else plain(value)
        for key, value in given.items()
    }
    return {key: value for key, value in values.items() if value is not None}, text[found.end() :]


def read_json(file: DocumentFile) -> Parsed:
    """Read JSON or JSON Lines. Each value becomes one line of text, labelled with its path."""
    text, values, lines, size = file.text(filler=' \t\r\n",:{}[]'), [], [], 0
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
        file.require_characters(size := size + len(line))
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
