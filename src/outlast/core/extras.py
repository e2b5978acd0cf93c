"""Importing what only an extra installs."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from outlast.core.errors import OutlastError


@contextlib.contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        problem = f"{what} needs {error.name}, from an extra: pip install 'outlast[{extra}]'"
        raise OutlastError("extra_missing", problem) from None


def on_first_use(package: str, homes: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """A package's `__getattr__`, so that a program pays only for the names that it uses."""

    def find(name: str) -> object:
        for module, names in homes.items():
            if name in names:
                return getattr(importlib.import_module(f"outlast.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
