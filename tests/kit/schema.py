"""The whole schema. Each package adds its tables to it when its `tables.py` is imported."""

import importlib

from outlast.db.tables import metadata
from tests.kit import ROOT

for file in ROOT.glob("src/outlast/*/tables.py"):
    if "outlast_" in file.read_text():
        importlib.import_module(f"outlast.{file.parent.name}.tables")

__all__ = ["metadata"]
