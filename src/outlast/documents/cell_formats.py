"""A cell's value as its sheet shows it, because people search for that form and believe it."""

import datetime
import functools
import re
from decimal import ROUND_HALF_UP, Context, Decimal

_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<currency>[^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].'
    r"|(?P<digits>General|\.?[#0?][#0?,.]*)|(?P<other>.)",
    re.IGNORECASE,
)
_WIDE = Context(prec=400)


def shown(value: object, format: str = "") -> str:
    """Dates are written as ISO 8601, because a sheet shows them as its reader's country does."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case datetime.datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        case int() | float():
            return _number(value, format)
    return str(value)


def is_blanked(format: str) -> bool:
    """Whether the format shows nothing, which is a common way to hide a cell."""
    return format.startswith(";;")


def _number(value: float, format: str) -> str:
    sections = _sections(format)
    if not sections:
        return f"{value:.15g}"
    has_own_sign = value < 0 and len(sections) > 1
    before, digits, after = sections[1 if has_own_sign else 0]
    amount = Decimal(f"{abs(value):.15g}") * (100 if "%" in before[1] + after[1] else 1)
    whole, _, decimals = digits.rstrip(",").partition(".")
    if digits.lower() == "general" or digits.endswith(","):  # That would show only thousands.
        text, after = (f"{amount:f}", after if digits[-1] != "," else ("", ""))
    else:
        rounded = amount.quantize(Decimal(10) ** -len(decimals), ROUND_HALF_UP, _WIDE)
        left, _, right = f"{rounded:{',' if ',' in whole else ''}f}".partition(".")
        right = right.rstrip("0").ljust(decimals.count("0"), "0")
        text = left.zfill(whole.count("0")) + (f".{right}" if right else "")
    # A format may show a loss by its colour alone.
    is_signed = has_own_sign and re.search("[-(]", before[0] + after[0])
    return f"{'-' if value < 0 and not is_signed else ''}{before[0]}{text}{after[0]}".strip()


Literal = tuple[str, str]
"""The text that is shown, and those of its characters that were not quoted."""


@functools.lru_cache(256)
def _sections(format: str) -> list[tuple[Literal, str, Literal]]:
    """What stands before the digits, the digits and what follows, for positive and for negative.

    The list is empty for a format that this does not know, such as a fraction or a condition.
    """
    sections: list[list[re.Match[str]]] = [[]]
    for token in _TOKEN.finditer(format):
        if token[0] == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    found = []
    for tokens in sections[:2]:
        places = [n for n, token in enumerate(tokens) if token["digits"]]
        if len(places) != 1 or any(re.match(r"\[[<>=]", token[0]) for token in tokens):
            return []
        found.append(
            (_literal(tokens[: places[0]]), tokens[places[0]][0], _literal(tokens[places[0] + 1 :]))
        )
    return found


def _literal(tokens: list[re.Match[str]]) -> Literal:
    texts = (t["quoted"] or t["escaped"] or t["currency"] or t["other"] or "" for t in tokens)
    return "".join(texts), "".join(token["other"] or "" for token in tokens)
