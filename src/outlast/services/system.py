"""What differs between Windows and the other systems."""

import contextlib
import os
import signal
import subprocess

IS_POSIX = hasattr(os, "killpg")


def kill_tree(pid: int) -> None:
    """Kill a process that was started in a session of its own, and those that it has started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if IS_POSIX:
            os.killpg(pid, signal.SIGKILL)
        else:
            subprocess.run(
                ["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False
            )
