"""Lazy imports, for optional dependencies and for modules that few programs use."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

from outlast.core.errors import OutlastError


@contextlib.contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(extra, error.name, what) from None


def require_extra(extra: str, module: str, what: str) -> None:
    """Raise `extra_missing` unless the module is installed. It is not imported, to save time."""
    if importlib.util.find_spec(module) is None:
        raise missing_extra(extra, module, what)


def missing_extra(extra: str, module: str | None, what: str) -> OutlastError:
    problem = f"{what} needs {module}. In your clone of Outlast, run: pip install '.[{extra}]'"
    return OutlastError("extra_missing", problem)


def on_first_use(package: str, homes: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """Return a `__getattr__` for a package, which imports each name when it is first used."""

    def find(name: str) -> object:
        for module, names in homes.items():
            if name in names:
                found = getattr(importlib.import_module(f"outlast.{module}"), name)
                setattr(sys.modules[package], name, found)
                return found
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
