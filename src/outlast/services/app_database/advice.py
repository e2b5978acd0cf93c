"""Telling an author that their tables need a migration."""

import tempfile
from pathlib import Path

from outlast.services.conventions import has_migrations
from outlast.services.environment import Environment


async def tables_advice(root: Path, environment: Environment) -> str | None:
    """Return `Migrations.advice`, without creating a data folder or an unneeded database."""
    if not has_migrations(root) and not (root / "tables.py").exists():
        return None
    from outlast.services.app_database.migrations import Migrations  # Alembic takes 8 MiB.

    with tempfile.TemporaryDirectory() as empty:
        if not environment.data_dir.exists():
            environment = environment.model_copy(update={"data_dir": Path(empty)})
        return await Migrations(root, environment).advice()
