"""Importing what only an extra installs."""

import contextlib
from collections.abc import Iterator

from outlast.core.errors import OutlastError


@contextlib.contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        problem = f"{what} needs {error.name}, from an extra: pip install 'outlast[{extra}]'"
        raise OutlastError("extra_missing", problem) from None
