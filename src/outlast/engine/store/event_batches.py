"""The stored form of a batch of events, in which a reply's pieces of text are one event.

That event has the whole text and the last piece's `seq`, so it is valid as it is. Its `pieces` say
how to split it again: the length of each, and how many microseconds before the last it came.
"""

import itertools
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import cast

from outlast.core.codec import Json
from outlast.core.events import EVENTS, Event, Reasoning, Text

_TICK = timedelta(microseconds=1)


def packed(events: Sequence[Event]) -> list[Json]:
    """The events must have consecutive numbers."""
    stored: list[Json] = []
    for stream, grouped in itertools.groupby(events, _stream_of):
        alike = [*grouped]
        stored += _joined(cast(list[Text], alike)) if stream and alike[1:] else alike
    return stored


def unpacked(batch: Sequence[Json], after: int) -> Iterator[Event]:
    """Yield the events whose `seq` is above `after`."""
    later = [stored for stored in batch if stored["seq"] > after]
    for stored, event in zip(later, EVENTS.validate_python(later), strict=True):
        if "pieces" not in stored:
            yield event
            continue
        whole, end = cast(Text, event), 0
        for seq, (length, age) in enumerate(
            stored["pieces"], 1 + whole.seq - len(stored["pieces"])
        ):
            delta, end = whole.delta[end : end + length], end + length
            if seq > after:
                at = whole.at and whole.at - age * _TICK
                yield whole.model_copy(update={"seq": seq, "at": at, "delta": delta})


def _stream_of(event: Event) -> object:
    is_piece = type(event) is Text or type(event) is Reasoning
    return is_piece and (event.type, event.message_id, event.attempt)  # type: ignore[union-attr]


def _joined(pieces: list[Text]) -> list[Json]:
    text, last = "".join(piece.delta for piece in pieces), pieces[-1]
    try:
        text.encode()
    except UnicodeEncodeError:  # The two halves of a surrogate pair would be read as one character.
        return [*pieces]
    cuts = [(len(p.delta), (last.at - p.at) // _TICK if last.at and p.at else 0) for p in pieces]
    return [last.model_dump() | {"delta": text, "pieces": cuts}]
