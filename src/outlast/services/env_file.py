"""Reading `.env`. A malformed or misspelt line is an error, and is never silently skipped."""

import io
import os
import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import Binding, parse_stream

from outlast.core.errors import OutlastError

OURS = ("OUTLAST_", "MODEL_PROVIDER_")

_NAME = re.compile(r"[A-Za-z_][\w.-]*")
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_ANOTHER_LINE = re.compile(r"\n\s*(export\s+)?[A-Z0-9]+_\w+\s*=")


def read_env_file(file: Path, known: Collection[str]) -> dict[str, str]:
    """Return the file's variables. Errors never quote a value, because it may be a key.

    Args:
        known: The names of Outlast's own variables.
    """
    values: dict[str, str] = {}
    for line, binding in _bindings(file):
        name, value = binding.key or "", binding.value
        if binding.error or value is None or not _NAME.fullmatch(name):
            begins = _NAME.match(binding.original.string.strip().removeprefix("export "))
            nearest = get_close_matches(begins[0].upper() if begins else "", known, n=1, cutoff=0.8)
            problem = f"write this as {(nearest or ['NAME'])[0]}=value, with any quotes closed."
            raise _invalid(file, line, problem)
        if _ANOTHER_LINE.search(value):
            raise _invalid(file, line, f"the quote in {name} is not closed on its line.")
        if (meant := misspelt(name, known, is_strict=True)) and not _is_named_in_toml(file, name):
            raise _invalid(file, line, f"there is no variable {name}. The nearest is {meant}.")
        if not re.search(r"^[^=]*=\s*'", binding.original.string):
            value = _expanded(value, values | os.environ)
            if _REFERENCE.fullmatch(value):
                raise _invalid(file, line, f"{name} refers to a variable that is not set.")
        values[name.upper() if name.upper() in known else name] = value
    return values


def misspelt(name: str, known: Collection[str], *, is_strict: bool) -> str | None:
    """Return the Outlast variable that `name` is probably a misspelling of, if any.

    Args:
        is_strict: Treat every unknown name that has one of Outlast's prefixes as a misspelling.
    """
    ours = [each for each in known if each.startswith(OURS)]
    if (name := name.upper()) in known or not name.startswith(("O", "M")):
        return None
    cutoff = 0 if is_strict and name.startswith(OURS) else 0.9
    return next(iter(get_close_matches(name, ours, n=1, cutoff=cutoff)), None)


def keys_with_references_removed(file: Path) -> list[str]:
    """Return the secret keys as python-dotenv reads them, which drops an unset `${...}`.

    Stored secrets may be encrypted with a key in that form.
    """
    values = dotenv_values(file, encoding="utf-8-sig")
    names = ("OUTLAST_SECRET_KEY", "OUTLAST_OLD_SECRET_KEYS")
    return [key for name in names for key in (values.get(name) or "").split(",") if key.strip()]


def _bindings(file: Path) -> Iterator[tuple[int, Binding]]:
    try:
        text = file.read_text(encoding="utf-8-sig") if file.is_file() else ""
    except UnicodeDecodeError:
        problem = f"{file} is not UTF-8. Save it in that encoding."
        raise OutlastError("configuration_invalid", problem) from None
    for binding in parse_stream(io.StringIO(text)):
        if binding.key or binding.error:
            written = binding.original.string
            blank_lines = written[: len(written) - len(written.lstrip())].count("\n")
            yield binding.original.line + blank_lines, binding


def _expanded(value: str, variables: dict[str, str]) -> str:
    """A reference to a variable that is not set stays as it was written."""
    return _REFERENCE.sub(
        lambda found: variables.get(found[1], found[0] if found[2] is None else found[2]), value
    )


def _is_named_in_toml(file: Path, name: str) -> bool:
    toml = file.with_name("outlast.toml")
    return toml.is_file() and name.encode() in toml.read_bytes()


def _invalid(file: Path, line: int, problem: str) -> OutlastError:
    return OutlastError("configuration_invalid", f"{file}:{line}: {problem}")
