"""Lazy imports, for optional dependencies and for modules that few programs use."""

import contextlib
import importlib.util
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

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
    problem = f"{what} needs {module}. Run: {install_command(extra)}"
    return OutlastError("extra_missing", problem)


def install_command(extra: str) -> str:
    """Double quotes work in every shell."""
    from urllib.request import url2pathname  # It loads the whole HTTP client.

    origin = _origin()
    if origin.get("dir_info", {}).get("editable"):
        return f'pip install -e "{url2pathname(urlsplit(origin["url"]).path)}[{extra}]"'
    return f'pip install "{requirement(extra)}"'


def requirement(extra: str = "") -> str:
    """Name Outlast by where it was installed from, because it is on no public index."""
    origin, name = _origin(), f"outlast[{extra}]" if extra else "outlast"
    if vcs := origin.get("vcs_info"):
        return f"{name} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"{name} @ {origin['url']}" if origin else name


def _origin() -> dict[str, Any]:
    """What the installer has recorded, as PEP 610 has it."""
    from importlib.metadata import distribution

    return dict(json.loads(distribution("outlast").read_text("direct_url.json") or "{}"))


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
