"""What a process writes to the database when it starts on a workspace's code, or reloads it."""

import asyncio
import logging
import socket

from outlast.core.errors import OutlastError
from outlast.releases import agent_versions, store
from outlast.runtime.packing import pack
from outlast.runtime.workspace import Workspace
from outlast.services.conventions import has_migrations
from outlast.services.environment import Environment
from outlast.services.platform import Platform
from outlast.services.prompt_files import seed

log = logging.getLogger("outlast")


async def store_release(workspace: Workspace, platform: Platform) -> str | None:
    """Return the release's id. Raises if it is retired, or if an agent needs a new version."""
    if workspace.agent_versions:
        await platform.store.write(agent_versions.publish, workspace.agent_versions)
    if workspace.release:
        await platform.store.write(store.touch, workspace.release)
        return workspace.release
    try:
        archive = await asyncio.to_thread(pack, workspace, platform.environment.data_dir)
    except (OutlastError, OSError) as error:
        log.error("No release is stored, so no run can be pinned to this code. %s", error)
        return None
    await platform.store.write(store.add, archive, f"a process on {socket.gethostname()}")
    return archive.id


async def apply_adding_migrations(workspace: Workspace, environment: Environment) -> None:
    if has_migrations(workspace.root):
        from outlast.services.app_database.migrations import Migrations

        if advice := await Migrations(workspace.root, environment).upgrade_adding():
            log.warning(advice)


async def seed_prompts(workspace: Workspace, platform: Platform) -> None:
    for name, agent in workspace.agents.items():
        files = workspace.prompt_files(name)
        declared = {role.prompt_key: sorted(role.prompt_variables) for role in agent.roles}
        await platform.store.write(seed, name, files, declared, platform.clock.now())
