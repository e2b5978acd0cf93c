"""A pool's Python packages. A machine installs them once, and its sandboxes only read them."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from outlast.core.errors import OutlastError
from outlast.core.extras import require_extra
from outlast.core.ids import digest
from outlast.core.redaction import redacted
from outlast.sandboxes.isolation import PATH
from outlast.services import processes
from outlast.services.platform import Platform, Resource

PATIENCE = 1_800


def find_python() -> Path:
    """Return the Python that a sandbox sees, for which the packages must be built."""
    require_extra("sandboxes", "pip", "A pool with packages")
    if found := shutil.which("python3", path=PATH):
        return Path(found).resolve()
    raise OutlastError("sandbox_unavailable", f"A pool with packages needs python3 in {PATH}.")


class Packages(Resource):
    def __init__(self, platform: Platform) -> None:
        self._root = platform.environment.data_dir / "sandboxes"
        self._installing = defaultdict[Path, asyncio.Lock](asyncio.Lock)

    async def folder_with(self, requirements: Sequence[str]) -> Path:
        python = find_python()
        folder = self._root / f"packages_{digest(str(python), sorted(requirements))[:24]}"
        async with self._installing[folder]:
            if not folder.is_dir():
                await self._install(python, requirements, folder)
        return folder

    async def _install(self, python: Path, requirements: Sequence[str], folder: Path) -> None:
        """Take only wheels, because building a source package would run its code out here."""
        self._root.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="installing_", dir=self._root) as scratch:
            pip = [sys.executable, "-m", "pip", "--python", str(python), "install", "--no-input"]
            options = ["--quiet", "--only-binary=:all:", f"--target={scratch}/new"]
            command = ["sh", "-c", 'umask 022 && exec "$@"', "sh", *pip, *options, *requirements]
            done = await processes.run(command, cwd=Path(scratch), env=os.environ, timeout=PATIENCE)
            if done.exit_code:
                cause = "it took too long" if done.timed_out else redacted(done.stderr)[-2_000:]
                problem = f"Installing {', '.join(requirements)} for a sandbox failed: {cause}"
                raise OutlastError("sandbox_failed", problem.strip())
            await asyncio.to_thread(_publish, Path(scratch, "new"), folder)


def _publish(built: Path, folder: Path) -> None:
    try:
        built.rename(folder)
    except OSError:
        if not folder.is_dir():  # Otherwise another process has been quicker.
            raise
