"""Putting an error beside its field, in the words of a form."""

import contextlib
import re
from collections.abc import Iterator

from outlast.core.errors import OutlastError

_REWORDED = {
    r"Field required|Input should be a valid string": "This needs a value",
    r"Input should be a valid integer.*": "This must be a whole number",
    r"Input should be a valid (number|decimal).*|Decimal input should be an.*": (
        "This must be a number"
    ),
    r"Input should be a valid (dict|object).*": 'This must be an object, such as {"name": 1}',
    r"Input should be a valid (\w+).*": r"This is not a valid \1",
    r"Extra inputs are not permitted": "There is no such field",
    r"(?:Input|String|List|Value|Decimal input) should (.*?)(?: after validation)?(, not \d+)?": (
        r"This must \1\2"
    ),
    r"(?:it )?((?:must|needs|cannot) .*)": r"This \1",
}


def in_plain_words(fault: str) -> str:
    """Reword what Pydantic or an operation says of one field. An author's own text stays."""
    for pattern, plain in _REWORDED.items():
        if found := re.fullmatch(pattern, fault):
            fault = found.expand(plain)
            break
    return fault[:1].upper() + fault[1:] + ("" if fault.endswith((".", "?", "!")) else ".")


@contextlib.contextmanager
def about(field: str, *codes: str) -> Iterator[None]:
    """Show errors with these codes beside a field, unless they name their own fields."""
    try:
        yield
    except OutlastError as error:
        if error.code in codes and not any(error.faults):
            error.faults = {field: error.faults.get("", error.message)}
        raise
