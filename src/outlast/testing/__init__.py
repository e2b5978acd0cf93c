"""A kit for testing a workspace: a scripted model, a runtime that skips time, and replay.

For the fixtures, put `pytest_plugins = ["outlast.testing"]` in `conftest.py`.
"""

from outlast.testing.histories import replay
from outlast.testing.runtime import TestRuntime
from outlast.testing.scripted import ScriptedModel, call

pytest_plugins = ["outlast.testing.fixtures", "outlast.testing.evals"]

__all__ = ["ScriptedModel", "TestRuntime", "call", "replay"]
