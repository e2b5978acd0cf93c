"""Finding email addresses, account numbers, card numbers and phone numbers in a text.

Each takes time in proportion to the text. They err towards finding too much, because whatever
`Redact` takes out is put back for tools and for the user.
"""

import re
from collections.abc import Callable, Iterator

Span = tuple[int, int]
Finder = Callable[[str], Iterator[Span]]

_GAP = "[ \u00a0\u202f.\u2010-\u2013-]"
_EMAIL = re.compile(r"(?<!\w)\w[\w.+%'-]{0,63}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")
_IBAN_START = re.compile(r"(?<![^\W_])[a-z]{2}\d{2}", re.IGNORECASE | re.ASCII)
_IBAN_REST = re.compile(rf"{_GAP}?([a-zA-Z0-9]+)")
_CARD_START = re.compile(r"(?<!\d)[2-6]\d{3}")
_CARD_REST = re.compile(rf"{_GAP}?(\d+)")
_PHONE = re.compile(rf"(?<![\w.])[+(]{{0,2}}\d(?:(?:{_GAP}|[()/]){{0,3}}\d){{6,40}}(?!\d)")
_DATE_OR_AMOUNT = re.compile(r"\d{4}-\d\d-\d\d( \d\d)?|\d+\.\d+|\d\d?[./]\d\d?[./]\d{4} \d\d?")
_LOCAL_PHONE = re.compile(r"\+.*|\d{3}-\d{4}")


def matches_of(pattern: re.Pattern[str]) -> Finder:
    return lambda text: (found.span() for found in pattern.finditer(text) if found[0])


def ibans(text: str) -> Iterator[Span]:
    def is_valid(compact: str) -> bool:
        digits = "".join(str(int(letter, 36)) for letter in compact[4:] + compact[:4])
        return int(digits) % 97 == 1

    return _with_checksum(text, _IBAN_START, _IBAN_REST, range(15, 35), is_valid)


def cards(text: str) -> Iterator[Span]:
    def passes_luhn(compact: str) -> bool:
        doubled = (int(digit) * (1 + n % 2) for n, digit in enumerate(reversed(compact)))
        return sum(sum(divmod(each, 10)) for each in doubled) % 10 == 0

    return _with_checksum(text, _CARD_START, _CARD_REST, range(13, 20), passes_luhn)


def phones(text: str) -> Iterator[Span]:
    for found in _PHONE.finditer(text):
        is_long = sum(map(str.isdigit, number := found[0])) >= 9
        if (is_long or _LOCAL_PHONE.fullmatch(number)) and not _DATE_OR_AMOUNT.fullmatch(number):
            yield found.span()


def _with_checksum(
    text: str,
    first: re.Pattern[str],
    rest: re.Pattern[str],
    lengths: range,
    is_valid: Callable[[str], bool],
) -> Iterator[Span]:
    """Try each group as the last, because a date or a word may follow the number."""
    taken = 0
    for start in first.finditer(text):
        compact, end, best = start[0], start.end(), 0
        while len(compact) < lengths.stop and (group := rest.match(text, end, end + 40)):
            compact, end = compact + group[1], group.end()
            best = end if len(compact) in lengths and is_valid(compact) else best
        if best > taken:
            yield max(start.start(), taken), best
            taken = best


KINDS: dict[str, Finder] = {
    "email": matches_of(_EMAIL),
    "iban": ibans,
    "card": cards,
    "phone": phones,
}
"""In this order, since a card's digits also look like a phone number."""
