"""`Secret`, and keeping values that have been revealed out of what is stored, logged or sent."""

import json
import re
import threading
from collections.abc import Iterable
from time import monotonic
from typing import Any, NoReturn, final
from urllib.parse import quote, quote_plus

from outlast.core.errors import OutlastError, UsageError

MASK = "***"
MIN_MASKED = 6
"""Shorter values are not masked, because they are too likely to occur by chance."""
UNIQUE_FROM = 16
"""Shorter values are masked only where they stand alone, not inside another word or number."""
RECENT = 2_000
"""So many spellings of tokens are masked before any is forgotten."""
MASKED_FOR = 3_600
"""The least seconds for which a token is masked after its use. No call takes that long."""

_CLIPPED = re.compile(r"(?<=input_value=).{0,40}\.\.\..{0,40}(?=, input_type=)")
"""Pydantic's errors show the two ends of a long value, which may be those of a secret."""


class _Revealed:
    """The spellings of revealed values. Each maps to its secret's name and its form in JSON.

    A dict is replaced and never changed, because other threads may be reading it.
    """

    def __init__(self) -> None:
        self.all: dict[str, tuple[str, str]] = {}
        self._lasting = self._recent = self._older = self.all
        self._lock, self._recent_since = threading.Lock(), monotonic()

    def add(self, name: str, value: str, *, is_lasting: bool) -> None:
        if len(value) < MIN_MASKED or value in (self._lasting if is_lasting else self._recent):
            return
        new = {spelling: (name, json.dumps(spelling)[1:-1]) for spelling in _spellings(value)}
        with self._lock:
            if is_lasting:
                self._lasting = self._lasting | new
            elif len(self._recent) < RECENT or monotonic() < self._recent_since + MASKED_FOR:
                self._recent = self._recent | new
            else:
                self._older, self._recent, self._recent_since = self._recent, new, monotonic()
            self.all = self._older | self._recent | self._lasting


_revealed = _Revealed()


@final
class Secret:
    """A secret value that cannot be printed, stored or copied by accident.

    Call `reveal()` to get the value. Using a `Secret` as a string raises `UsageError`. A step
    cannot return one, so read the secret in the step that uses it.

    Args:
        name: The secret's name, which is safe to show.
        value: The secret text.

    Example:
        ```python
        key = (await ambient.secrets.get("payments_key")).unwrap()
        headers = {"authorization": f"Bearer {key.reveal()}"}
        ```
    """

    __slots__ = ("_value", "name")

    def __init__(self, name: str, value: str) -> None:
        self.name = name
        self._value = value

    def reveal(self) -> str:
        """Return the value. From now on, this process masks it in logs and errors.

        A value shorter than six characters is not masked.
        """
        _revealed.add(self.name, self._value, is_lasting=True)
        return self._value

    def __repr__(self) -> str:
        return f"Secret({self.name!r}, {MASK})"

    def __str__(self) -> NoReturn:
        raise UsageError(
            f"The secret '{self.name}' is not text. For its value, call reveal() on it."
        )

    def __add__(self, other: object) -> str:
        return str(self)

    __radd__ = __add__

    def __reduce__(self) -> NoReturn:
        raise self.refusal()

    def refusal(self) -> OutlastError:
        """Return the error to raise when something tries to store or copy this secret."""
        return OutlastError(
            "secret_leaked",
            f"The secret '{self.name}' cannot be stored or copied. Read it where it is used.",
        )


def mask_while_in_use(name: str, token: str) -> None:
    """Mask one of many tokens. Call this at each use, because long unused ones are forgotten."""
    _revealed.add(name, token, is_lasting=False)


def _spellings(value: str) -> set[str]:
    quoted = (quote(value), quote(value, safe=""), quote_plus(value))
    lowered = (re.sub("%..", lambda found: found[0].lower(), each) for each in quoted)
    escaped = (as_json := json.dumps(value)[1:-1], as_json.replace("/", r"\/"))
    return {value, *escaped, repr(value)[1:-1], *quoted, *lowered}


def pattern_for(values: Iterable[str]) -> re.Pattern[str]:
    def finding(value: str) -> str:
        if len(value) >= UNIQUE_FROM:
            return re.escape(value)
        # An escape such as %3D or \n ends in a letter, but is not part of a word.
        before = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt]))" * value[0].isalnum()
        after = r"(?![A-Za-z0-9])" * value[-1].isalnum()
        if value.isdecimal():
            before, after = rf"{before}(?<!\d\.)", rf"{after}(?!\.\d)"
        return f"{before}{re.escape(value)}{after}"

    return re.compile("|".join(map(finding, sorted(values, key=len, reverse=True))))


def masked(data: Any) -> Any:
    """Text or JSON with every revealed value replaced."""
    if not _revealed.all:
        return data
    if isinstance(data, str):
        there = [each for each in _revealed.all if each in data]  # Quicker than a pattern.
        return _CLIPPED.sub(MASK, pattern_for(there).sub(MASK, data) if there else data)
    if isinstance(data, bytes):
        return masked(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if isinstance(data, dict):
        return {masked(key): masked(item) for key, item in data.items()}
    return [masked(item) for item in data] if isinstance(data, list | tuple) else data


def refuse_revealed(data: Any, what: str) -> None:
    """Raise if JSON that is about to be stored holds a revealed value."""
    if not _revealed.all:
        return
    text = json.dumps(data)
    for name, escaped in _revealed.all.values():
        if escaped in text and pattern_for([escaped]).search(text):
            raise OutlastError(
                "secret_leaked",
                f"{what} holds the value of the secret '{name}', so it was not stored. Leave the "
                "value out, and read the secret again where it is needed.",
            )
