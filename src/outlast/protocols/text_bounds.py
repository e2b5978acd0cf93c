"""`max_tokens` and `stop`, which bound the text that a client sees.

They do not stop the run. Tool calls and the notice that names a waiting run are never cut.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from outlast.chat.replies import ReplyEnd, ReplyParts, TextDelta
from outlast.models.tokens import BYTES_PER_TOKEN

MAX_STOPS = 100
MAX_STOP_LENGTH = 1_000


@dataclass(frozen=True)
class TextBounds:
    """A request's token limit and stop sequences."""

    max_tokens: int | None = None
    stops: Sequence[str] = ()

    async def applied(self, pieces: ReplyParts) -> ReplyParts:
        cutter = _Cutter(self)
        async with contextlib.aclosing(pieces):
            is_unbounded = self.max_tokens is None and not self.stops
            async for part in pieces:
                if isinstance(part, TextDelta) and (part.is_reasoning or is_unbounded):
                    yield part
                    continue
                is_text = isinstance(part, TextDelta) and not part.is_notice
                if (
                    text := cutter.take(part.text)
                    if isinstance(part, TextDelta) and is_text
                    else cutter.flush()
                ):
                    yield TextDelta(text)
                if not is_text:
                    yield cutter.ending(part) if isinstance(part, ReplyEnd) else part


class _Cutter:
    """Cuts streamed text at the first stop sequence or at the token limit."""

    def __init__(self, bounds: TextBounds) -> None:
        self._stops = [stop for stop in bounds.stops if stop]
        self._room = None if bounds.max_tokens is None else bounds.max_tokens * BYTES_PER_TOKEN
        self._held = ""
        """The end of the text so far, held back because a stop sequence may begin in it."""
        self._stop: str | None = None
        self._is_full = False

    def take(self, text: str) -> str:
        if self._stop or self._is_full:
            return ""
        text, self._held = self._held + text, ""
        if found := [(text.index(stop), stop) for stop in self._stops if stop in text]:
            at, self._stop = min(found)
        else:
            at = max(len(text) - max(map(len, self._stops), default=1) + 1, 0)
            self._held = text[at:]
        return self._within_room(text[:at])

    def flush(self) -> str:
        text, self._held = self._held, ""
        return "" if self._is_full else self._within_room(text)

    def ending(self, ending: ReplyEnd) -> ReplyEnd:
        if self._is_full:
            return replace(ending, completion="length")
        return (
            replace(ending, completion="complete", stop_sequence=self._stop)
            if self._stop
            else ending
        )

    def _within_room(self, text: str) -> str:
        if self._room is None:
            return text
        encoded = text.encode(errors="replace")
        self._is_full, room = len(encoded) > self._room, self._room
        self._room -= len(encoded)
        return encoded[:room].decode(errors="ignore") if self._is_full else text
