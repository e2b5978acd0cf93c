"""Deleting the saved state of a conversation's browser."""

from outlast.core import key_prefixes
from outlast.db.transaction import Tx
from outlast.engine.run_hooks import Cleanup
from outlast.engine.store import runs
from outlast.services.objects import store as objects
from outlast.services.objects.store import BucketKey
from outlast.services.platform import Platform


def erase_session(platform: Platform, tx: Tx, agent: str, session_id: str) -> Cleanup:
    """The delete hook for a session."""
    bucket, area = BucketKey(agent, key_prefixes.BROWSER), key_prefixes.of_session(session_id)
    return platform.discarding(tx, objects.remove_folder(tx, bucket, area))


def erase_runs(platform: Platform, tx: Tx, root_id: str) -> Cleanup:
    """The delete hook for runs, which have notes of their own outside a session."""
    folders = [
        (BucketKey(name, key_prefixes.BROWSER), key_prefixes.of_run(id))
        for id, name in runs.names_in_family(tx, root_id)
    ]
    removed = [blob_id for folder in folders for blob_id in objects.remove_folder(tx, *folder)]
    return platform.discarding(tx, removed)
