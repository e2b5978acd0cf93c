"""A session's files, as its owner lists and fetches them."""

from outlast.core.errors import OutlastError
from outlast.core.key_prefixes import ATTACHMENTS, RESULTS, SCREENSHOTS
from outlast.db.transaction import Tx
from outlast.services.objects.store import StoredObject
from outlast.sessions import store
from outlast.sessions.folder import is_below


def visible(tx: Tx, agent: str, session_id: str, with_results: bool) -> list[StoredObject]:
    """List them with their paths as keys. Whoever may not see tools' results gets none as files."""
    data = store.get(tx, agent, session_id).data
    files = [
        f.model_copy(update={"key": f.key.removeprefix(data.area)}) for f in data.files.every(tx)
    ]
    if with_results:
        return files
    said = [item.message for item in data.messages.every(tx)]
    theirs = {file.path for m in said for file in (m.files if m.is_input else m.sent)}
    ours = ATTACHMENTS, RESULTS, SCREENSHOTS
    return [file for file in files if file.key in theirs or not is_below(file.key, *ours)]


def key_of(tx: Tx, agent: str, session_id: str, path: str, with_results: bool) -> str:
    path = f"/{path.lstrip('/')}"
    if all(file.key != path for file in visible(tx, agent, session_id, with_results)):
        raise OutlastError("storage_not_found", f"The session has no file {path!r:.300}.")
    return store.get(tx, agent, session_id).data.area + path
