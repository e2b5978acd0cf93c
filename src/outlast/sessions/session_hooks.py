"""How a feature keeps something for a session, without `sessions` knowing the feature.

Each hook is given a transaction, the agent's name and the session's id.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from outlast.db.transaction import Tx
from outlast.engine.run_hooks import Cleanup, DeleteHook


@dataclass(frozen=True)
class SessionHooks:
    on_delete: Sequence[Callable[[Tx, str, str], Cleanup | None]]
    on_delete_run: Sequence[DeleteHook]
    """The engine's delete hooks, because a session's runs are deleted with it."""
    on_import: Sequence[Callable[[Tx, str, str, datetime], None]]
    finders: Sequence[Callable[[Tx, str, str], object | None]]
    """Functions that can find a session that has no message yet, such as a new editor session."""
