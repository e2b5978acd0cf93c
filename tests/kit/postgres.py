"""A throwaway Postgres server."""

import functools
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from outlast.db import schema
from outlast.db.database import Database
from tests.kit import ROOT, free_port


def find_binaries():
    """The one in `.services`, which has pgvector, or else the first on the path, or Debian's."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    places = map(str, [ROOT / ".services/bin", os.environ["PATH"], *debian])
    found = shutil.which("initdb", path=os.pathsep.join(places))
    return found and Path(found).resolve().parent


def migrate(url):
    database = Database(url)
    database.write_here(schema.migrate)
    database.engine.dispose()


class Postgres:
    def __init__(self, binaries, *, durable=False):
        self._binaries = binaries
        self._folder = Path(tempfile.mkdtemp(prefix="outlast-pg-"))
        self._port, self._made = free_port(), []
        self._fsync = "on" if durable else "off"
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(self._folder, "nobody")
        self._run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync")
        self.start()

    def start(self):
        options = f"-p {self._port} -k {self._folder} -h 127.0.0.1 -c fsync={self._fsync}"
        self._run("pg_ctl", "-w", "-o", options, "-l", self._folder / "log", "start")

    @property
    def has_pgvector(self):
        server = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        with psycopg.connect(server) as connection:
            available = "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
            return bool(connection.execute(available).fetchone())

    def crash(self):
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def remove(self):
        self.crash()
        shutil.rmtree(self._folder)

    def new_database(self, template="template1"):
        name, server = f"d{uuid.uuid4().hex}", f"postgresql://postgres@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        self._made.append(name)
        return f"{server}/{name}"

    @functools.cached_property
    def migrated(self):
        """The name of a template that has our tables."""
        migrate(self.new_database())
        return self._made.pop()

    def drop_databases(self):
        """Sooner is cheaper: their files are deleted before they have reached the disk."""
        with psycopg.connect(
            f"postgresql://postgres@127.0.0.1:{self._port}/postgres", autocommit=True
        ) as connection:
            while self._made:
                connection.execute(f"DROP DATABASE {self._made.pop()} WITH (FORCE)")

    def _run(self, program, *arguments):
        user = ["runuser", "-u", "nobody", "--"] if os.geteuid() == 0 else []
        command = [*user, self._binaries / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, capture_output=True, cwd=self._folder)
