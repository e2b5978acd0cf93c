"""What can be simulated of other systems, and the command's first impression."""

import os
import re
import signal
import subprocess
import sys

import pytest

from outlast.core.extras import missing_extra
from outlast.sandboxes.isolation import find_bubblewrap
from tests.kit import ROOT, copy_example, refused, until, write
from tests.kit.servers import outlast

pytestmark = pytest.mark.process

AS_WINDOWS = """
import asyncio, fcntl, os, signal, sys

def refuse(*arguments):
    raise NotImplementedError

def open_no_folder(path, *arguments, real=os.open, **options):
    if sys._getframe(1).f_globals["__name__"].startswith("outlast") and os.path.isdir(path):
        raise PermissionError(path)
    return real(path, *arguments, **options)

def sync_only_writable(descriptor, real=os.fsync):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(9, "Bad file descriptor")
    real(descriptor)

del os.killpg, os.getuid
asyncio.SelectorEventLoop.add_signal_handler = refuse
os.open, os.fsync = open_no_folder, sync_only_writable
"""


def test_it_serves_stores_and_stops_without_the_calls_that_windows_lacks(tmp_path):
    shop, log = copy_example("support", tmp_path), tmp_path / "log"
    code = f"{AS_WINDOWS}\nfrom outlast.cli import main\nmain()"
    with log.open("w") as output:
        command = [sys.executable, "-c", code, "dev", "--port", "0", "--no-reload"]
        server = subprocess.Popen(command, cwd=shop, stdout=output, stderr=output)
    try:
        until(lambda: "another terminal" in log.read_text() or server.poll() is not None, 60)
        env = {"OUTLAST_URL": re.search(r" at (http://127.0.0.1:\d+)", log.read_text())[1]}
        for line in ("secrets set bank", "storage upload files a.py config.py"):
            done = outlast(*line.split(), cwd=shop, env=env, input="a long enough secret")
            assert done.returncode == 0, done.stderr + log.read_text()
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
    finally:
        server.kill()


def test_without_killpg_a_process_tree_is_left_to_taskkill(tmp_path):
    write(tmp_path, {"taskkill": '#!/bin/sh\necho "$@" > told'}).joinpath("taskkill").chmod(0o755)
    code = f"{AS_WINDOWS}\nfrom outlast.services.system import kill_tree\nkill_tree(123)"
    subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env={"PATH": str(tmp_path)}, check=True
    )
    assert (tmp_path / "told").read_text() == "/F /T /PID 123\n"


def test_macos_is_told_that_sandboxes_need_linux(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sys, "platform", "darwin")
    with refused("sandbox_unavailable", "only for Linux, and not for macOS"):
        find_bubblewrap()


def test_any_text_prints_on_a_console_that_is_not_utf_8(tmp_path):
    command, env = [sys.executable, "-m", "outlast", "init", "чай"], {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | env, capture_output=True)
    assert (done.returncode, rb"outlast dev \u0447" in done.stdout) == (0, True), done.stderr


def test_help_is_grouped_and_the_shell_can_complete(tmp_path):
    shown = outlast("--help", cwd=tmp_path).stdout
    assert (
        shown.index("Build")
        < shown.index("doctor")
        < shown.index("Operate runs")
        < shown.index("inbox")
    )
    assert "<bool>" not in shown + outlast("runs", "list", "--help", cwd=tmp_path).stdout
    asked = {"_OUTLAST_COMPLETE": "complete_bash", "COMP_WORDS": "outlast ev", "COMP_CWORD": "1"}
    assert outlast(cwd=tmp_path, env=asked).stdout.split() == ["evals"]


def test_an_install_hint_names_where_outlast_came_from():
    hint = missing_extra("mcp", "mcp", "A server").message
    assert hint.endswith(f'pip install -e "{ROOT.resolve()}[mcp]"')
