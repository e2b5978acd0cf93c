"""Journals name classes by their module's path, so moving one needs a line in `classes.MOVED`."""

import importlib
import inspect
from pathlib import Path

from outlast.core.classes import MOVED, class_at, path_of
from tests.kit import surface

STORED = Path(__file__).with_name("stored_classes.txt").read_text().split()


def storable_exports():
    for module in (importlib.import_module(f"outlast{name}") for name in surface.MODULES):
        for kind in filter(inspect.isclass, (getattr(module, name) for name in module.__all__)):
            is_record = hasattr(kind, "model_fields") or hasattr(kind, "__dataclass_fields__")
            if is_record or issubclass(kind, Exception):
                yield kind


def test_every_name_that_a_journal_may_hold_is_found():
    assert [name for name in STORED if class_at(name) is None] == []
    assert MOVED.keys() <= {*STORED}


def test_every_exported_exception_and_record_is_listed():
    assert sorted({path_of(kind) for kind in storable_exports()} - {*STORED}) == []
