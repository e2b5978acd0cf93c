"""The pytest plugin that collects `evals/*.yaml`, with an item for each case.

They call the real model, which costs money, so they are collected only with `--evals`.
"""

import asyncio
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from outlast.core.errors import OutlastError
from outlast.evals import dataset_files, reports
from outlast.evals.cases import Dataset
from outlast.evals.results import Result
from outlast.runtime.runtime import Runtime
from outlast.services.conventions import EVALS
from outlast.testing.runtime import own_storage


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--evals", action="store_true", help="run evals/*.yaml on the real model")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_dataset = file_path.suffix == ".yaml" and file_path.parent.name == EVALS
    is_wanted = is_dataset and parent.config.getoption("--evals")
    return DatasetFile.from_parent(parent, path=file_path) if is_wanted else None


class DatasetFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            self._dataset = dataset_files.read(self.path)
        except OutlastError as error:
            raise self.CollectError(error.message) from None
        yield from (CaseItem.from_parent(self, name=case.name) for case in self._dataset.cases)

    @functools.cached_property
    def results(self) -> dict[str, Result]:
        """Of all its selected cases, which are tried together."""
        chosen = {item.name for item in self.session.items if item.parent is self}
        cases = [case for case in self._dataset.cases if case.name in chosen]
        return asyncio.run(self._run(self._dataset.model_copy(update={"cases": cases})))

    async def _run(self, dataset: Dataset) -> dict[str, Result]:
        with tempfile.TemporaryDirectory(prefix="outlast-") as folder:
            async with Runtime(
                self.path.parents[1], env=own_storage(folder, {}), dev=True
            ) as runtime:
                [started] = await runtime.evals.run(dataset)
                await runtime.evals.finished(started.id)
                return {each.name: each for each in await runtime.evals.results(started.id)}


class CaseItem(pytest.Item):
    def runtest(self) -> None:
        assert isinstance(self.parent, DatasetFile)
        try:
            result = self.parent.results[self.name]
        except OutlastError as error:
            raise pytest.fail.Exception(error.message, pytrace=False) from None
        if result.outcome != "passed":
            pytest.fail("\n".join(reports.account_of(result)) or "It was not tried.", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
