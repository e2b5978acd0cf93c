"""The JSON object that a conversation's tools and its client share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from outlast.core.codec import Json, dumps
from outlast.core.errors import OutlastError
from outlast.core.secrets import refuse_revealed
from outlast.db.database import lock
from outlast.db.rows import put
from outlast.db.transaction import Tx
from outlast.sessions.tables import states

MAX_STATE_BYTES = 2**20

State = dict[str, Json]


@dataclass(frozen=True)
class SharedState:
    agent: str
    area: str

    def get(self, tx: Tx) -> State:
        return tx.scalar(sa.select(states.c.state).filter_by(**vars(self))) or {}

    def change(self, tx: Tx, changes: Callable[[State], Mapping[str, Json]]) -> State:
        """Set the keys that `changes` returns for the current state, and return those entries."""
        lock(tx, [f"state {self.agent} {self.area}"])
        state = self.get(tx)
        state |= (changed := dict(changes(state)))
        if len(dumps(state)) > MAX_STATE_BYTES:
            raise OutlastError("value_too_large", "A conversation's state may have 1 MiB at most.")
        refuse_revealed(changed, "The conversation's state")
        put(tx, states, {**vars(self), "state": state})
        return changed

    def erase(self, tx: Tx) -> None:
        tx.execute(states.delete().filter_by(**vars(self)))
