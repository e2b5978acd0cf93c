"""Keeps long conversations in memory, so that a turn reads only the messages that are new.

The database stays the truth. Each use reads back to the last message that is kept, and checks that
it is still the same row. No earlier message can have changed, because each points to its parent.
"""

import threading
import time
from dataclasses import dataclass

import sqlalchemy as sa

from outlast.core.codec import dumps
from outlast.core.messages import Message
from outlast.db.transaction import Tx
from outlast.services.platform import Platform, Resource
from outlast.sessions import message_history
from outlast.sessions.tables import messages

SHORTEST = 10
"""A branch with fewer messages is quick to read."""
MAX_BYTES = 16 * 2**20
BYTES_PER_MESSAGE = 3_000
"""About what a message takes in memory, beside three copies of its text."""
KEPT_FOR = 900.0
"""Seconds after its last use, so that no erased conversation stays for longer."""
_MAX_NEW = 100

_LINK = sa.select(*messages.c["number", "id", "parent_id", "created_at", "message"])
_TIP = _LINK.add_columns(sa.literal(1, sa.Integer).label("depth"))
_CHAIN = _TIP.where(messages.c.id == sa.bindparam("tip")).cte(recursive=True)
_CHAIN = _CHAIN.union_all(
    _LINK.add_columns(_CHAIN.c.depth + 1).where(
        messages.c.id == _CHAIN.c.parent_id,
        _CHAIN.c.id != sa.bindparam("known"),
        _CHAIN.c.depth < _MAX_NEW,
    )
)
_BACK_TO_KNOWN = sa.select(
    *_CHAIN.c["number", "id", "created_at"], sa.type_coerce(_CHAIN.c.message, sa.Text).label("text")
).order_by(_CHAIN.c.number)


@dataclass(frozen=True)
class _Kept:
    branch: list[Message]
    last_row: tuple[object, ...]
    """A session that is deleted and imported again has the same ids, but in other rows."""
    size: int
    used_at: float


class BranchCache(Resource):
    def __init__(self, platform: Platform) -> None:
        self._kept: dict[object, _Kept] = {}
        """By conversation, the least recently used first."""
        self._size = 0
        self._lock = threading.Lock()

    def since_summary(
        self, tx: Tx, conversation: object, tip: str | None, settled: str | None
    ) -> list[Message]:
        """As `message_history.since_summary`. Messages after `settled` may yet be rewritten."""
        kept = self._kept.get(conversation)
        asked = {"tip": tip, "known": kept.branch[-1].id if kept else ""}
        rows = tx.execute(_BACK_TO_KNOWN, asked).all() if tip else []
        if not rows:
            return []
        earlier = kept if kept and rows[0][:3] == kept.last_row else None
        new = message_history.parsed([row.text for row in rows[bool(earlier) :]])
        branch = [*earlier.branch, *new] if earlier else new
        if any(m.source == "summary" for m in new) or (not earlier and new[0].parent_id):
            earlier, branch = None, message_history.since_summary(tx, tip)
        if last := next((row for row in rows if row.id == settled), None):
            end = max(len(branch) - (len(rows) - 1 - rows.index(last)), 0)
            if not any(m.source == "summary" for m in branch[end:]):  # Another branch may lack it.
                self._keep(conversation, branch[:end], last[:3], earlier)
        return branch

    async def expire(self) -> None:
        with self._lock:
            oldest = time.monotonic() - KEPT_FOR
            for conversation in [key for key, kept in self._kept.items() if kept.used_at <= oldest]:
                self._drop(conversation)

    def _keep(
        self,
        conversation: object,
        branch: list[Message],
        last_row: tuple[object, ...],
        earlier: _Kept | None,
    ) -> None:
        if len(branch) < SHORTEST:
            return
        added = branch[len(earlier.branch) :] if earlier else branch
        size, now = (earlier.size if earlier else 0) + sum(map(_size_of, added)), time.monotonic()
        with self._lock:
            self._drop(conversation)
            if size <= MAX_BYTES:
                self._kept[conversation] = _Kept(branch, last_row, size, now)
                self._size += size
            while self._size > MAX_BYTES:
                self._drop(next(iter(self._kept)))

    def _drop(self, conversation: object) -> None:
        if kept := self._kept.pop(conversation, None):
            self._size -= kept.size


def _size_of(message: Message) -> int:
    return BYTES_PER_MESSAGE + 3 * len(dumps(message))
