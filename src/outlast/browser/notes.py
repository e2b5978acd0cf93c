"""Deleting the stored objects that record the last browser context of a session."""

from outlast.core import key_prefixes
from outlast.db.database import Tx
from outlast.engine.run_hooks import Cleanup
from outlast.services.objects import store as objects
from outlast.services.objects.store import BucketKey
from outlast.services.platform import Platform


def erase_session(platform: Platform, tx: Tx, agent: str, session_id: str) -> Cleanup:
    """The delete hook for a session."""
    bucket, area = BucketKey(agent, key_prefixes.BROWSER), key_prefixes.of_session(session_id)
    return platform.discarding(objects.remove_folder(tx, bucket, area))
