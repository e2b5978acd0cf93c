"""Direct database access, for commands that must work without a server or an API key."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from outlast.cli.client import user_name
from outlast.core.codec import Json, dumps, loads
from outlast.core.credentials import actor
from outlast.services.environment import Environment

if TYPE_CHECKING:
    from outlast.db.database import Database

Workspace = Annotated[Path, typer.Option(help="Whose database it is.")]


def with_database(workspace: Path, work: Callable[["Database"], Awaitable[object]]) -> Json:
    from outlast.db import schema
    from outlast.db.database import Database
    from outlast.services.workspace_file import require_workspace

    environment = Environment.of(workspace)
    if not environment.database_url:
        require_workspace(workspace.resolve())
        environment.make_data_folder()

    async def main() -> object:
        actor.set(f"{user_name() or 'somebody'} (command)")
        database = Database(environment.database)
        try:
            await database.write(schema.migrate)
            return await work(database)
        finally:
            await database.close()

    return loads(dumps(asyncio.run(main())))
