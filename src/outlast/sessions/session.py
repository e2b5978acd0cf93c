"""`SessionData`: the single entry point to a conversation's messages, state, facts and files.

The methods of its parts are queries, so they are used like `database.read(data.state.get)`.
"""

from dataclasses import dataclass

from outlast.core import key_prefixes
from outlast.db.transaction import Tx
from outlast.engine.run_hooks import Cleanup
from outlast.engine.store import runs
from outlast.services.platform import Platform
from outlast.sessions import exchanges, message_history
from outlast.sessions.facts import FactLog
from outlast.sessions.files import SessionFiles
from outlast.sessions.message_history import MessageHistory
from outlast.sessions.states import SharedState


@dataclass(frozen=True)
class SessionData:
    agent: str
    area: str
    """The prefix under which its state, facts and files are kept. See `core/key_prefixes.py`."""
    id: str | None = None
    """The session's id. None for a run outside any session, or if only `area` is known."""

    @classmethod
    def named(cls, agent: str, id: str) -> "SessionData":
        return cls(agent, key_prefixes.of_session(id), id)

    @classmethod
    def of_run(cls, agent: str, run_id: str, session_id: str | None) -> "SessionData":
        return cls(agent, key_prefixes.of(run_id, session_id), session_id)

    @property
    def messages(self) -> MessageHistory:
        return MessageHistory(self.agent, self.id)

    @property
    def state(self) -> SharedState:
        return SharedState(self.agent, self.area)

    @property
    def facts(self) -> FactLog:
        return FactLog(self.agent, self.area)

    @property
    def files(self) -> SessionFiles:
        return SessionFiles(self.agent, self.area)

    def erase(self, tx: Tx) -> list[str]:
        """Delete the data. Returns the files' blob ids, to discard after the commit."""
        if self.id is not None:
            self.messages.erase(tx)
        self.state.erase(tx)
        self.facts.erase(tx)
        return self.files.erase(tx)


def erase_runs(platform: Platform, tx: Tx, root_id: str) -> Cleanup:
    """The delete hook for what a run and its descendants keep outside any session."""
    message_history.erase_outside_sessions(tx, root_id)
    exchanges.keep_ending(tx, root_id)
    owned = {
        SessionData.of_run(name, owner, None)
        for id, name in runs.names_in_family(tx, root_id)
        for owner in (id, root_id)  # An agent that a workflow calls has its files under the root.
    }
    return platform.discarding(tx, [blob_id for data in owned for blob_id in data.erase(tx)])
