"""A throwaway Temporal server, whose state is in a file so that it can be killed."""

import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from tests.kit import ROOT, free_port, until


def find_temporal():
    return shutil.which("temporal") or shutil.which("temporal", path=ROOT / ".services/bin")


class Temporal:
    def __init__(self, program, *, is_fair=True, partitions=4, ui=False):
        self._program, self._folder = program, Path(tempfile.mkdtemp(prefix="outlast-temporal-"))
        self._port, self._is_fair, self.ui_port = free_port(), is_fair, ui and free_port()
        self._partitions = partitions
        self.address = f"127.0.0.1:{self._port}"
        self.start()

    def env(self):
        """The variables for a task queue of its own."""
        queue = f"tests-{uuid.uuid4().hex[:12]}"
        return {"OUTLAST_TEMPORAL_ADDRESS": self.address, "OUTLAST_TEMPORAL_TASK_QUEUE": queue}

    def start(self):
        settings = {
            "matching.enableFairness": str(self._is_fair).lower(),
            "matching.numTaskqueueReadPartitions": self._partitions,
            "matching.numTaskqueueWritePartitions": self._partitions,
            "history.transferProcessorMaxPollRPS": 1_000,  # The default is six times slower.
        }
        command = [
            *(self._program, "server", "start-dev", "--ip=127.0.0.1", f"--port={self._port}"),
            f"--ui-port={self.ui_port}" if self.ui_port else "--headless",
            f"--db-filename={self._folder}/state.db",
            *("--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=NORMAL"),
            *(f"--dynamic-config-value={name}={value}" for name, value in settings.items()),
        ]
        with (log := self._folder / "log").open("w") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        until(lambda: "Server:" in log.read_text() or self._process.poll() is not None, 90)
        assert self._process.poll() is None, log.read_text()

    def crash(self, *, loses_state=False):
        self._process.kill()
        self._process.wait()
        for file in self._folder.glob("state.db*") if loses_state else ():
            file.unlink()

    def remove(self):
        self.crash()
        shutil.rmtree(self._folder)
