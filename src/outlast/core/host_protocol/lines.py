"""Encoding and decoding JSON Lines: one JSON value on each line."""

from outlast.core.codec import Json, check_depth, dumps_strict, loads
from outlast.core.errors import OutlastError

MAX_LINE = 32 * 2**20


def encode_line(value: object) -> bytes:
    return f"{dumps_strict(value)}\n".encode("ascii")


class LineDecoder:
    """Decodes JSON Lines from bytes that may be split at any point.

    A bad line does not raise. An `OutlastError` is returned in place of its value.

    Args:
        limit: The most bytes that one line may have.
    """

    def __init__(self, limit: int = MAX_LINE) -> None:
        self._limit, self._line, self._is_skipping = limit, bytearray(), False

    def feed(self, data: bytes) -> list[Json | OutlastError]:
        """Add bytes, and return the values of the lines that are now complete."""
        *whole, begun = data.split(b"\n")
        found = [value for piece in whole for value in (*self._add(piece), *self.close())]
        return [*found, *self._add(begun)]

    def close(self) -> list[Json | OutlastError]:
        """Decode the unfinished line, if there is one. Call this at the end of the input."""
        line, self._line, self._is_skipping = self._line, bytearray(), False
        if not line.strip():
            return []
        try:
            check_depth(value := loads(line.decode("utf-8-sig")), "The line")
        except (ValueError, RecursionError, OutlastError) as error:
            return [OutlastError("request_invalid", f"The line is not usable JSON: {error}")]
        return [value]

    def _add(self, piece: bytes) -> list[OutlastError]:
        if self._is_skipping:
            return []
        if len(self._line) + len(piece) <= self._limit:
            self._line += piece
            return []
        self._line, self._is_skipping = bytearray(), True
        return [OutlastError("line_too_long", f"A line may have {self._limit:,} bytes at most.")]
