"""Removes credentials from errors and log lines.

This masks revealed secrets, the queries and passwords in URLs, and the values of environment
variables that hold credentials. Results are not redacted, because a URL may be the wanted result.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

from outlast.core.secrets import MASK, masked, pattern_for

MIN_CREDENTIAL = 8

_CREDENTIAL = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASS|CREDENTIAL|DSN)S?(_|$)", re.IGNORECASE
)
_ONLY_NAMES_ONE = re.compile(r"_(FILE|PATH|DIR|URL|NAME|ENV|HOST)$", re.IGNORECASE)
_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+(?=@)")
_QUERY = re.compile(r"""((?:://|url: /)[^\s'"<>?]{0,2000}\?)([^\s'"<>]+)""")
_VALUE = re.compile(r"(?<==)[^&]+|^[^=&]+$")

_from_files: set[str] = set()


def watch(variables: Mapping[str, str]) -> None:
    """Treat the variables of a `.env` like those of the environment."""
    _from_files.update(_credentials_in(variables))


def redacted(data: Any) -> Any:
    """Mask the credentials in a string, or in all strings of a JSON value."""
    if isinstance(data, dict):
        return {masked(key): redacted(item) for key, item in data.items()}
    if isinstance(data, list):
        return [redacted(item) for item in data]
    if not isinstance(data, str):
        return masked(data)
    text = _PASSWORD.sub(rf"\1{MASK}", masked(data))
    text = _QUERY.sub(lambda found: found[1] + _VALUE.sub(MASK, found[2]), text)
    found = [value for value in (*_from_files, *_credentials_in(os.environ)) if value in text]
    return pattern_for(found).sub(MASK, text) if found else text


def _credentials_in(variables: Mapping[str, str]) -> list[str]:
    names = (name for name in variables if _CREDENTIAL.search(name))
    values = (variables[name].strip() for name in names if not _ONLY_NAMES_ONE.search(name))
    return [value for value in values if len(value) >= MIN_CREDENTIAL]
