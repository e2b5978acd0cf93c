"""The source of the last release, from this repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

from tests.kit import missing

RELEASE = "353ff18"


def released_source(folder, commit=RELEASE):
    """Returns the folder to put on `PYTHONPATH`."""
    command = ["git", "archive", commit, "src"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=False)
    if done.returncode:
        missing(f"The commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as source:
        source.extractall(folder, filter="data")
    return Path(folder, "src")
