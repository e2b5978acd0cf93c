"""The time of a scenario, on this source or on that of an earlier commit."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import ours
from tests.kit.release import released_source

ROOT = Path(__file__).parents[1]


def portable_workspace(folder):
    """A copy of the workspace, without what earlier code could not import."""
    ignore = shutil.ignore_patterns("batch.py")
    return shutil.copytree(ours.WORKSPACE, Path(folder, "workspace"), ignore=ignore)


def seconds(url, commit, scenario, count):
    """`commit` is None for this source. `scenario` names a function in `ours`."""
    with tempfile.TemporaryDirectory() as folder:
        source = released_source(folder, commit) if commit else ROOT / "src"
        workspace = portable_workspace(folder)
        env = os.environ | {"PYTHONPATH": str(source)}
        command = [sys.executable, "-m", __name__, workspace, scenario, url, str(count)]
        return float(subprocess.check_output(command, cwd=ROOT, env=env))


if __name__ == "__main__":
    ours.WORKSPACE, scenario, url, count = sys.argv[1:]
    print(asyncio.run(getattr(ours, scenario)(url, int(count))))
