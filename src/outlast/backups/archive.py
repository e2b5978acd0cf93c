"""Backs up and restores a data folder as one consistent archive: both databases and the objects."""

import asyncio
import contextlib
import gzip
import os
import re
import shutil
import sqlite3
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from outlast.backups import holds
from outlast.backups.holds import Held
from outlast.core.errors import OutlastError
from outlast.db import schema
from outlast.db.database import Database
from outlast.services.disk import flush_to_disk, replacing
from outlast.services.environment import Environment
from outlast.services.objects.blobs import blob_path

DATABASES = ("app.db", "outlast.db")
"""Listed in the order in which an author's transaction may lock them, to avoid a deadlock."""
KEY = "secret.key"

_MEMBER = re.compile(r"(app|outlast)\.db|secret\.key|objects/\w{2}/blob_\w+")


def backup(environment: Environment, target: Path, *, with_key: bool = False) -> None:
    folder = _embedded(environment)
    if not environment.database_file.exists():
        raise OutlastError("backup_failed", f"There is nothing to back up in {folder}.")
    if target.exists():
        raise OutlastError("backup_failed", f"{target} exists. Choose another name.")
    with (
        _failures("No backup was made"),
        tempfile.TemporaryDirectory(dir=folder, prefix="backup-") as stage,
    ):
        _snapshot(folder, Path(stage))
        if with_key and (folder / KEY).exists():
            shutil.copy(folder / KEY, stage)
        with replacing(target, private=True) as draft:
            with tarfile.open(draft, "w:gz", compresslevel=1, dereference=True) as archive:
                for file in sorted(Path(stage).rglob("*")):
                    if _MEMBER.fullmatch(name := file.relative_to(stage).as_posix()):
                        archive.add(file, name)
            flush_to_disk(draft)


def _snapshot(folder: Path, stage: Path) -> None:
    """Copy the databases and link the objects into `stage`, as of one moment.

    Writers are blocked only while both reads begin and the newest objects are linked.
    """
    names = [name for name in DATABASES if (folder / name).exists()]
    with contextlib.ExitStack() as reading:
        readers = {name: reading.enter_context(_opened(folder / name)) for name in names}
        with contextlib.suppress(FileNotFoundError):  # An object was replaced just now.
            _link_objects(readers["outlast.db"], folder, stage)
        with contextlib.ExitStack() as holding:
            for name in names:
                holding.enter_context(_opened(folder / name)).execute("BEGIN IMMEDIATE")
            for reader in readers.values():
                reader.execute("BEGIN")
                reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
            _link_objects(readers["outlast.db"], folder, stage)
        for name, reader in readers.items():
            with _opened(stage / name) as copy:
                reader.backup(copy)
    with _opened(stage / "outlast.db") as copy:
        # Forget the workers, so that their runs need not wait for a lease to expire.
        copy.execute("DELETE FROM outlast_workers")
        copy.execute("DELETE FROM outlast_sign_ins")


def _link_objects(database: sqlite3.Connection, folder: Path, stage: Path) -> None:
    """Hard-link the objects. This is safe: a blob never changes, and is deleted after its row."""
    for (blob_id,) in database.execute("SELECT blob_id FROM outlast_objects").fetchall():
        if not (link := stage / "objects" / blob_path(blob_id)).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            os.link(folder / "objects" / blob_path(blob_id), link)


def restore(environment: Environment, source: Path) -> Held:
    folder = _embedded(environment)
    # SQLite would apply a log that a crash has left behind to the restored database.
    patterns = (*(f"{name}*" for name in DATABASES), "objects/*")
    if found := sorted(
        {
            path.relative_to(folder).parts[0]
            for pattern in patterns
            for path in folder.glob(pattern)
            if path.stat().st_size
        }
    ):
        problem = f"{folder} holds data ({', '.join(found)}). Stop its server, and move it away."
        raise OutlastError("backup_failed", problem)
    environment.make_data_folder()
    with _failures(f"{source} was not restored"), tempfile.TemporaryDirectory(dir=folder) as stage:
        with gzip.open(source) as packed, tarfile.open(fileobj=packed, mode="r|") as archive:
            for member in archive:
                if not _MEMBER.fullmatch(member.name) or not member.isfile():
                    raise tarfile.TarError(f"{member.name!r:.200} is no part of a backup")
                (file := Path(stage, member.name)).parent.mkdir(parents=True, exist_ok=True)
                archive.makefile(member, file)
                file.chmod(0o600)
                flush_to_disk(file)
            while packed.read(2**20):  # The checksum is at the very end.
                pass
        if not Path(stage, "outlast.db").exists():
            raise tarfile.TarError("it holds no database")
        # Hold everything before a worker can see the database.
        held = asyncio.run(_held(Path(stage, "outlast.db")))
        if (folder / KEY).exists() and (key := Path(stage, KEY)).exists():
            key.write_text(key.read_text() + (folder / KEY).read_text())  # Keep both keys.
        for part in sorted(Path(stage).iterdir(), key=lambda part: part.name == "outlast.db"):
            part.rename(folder / part.name)
        flush_to_disk(folder)
    return held


async def _held(file: Path) -> Held:
    database = Database(f"sqlite:///{file}")
    try:
        await database.write(schema.migrate)
        return await database.write(holds.hold_everything, datetime.now(UTC))
    finally:
        await database.close()


def _embedded(environment: Environment) -> Path:
    if environment.database_url or environment.app_database_url or environment.storage_url:
        raise OutlastError(
            "configuration_invalid",
            "This is for a set-up that keeps everything in its data folder. With a database or "
            "storage URL, use that service's own tools, such as pg_dump.",
        )
    return environment.data_dir


def _opened(file: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(file, timeout=30, isolation_level=None))


@contextlib.contextmanager
def _failures(outcome: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, sqlite3.Error, tarfile.TarError, zlib.error) as error:
        raise OutlastError("backup_failed", f"{outcome}: {error}.") from None
