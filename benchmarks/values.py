"""The time of a step, on this source or on that of the last release."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import ours
from tests.kit.release import released_source

ROOT = Path(__file__).parents[1]
STEPS = 1_000


def seconds(url, workflow, is_released):
    with tempfile.TemporaryDirectory() as folder:
        source = released_source(folder) if is_released else ROOT / "src"
        env = os.environ | {"PYTHONPATH": str(source)}
        command = [sys.executable, "-m", __name__, url, workflow]
        return float(subprocess.check_output(command, cwd=ROOT, env=env))


if __name__ == "__main__":
    print(asyncio.run(ours.timed(*sys.argv[1:], STEPS)))
