"""Splitting text into the words of the keyword index, in the same way for chunks and queries."""

import functools
import hashlib
import re
import unicodedata
from collections.abc import Iterator

MAX_QUERY_WORDS = 200
_LONGEST = 40
_STEM = 5

_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer.
    "\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"  # CJK.
)
_SIGNS = "\u0900-\u0963\u0966-\u0dff"
"""India's scripts, whose vowel signs Python does not count as letters."""
_WORD = re.compile(rf"([{_UNSPACED}]+)|(?:[^\W_{_UNSPACED}]|[{_SIGNS}])+")
_OPTIONAL = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u064b-\u0652\u200c\u200d]")
"""Soft hyphens, accents, Hebrew and Arabic vowel points, and joiners: people leave them out."""
_PLAIN = str.maketrans(
    dict(zip("łøđðħŧıŋɨƶ", "loddhtiniz", strict=True))
    | {"œ": "oe", "æ": "ae", "þ": "th", "\u0653": "", "\u0654": "", "\u0655": ""}
)
"""Latin letters with a stroke or a ligature, and Arabic's hamza, as people type them without."""

_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about am an and any are as at be been but by can could did do does for from had has
        have how i if in into is it its me my of on or our s should so than that the their them
        then there these they this those to was we were what when where which who why will with
        would you your""",
    )
)


def indexed(text: str) -> str:
    return " ".join(_words(_plain(text), singles=True))


def sought(text: str) -> list[str]:
    """Return the words to search for. English stop words are dropped, unless no others remain."""
    # Chunks that were indexed before letters such as ł were folded have them as they are.
    words = list(
        dict.fromkeys([*_words(_plain(text), singles=False), *_words(text, singles=False)])
    )
    return ([word for word in words if word not in _STOP_WORDS] or words)[:MAX_QUERY_WORDS]


def share_found(query: str, text: str) -> float:
    """The share of a query's words that a text has. Beginnings stand in for stems."""
    wanted, there = sought(_plain(query)), {word[:_STEM] for word in indexed(text).split()}
    return sum(word[:_STEM] in there for word in wanted) / (len(wanted) or 1)


def _plain(text: str) -> str:
    return (
        text if text.isascii() else unicodedata.normalize("NFD", text.casefold()).translate(_PLAIN)
    )


def _words(text: str, *, singles: bool) -> Iterator[str]:
    """Yield the words. A script without spaces yields each pair of adjacent characters.

    Args:
        singles: Also yield each such character alone, so that a one-character query finds it.
    """
    bare = _OPTIONAL.sub("", unicodedata.normalize("NFKD", text).casefold())
    for found in _WORD.finditer(unicodedata.normalize("NFC", bare)):
        if run := found[1]:
            yield from map(_as_ascii, map(str.__add__, run, run[1:]))
            yield from map(_as_ascii, run if singles or len(run) == 1 else "")
        else:
            word = found[0]
            yield word if word.isascii() and len(word) <= _LONGEST else _as_ascii(word)


@functools.lru_cache(2**16)
def _as_ascii(word: str) -> str:
    """Hash a word to ASCII. The result ends in a digit, so that no stemmer changes it."""
    return f"x{hashlib.blake2b(word.encode(), digest_size=6).hexdigest()}0"
