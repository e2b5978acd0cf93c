"""Alembic for the author's tables: `tables.py` describes them, and `migrations/` creates them."""

import io
import sqlite3
import traceback
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.operations.ops import MigrationScript
from alembic.script import Script, ScriptDirectory

from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.db.database import lock
from outlast.services.app_database.data_loss import DataLoss, columns_of, only_adding
from outlast.services.app_database.service import create_app_engine
from outlast.services.conventions import MIGRATIONS, table_metadata
from outlast.services.environment import Environment

T = TypeVar("T")

_ENVIRONMENT = Path(__file__).with_name("author_migrations")


class MigrationStatus(Record):
    current: str | None
    pending: list[str]


def is_the_authors(name: str | None, kind: str, parents: object) -> bool:
    return not (kind == "table" and str(name).startswith("outlast_"))


class Migrations:
    """Checks, applies and generates the migrations of the author's tables."""

    def __init__(self, root: Path, environment: Environment) -> None:
        self._root = root
        self._environment = environment

    async def status(self) -> MigrationStatus:
        return await self._run(self._status)

    async def advice(self) -> str | None:
        """Return what the author should do if the database does not match `tables.py`."""

        def advice(config: Config) -> str | None:
            if self._status(config).pending:
                return "Your own tables have pending migrations. Run `outlast db upgrade`."
            if (metadata := table_metadata(self._root)) is None:
                return None
            options = {"include_name": is_the_authors}
            context = MigrationContext.configure(config.attributes["connection"], opts=options)
            if compare_metadata(context, metadata):
                return "tables.py differs from the migrations. Run `outlast db revision`."
            return None

        return await self._run(advice)

    async def upgrade(self) -> list[str]:
        """Apply the pending migrations in one transaction, and return their names."""

        def upgrade(config: Config) -> list[str]:
            if pending := self._status(config).pending:
                command.upgrade(config, "head")
            return pending

        return await self._run(upgrade)

    async def upgrade_adding(self) -> str | None:
        """Apply pending migrations. Stop before any that would lose data, and return advice."""

        def next_one(config: Config) -> None:
            with only_adding(config.attributes["connection"]):
                command.upgrade(config, "+1")

        pending, has_tables = await self._run(
            lambda config: (
                self._status(config).pending,
                bool(columns_of(config.attributes["connection"])),
            )
        )
        if pending and not has_tables:
            await self.upgrade()
        for name in pending if has_tables else ():
            try:
                await self._run(next_one)
            except DataLoss as loss:
                return (
                    f"The migration {name} {loss}, so it was not applied. Read it, and then run "
                    "`outlast db upgrade`."
                )
        return None

    async def copy_sqlite(self) -> Path | None:
        """Back up a SQLite file to the same folder, if it has tables and a pending migration."""

        def source(config: Config) -> tuple[str, str] | None:
            connection, pending = config.attributes["connection"], self._status(config).pending
            is_due = pending and connection.dialect.name == "sqlite" and columns_of(connection)
            return (connection.engine.url.database, pending[0]) if is_due else None

        if (found := await self._run(source)) is None:
            return None
        (copy := Path(f"{found[0]}.before-{found[1]}")).touch(0o600)
        with closing(sqlite3.connect(found[0])) as live, closing(sqlite3.connect(copy)) as saved:
            live.backup(saved)
        return copy

    async def revise(self, message: str, *, empty: bool = False) -> Path | None:
        """Generate a migration that makes the database match `tables.py`, if they differ."""

        def unless_empty(_: object, __: object, scripts: list[MigrationScript]) -> None:
            if not empty and (changes := scripts[0].upgrade_ops) and changes.is_empty():
                scripts.clear()

        def revise(config: Config) -> Path | None:
            config.attributes["metadata"] = table_metadata(self._root)
            if not empty and config.attributes["metadata"] is None:
                problem = (
                    "Describe your tables in tables.py, as `Base` or `metadata`, or use --empty."
                )
                raise OutlastError("migration_failed", problem)
            if self._status(config).pending:
                problem = "Some migrations have not been applied. Run `outlast db upgrade` first."
                raise OutlastError("migration_failed", problem)
            (self._root / MIGRATIONS).mkdir(exist_ok=True)
            script = command.revision(
                config,
                " ".join(message.replace("\\", "/").replace('"', "'").split()),
                autogenerate=not empty,
                process_revision_directives=unless_empty,
            )
            return Path(script.path) if isinstance(script, Script) else None

        return await self._run(revise)

    def _status(self, config: Config) -> MigrationStatus:
        current = MigrationContext.configure(config.attributes["connection"]).get_current_revision()
        ahead = ScriptDirectory.from_config(config).iterate_revisions("head", current)
        return MigrationStatus(current=current, pending=[Path(s.path).stem for s in ahead][::-1])

    async def _run(self, work: Callable[[Config], T]) -> T:
        def in_one_transaction(connection: sa.Connection) -> T:
            if connection.dialect.name == "sqlite":
                # Altering a table copies it, and dropping the old one must not cascade.
                connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            lock(connection, ["author migrations"])
            return work(self._config(connection))

        engine = create_app_engine(self._environment)
        try:
            async with engine.begin() as connection:
                return await connection.run_sync(in_one_transaction)
        except (OutlastError, DataLoss):
            raise
        except Exception as error:
            raise self._failure(error) from None
        finally:
            await engine.dispose()

    def _config(self, connection: sa.Connection) -> Config:
        config = Config(attributes={"connection": connection}, stdout=io.StringIO())
        for name, value in {
            "script_location": _ENVIRONMENT,
            "version_locations": self._root / MIGRATIONS,
            "path_separator": "newline",
            "file_template": "%(year)d%(month).2d%(day).2d_%(rev)s_%(slug)s",
        }.items():
            config.set_main_option(name, str(value).replace("%", "%%"))
        return config

    def _failure(self, error: Exception) -> OutlastError:
        frames = [(Path(f.filename), f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        own = [(p, n) for p, n in frames if p.parent in (self._root, self._root / MIGRATIONS)]
        where = f"{own[-1][0].relative_to(self._root)}:{own[-1][1]}: " if own else ""
        cause = str(error).partition("\n")[0]
        problem = f"{where}{type(error).__name__}: {cause.rstrip('.')}. No table was changed."
        return OutlastError("migration_failed", problem)
