"""Which features take part when a run commits, and when a run or a session is deleted."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from functools import partial
from pathlib import Path

from outlast.browser import notes as browser_notes
from outlast.core.clock import Clock
from outlast.core.threads import invoke
from outlast.db import indexes, schema
from outlast.editor import store as editor_sessions
from outlast.engine.run_hooks import RunHooks
from outlast.models import spending, usage
from outlast.notify import recording
from outlast.releases.old_releases import drain_retired, prune_releases
from outlast.sandboxes import sandbox
from outlast.services.app_database import receipts
from outlast.services.app_database.outbox import Outbox
from outlast.services.environment import Environment
from outlast.services.platform import Platform
from outlast.services.workspace_file import WorkspaceFile, require_workspace
from outlast.sessions import message_history, session
from outlast.sessions.branch_cache import BranchCache
from outlast.sessions.operations import Sessions
from outlast.sessions.session_hooks import SessionHooks


def run_hooks(platform: Platform) -> RunHooks:
    return RunHooks(
        on_commit=[  # Those that read come first, so that the writes can be sent together.
            partial(recording.record, platform),
            usage.add_costs,
            message_history.store_messages,
        ],
        on_delete=[
            partial(session.erase_runs, platform),
            partial(receipts.erase_of_runs, platform),
            partial(browser_notes.erase_runs, platform),
            partial(sandbox.erase_runs, platform),
        ],
        hourly={
            "Removing partial uploads": platform.remove_partial_uploads,
            "Deleting the bytes of deleted files": platform.finish_discarding,
            "Pruning releases": partial(prune_releases, platform),
            "Building indexes": partial(invoke, indexes.build_missing, platform.store),
            "Deleting old reservations": lambda: platform.store.write(
                spending.expire, platform.clock.now()
            ),
        },
        polls={"Starting the runs in the outbox": lambda: platform.resource(Outbox).relay()},
        often={
            "Stopping retired code": partial(drain_retired, platform),
            "Dropping idle conversations from memory": platform.resource(BranchCache).expire,
        },
    )


def session_hooks(platform: Platform) -> SessionHooks:
    return SessionHooks(
        on_delete=[
            partial(browser_notes.erase_session, platform),
            partial(sandbox.erase_session, platform),
            editor_sessions.erase,
        ],
        on_delete_run=run_hooks(platform).on_delete,
        on_import=[editor_sessions.touch],
        finders=[editor_sessions.find],
    )


@contextlib.asynccontextmanager
async def stored_sessions(root: Path, env: Mapping[str, str]) -> AsyncIterator[Sessions]:
    """Open a workspace's sessions without a runtime, which would load and deploy its code."""
    require_workspace(root)
    environment = Environment.of(root, **env)
    environment.make_data_folder()
    platform = Platform(root, environment, WorkspaceFile.read(root), Clock())
    try:
        await platform.store.write(schema.migrate)
        yield Sessions(platform, session_hooks(platform))
    finally:
        await platform.close()
