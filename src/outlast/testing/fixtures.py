"""The pytest fixtures `runtime`, `model` and `workspace`. Override any of them as usual."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
import pytest_asyncio

from outlast.runtime.imports import mounted
from outlast.testing.runtime import TestRuntime
from outlast.testing.scripted import ScriptedModel


def pytest_configure(config: pytest.Config) -> None:
    # Before collection, so that test modules can import the workspace's own.
    if any((config.rootpath / name).is_dir() for name in ("agents", "workflows")):
        with mounted(config.rootpath.resolve()):
            pass


@pytest.fixture
def workspace(request: pytest.FixtureRequest) -> Path:
    """The workspace under test: pytest's root folder."""
    return request.config.rootpath


@pytest.fixture
def model() -> Iterator[ScriptedModel]:
    """The scripted model that every agent uses. An unexpected or unused turn fails the test."""
    scripted = ScriptedModel()
    yield scripted
    scripted.verify()


@pytest_asyncio.fixture
async def runtime(workspace: Path, model: ScriptedModel) -> AsyncIterator[TestRuntime]:
    """A runtime on a temporary database, with time skipping."""
    async with TestRuntime(workspace, model=model) as opened:
        yield opened
