"""The command line that runs a program under bubblewrap."""

import os
import shutil
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from outlast.core.errors import OutlastError
from outlast.core.key_prefixes import KEPT_BY_US, SANDBOX_HOME
from outlast.services.workspace_file import PoolBinding

PATH = "/usr/local/bin:/usr/bin:/bin"
PACKAGES = "/opt/packages"
SCRATCH_BYTES = 256 * 2**20

_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ld.so.cache",
)
_SHARE_STREAMS = 'chmod -f a+rw /dev/fd/0 /dev/fd/1 /dev/fd/2; exec "$@"'
"""Root owns the standard streams. Without this, the sandbox's user cannot open /dev/stdout."""
_STRANGERS = 2**16
"""The first of the user ids that sandboxes get when Outlast runs as root."""


def find_bubblewrap() -> str:
    if found := shutil.which("bwrap"):
        return found
    system = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform)
    raise unavailable(
        f"that exists only for Linux, and not for {system}" if system else "it is not installed"
    )


def unavailable(cause: str) -> OutlastError:
    return OutlastError(
        "sandbox_unavailable",
        f"A sandbox needs bubblewrap, and {cause}. Nothing was run. To run commands here "
        'with no isolation at all, give the pool kind = "unisolated" in outlast.toml.',
    )


def prepare(folder: Path, pool: PoolBinding) -> None:
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(mode=0o755)
    if not (hosts := folder.with_name("hosts")).exists():
        hosts.write_text("127.0.0.1 localhost sandbox\n")
    if pool.kind == "bubblewrap" and os.geteuid() == 0:
        os.chown(folder, _user(folder), _user(folder))


def confined(
    command: Sequence[str],
    env: Mapping[str, str],
    folder: Path,
    pool: PoolBinding,
    packages: Path | None,
) -> list[str]:
    """Return the command line that runs `command` in the sandbox.

    The caller's variables are set last, so that they cannot affect the programs that drop
    privileges.
    """
    if "=" in command[0] or not all(
        name.isidentifier() and "\0" not in v for name, v in env.items()
    ):
        raise OutlastError("request_invalid", "Give variables in env=, each with a plain name.")
    if packages:
        env = {"PYTHONPATH": str(packages) if pool.kind == "unisolated" else PACKAGES, **env}
    inner = ["env", "-i", "--", *(f"{name}={value}" for name, value in env.items()), *command]
    if pool.kind == "unisolated":
        return inner
    limits = [f"--as={pool.memory:d}", f"--nproc={pool.processes}", f"--fsize={pool.file_size:d}"]
    inner = ["prlimit", *limits, "--core=0", "--", *inner]
    walls = ["--die-with-parent", "--new-session", "--clearenv", "--cap-drop", "ALL"]
    if os.geteuid() == 0:  # The process limit does not apply to root, so switch to another user.
        walls += [f"--unshare-{each}" for each in ("ipc", "pid", "net", "uts", "cgroup-try")]
        walls += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
        user = [f"--reuid={_user(folder)}", f"--regid={_user(folder)}", "--clear-groups"]
        inner = ["setpriv", *user, "--inh-caps=-all", "--no-new-privs", "--", *inner]
        inner = ["sh", "-c", _SHARE_STREAMS, "sh", *inner]
    else:
        walls += ["--unshare-all"]
    walls += ["--hostname", "sandbox", *_mounts(folder, packages)]
    return [find_bubblewrap(), *walls, "--", *inner]


def _mounts(folder: Path, packages: Path | None) -> Iterator[str]:
    yield from ("--dir", "/etc")
    for path in _SYSTEM:
        yield from ("--ro-bind-try", path, path)
    yield from ("--ro-bind-try", str(folder.with_name("hosts")), "/etc/hosts")
    yield from ("--proc", "/proc", "--dev", "/dev")
    for scratch in ("/tmp", "/dev/shm"):
        yield from ("--perms", "1777", "--size", str(SCRATCH_BYTES), "--tmpfs", scratch)
    if packages:
        yield from ("--perms", "755", "--dir", "/opt", "--ro-bind", str(packages), PACKAGES)
    yield from ("--bind", str(folder), SANDBOX_HOME, "--chdir", SANDBOX_HOME)
    for path in KEPT_BY_US:  # The paths that a model is told then work here as they are.
        yield from ("--symlink", SANDBOX_HOME + path, path)
    yield from ("--remount-ro", "/dev", "--remount-ro", "/")


def _user(folder: Path) -> int:
    return _STRANGERS + zlib.crc32(folder.name.encode()) % 2**20
