"""The workspace's optional modules: `auth.py`, `config.py`, `tables.py` and `evals/scorers.py`."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

MIGRATIONS, EVALS = "migrations", "evals"


def has_migrations(root: Path) -> bool:
    return any(root.glob(f"{MIGRATIONS}/*.py"))


def config_model(root: Path) -> type[BaseModel] | None:
    model = getattr(_module(root, "config"), "Config", None)
    return model if isinstance(model, type) and issubclass(model, BaseModel) else None


def authenticate_function(root: Path) -> Callable[..., Any] | None:
    found = getattr(_module(root, "auth"), "authenticate", None)
    return found if callable(found) else None


def scorers_module(root: Path) -> ModuleType | None:
    return _module(root / EVALS, "scorers")


def table_metadata(root: Path) -> sa.MetaData | None:
    module = _module(root, "tables")
    found = getattr(getattr(module, "Base", module), "metadata", None)
    return found if isinstance(found, sa.MetaData) else None


def _module(root: Path, name: str) -> ModuleType | None:
    path = root / f"{name}.py"
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path) if path.is_file() else None
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    # Annotations are resolved through sys.modules, so register the module there. Do not replace
    # another package with the same name.
    is_registered = sys.modules.setdefault(name, module) is module
    try:
        spec.loader.exec_module(module)
    except BaseException:
        if is_registered:
            del sys.modules[name]
        raise
    return module
