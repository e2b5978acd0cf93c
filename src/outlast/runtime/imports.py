"""Making a workspace's modules importable, and forgetting them so that they load afresh."""

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_PACKAGES = ("agents", "workflows")
_INSTALLED: dict[str, ModuleType] = {}
"""Modules that belong to no workspace. There are thousands, so each is examined only once."""


class _Mount:
    """Python has one table of modules, so a process has one workspace mounted at a time."""

    root: Path | None = None
    sources: dict[Path, bytes | None] = {}


@contextlib.contextmanager
def mounted(root: Path, *, fresh: bool = False) -> Iterator[None]:
    """Import a workspace inside this block. If that fails, the earlier modules are put back.

    Unchanged modules are kept, so that a test and its runtime share the same objects.
    """
    edited = any(_read(path) != text for path, text in _Mount.sources.items())
    is_stale = fresh or edited or root != _Mount.root
    with kept_on_failure() if is_stale else contextlib.nullcontext():
        for name in own_modules(_Mount.root) if is_stale else ():
            del sys.modules[name]
        _put_on_path(root)
        # Write no bytecode: its timestamp has whole seconds, so a quick edit would be missed.
        writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            _claim_packages(root)
            yield
        finally:
            sys.dont_write_bytecode = writes_bytecode
        _Mount.sources = {
            path: _read(path) for path in map(_file, own_modules(root).values()) if path
        }


@contextlib.contextmanager
def kept_on_failure() -> Iterator[None]:
    """If the block fails, put back the workspace that was mounted before it."""
    root, sources, modules = _Mount.root, _Mount.sources, own_modules(_Mount.root)
    try:
        yield
    except BaseException:
        if root:
            for name in own_modules(_Mount.root):
                del sys.modules[name]
            sys.modules.update(modules)
            _Mount.sources = sources
            _put_on_path(root)
        raise


def _put_on_path(root: Path) -> None:
    if _Mount.root and str(_Mount.root) in sys.path:
        sys.path.remove(str(_Mount.root))
    sys.path.insert(0, str(root))
    _Mount.root = root
    importlib.invalidate_caches()


def _claim_packages(root: Path) -> None:
    """Make `agents` and `workflows` import from the workspace.

    Otherwise an installed package, such as OpenAI's `agents`, would take priority over a folder
    that has no `__init__.py`.
    """
    for name in _PACKAGES:
        if not (root / name).is_dir() or _is_under(sys.modules.get(name), root):
            continue
        for foreign in [module for module in sys.modules if module.partition(".")[0] == name]:
            del sys.modules[foreign]
        if not (root / name / "__init__.py").exists():
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(root / name)]
            sys.modules[name] = importlib.util.module_from_spec(spec)


def own_modules(root: Path | None) -> dict[str, ModuleType]:
    found = {}
    for name, module in list(sys.modules.items()) if root else ():
        if _INSTALLED.get(name) is module or name.partition(".")[0] in ("outlast", "__main__"):
            continue
        if "site-packages" in (getattr(module, "__dict__", {}).get("__file__") or ""):
            _INSTALLED[name] = module
        elif root and _is_under(module, root):
            found[name] = module
    return found


def _is_under(module: ModuleType | None, root: Path) -> bool:
    spec = getattr(module, "__dict__", {}).get("__spec__")
    if spec is None:
        return False
    place = spec.origin or next(iter(_search_path(spec)), "")
    return place.startswith(_prefix(root)) and "site-packages" not in place


@functools.lru_cache(8)
def _prefix(root: Path) -> str:
    """Return the root with a trailing separator. Cached, as it is used for thousands of modules."""
    return str(root / "_")[:-1]


def _search_path(spec: importlib.machinery.ModuleSpec) -> list[str]:
    try:
        return list(spec.submodule_search_locations or ())
    except KeyError:  # A namespace package whose parent has gone.
        return []


def _file(module: ModuleType) -> Path | None:
    origin = module.__spec__ and module.__spec__.origin
    return Path(origin) if origin else None


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None
