"""Naming a class in a journal, and finding it again in another process."""

import contextlib
import functools
import importlib
from collections.abc import Iterator

MOVED = {
    "outlast.agents.limits:Limits": "outlast.core.budgets:Limits",
    "outlast.durable.divergence:Diverged": "outlast.durable.nondeterminism:NondeterminismError",
    "outlast.services.approval_run:Approval": "outlast.services.approvals.approval:Approval",
    "outlast.services.bindings:NoProvider": "outlast.models.config:NoProvider",
}
"""Maps the old paths of Outlast's classes, as journals store them, to their current paths.

If a moved class is not listed here, an `except` for that class stops matching in waiting runs.
"""


def path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def class_at(path: str) -> type | None:
    """Return the class at a `module:name` path, or None if it no longer exists.

    If a function has created several classes with this path, the latest class is returned.
    """
    module, _, name = MOVED.get(path, path).partition(":")
    found: object = None
    if "<locals>" not in name:
        with contextlib.suppress(ImportError, AttributeError):
            found = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    if isinstance(found, type) or ("<locals>" not in name and "[" not in name):
        return found if isinstance(found, type) else None
    return next((k for k in reversed([*subclasses(object)]) if path_of(k) == path), None)


def subclasses(kind: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(kind)
    for child in children:
        yield child
        yield from subclasses(child)
