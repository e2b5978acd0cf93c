"""Workers in real processes that can be killed. They are forked, so that each starts at once."""

import asyncio
import itertools
import multiprocessing
import os
import signal
import sys
import weakref
from pathlib import Path

from outlast import Runtime, cli
from outlast.db.notifier import PostgresNotifier
from outlast.db.transaction import Tx
from outlast.engine import context, run_writer, transitions
from outlast.engine.store import commit as stored

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "outlast.runtime.runtime",
        "openai",
        "genai_prices.data",
        "aiosqlite",
        "anyio._backends._asyncio",
        "httpcore2",
        "alembic.command",
        "psycopg",
        "pytest",
        "outlast.services.app_database.migrations",
        "outlast.services.storage",
        "outlast.services.secrets.service",
        "outlast.cli",
        "outlast.server",
        "uvicorn",
        "outlast.engine.temporal.dispatcher",
        "sqlalchemy.dialects.postgresql.psycopg",
        __name__,
    ]
)

KILLED = -signal.SIGKILL


def spawn(workspace, env, story=None, *, kill_at=None):
    """Run `await story(runtime)`, or just a worker. `kill_at` is ("before" or "after", n).

    With ("after progress", n), only the commits of runs' progress count. With
    ("after marker", n), only those that let a refund begin.
    """
    process = _FORKS.Process(target=_main, args=(workspace, env, story, kill_at), daemon=True)
    process.start()
    return process


def kill_points(side):
    """Every commit in turn. Runs that overlap shift the numbers, so the worst one is also named."""
    return itertools.chain([("after marker", 1)], ((side, n) for n in itertools.count(1)))


def play(workspace, env, story, *, kill_at=None):
    """The exit code of a story."""
    process = spawn(workspace, env, story, kill_at=kill_at)
    process.join(60)
    process.kill()
    assert process.exitcode is not None, "the story never ended"
    return process.exitcode


class Command:
    """The `outlast` command in a process of its own, with the part of `Popen` that tests use."""

    def __init__(self, arguments, cwd, env, streams):
        given = [str(each) for each in arguments], cwd, {**os.environ, **env}, streams
        self._process = _FORKS.Process(target=_command, args=given, daemon=True)
        self._process.start()
        self.pid, self.kill, self.terminate = (
            self._process.pid,
            self._process.kill,
            self._process.terminate,
        )

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=60):
        self._process.join(timeout)
        assert self.poll() is not None, "the command never ended"
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _command(arguments, cwd, env, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, (name, path) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        mode = "a" if number else "r"
        with Path(path).open(mode) as file:
            os.dup2(file.fileno(), number)
        setattr(sys, name, os.fdopen(number, mode, buffering=1, closefd=False))
    sys.argv = ["outlast", *arguments]
    cli.main()


def _main(workspace, env, story, kill_at):
    if kill_at:
        _die_at_commit(*kill_at)

    async def main():
        async with Runtime(workspace, env=env, dev=(workspace / "migrations").exists()) as runtime:
            await (story(runtime) if story else asyncio.Event().wait())

    asyncio.run(main())


def _die_at_commit(side, fatal):
    # Commits that come by the clock would shift the numbering from one process to the next.
    run_writer.FLUSH = context.MAX_BEAT = 3_600
    # A run that is killed at each commit in turn would be stopped as one that kills its workers.
    transitions.MAX_CRASHES = sys.maxsize
    PostgresNotifier.send = lambda self, subject: None
    commit, commits = Tx.commit, itertools.count(1)

    store, counted = stored.commit, weakref.WeakSet()

    def noted(tx, lease, batch, *arguments):
        begun = {entry.call.name for entry in batch.entries if entry.type == "started"}
        if side == "after progress" or begun & {"refund", "pay_back"}:
            counted.add(tx)
        return store(tx, lease, batch, *arguments)

    def hooked(tx):
        is_fatal = (side in ("before", "after") or tx in counted) and next(commits) == fatal
        if not is_fatal or side != "before":
            commit(tx)
        if is_fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    Tx.commit, stored.commit = hooked, noted
