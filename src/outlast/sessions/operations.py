"""`runtime.sessions`: listing, reading, forking and deleting conversations."""

from collections.abc import Collection, Sequence

from outlast.core.codec import Json, Record
from outlast.core.facts import Fact
from outlast.core.ids import checked_label, checked_name, new_id
from outlast.core.messages import Message
from outlast.core.pages import Page
from outlast.db.paging import PAGE, check_limit
from outlast.db.transaction import Tx
from outlast.services.objects.store import StoredObject
from outlast.services.platform import Platform
from outlast.services.storage import Download
from outlast.sessions import exports, file_access, forks
from outlast.sessions import store as sessions
from outlast.sessions.exchanges import Exchange, SessionRuns
from outlast.sessions.files import files_of
from outlast.sessions.session_hooks import SessionHooks
from outlast.sessions.store import Session, SessionFilters


class SessionDetail(Session):
    """A session with the messages of one branch, and its shared state."""

    messages: list[Message]
    """One branch, oldest first."""
    exchanges: list[Exchange]
    """The runs that handled these messages, each with its outcome."""
    tips: list[str]
    """The last message of every branch."""
    state: dict[str, Json]
    files_prefix: str
    """The key prefix of the session's files in the agent's bucket `fs`."""


class Imported(Record):
    """The agent and id of the session that an import created."""

    agent: str
    id: str


class Sessions:
    """`runtime.sessions`: the conversations of all agents.

    An agent's name and an id identify each.
    """

    def __init__(self, platform: Platform, hooks: SessionHooks) -> None:
        self._store, self._clock = platform.store, platform.clock
        self._platform, self._hooks = platform, hooks

    async def list(
        self,
        *,
        agent: str | None = None,
        agents: Collection[str] | None = None,
        user: str | None = None,
        tenant: str | None = None,
        prefix: str = "",
        search: str = "",
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[Session]:
        """List sessions, the most recently active first.

        Args:
            agent: List only this agent's sessions.
            agents: List only the sessions of these agents.
            user: List only the sessions of callers with this id, in any tenant unless one is given.
            prefix: List only the sessions whose id starts with this text.
            search: List only the sessions whose id contains this text.
            cursor: The `next_cursor` of the previous page.
        """
        equal = {"agent": agent, "user_id": user, "tenant": tenant}
        filters = SessionFilters(equal, agents, prefix, search)
        return await self._store.read(sessions.search, filters, cursor, limit)

    async def get(self, agent: str, id: str, *, at: str | None = None) -> SessionDetail:
        """Return a session with its messages and state. Raises `session_not_found`.

        Args:
            at: A message's id, to get the branch that ends there instead of the current branch.
        """

        def read(tx: Tx) -> SessionDetail:
            handled = SessionRuns(tx, agent, id)
            session = sessions.get(tx, agent, id)
            branch = sessions.branch_up_to(tx, session, at)
            every = [item.message for item in session.data.messages.every(tx)]
            parents = {message.parent_id for message in every}
            return SessionDetail(
                **dict(session),
                messages=[item.message for item in branch],
                exchanges=handled.exchanges(branch, with_left_out=at is None),
                tips=[message.id for message in every if message.id not in parents],
                state=session.data.state.get(tx),
                files_prefix=f"{session.data.area}/",
            )

        return await self._store.read(read)

    async def facts(
        self, agent: str, id: str, *, cursor: int | str = 0, limit: int = PAGE
    ) -> Page[Fact]:
        """List the facts that were committed in a session, the oldest first.

        Args:
            cursor: How many facts to skip.
        """
        check_limit(limit)
        cursor = int(cursor)
        session = await self._store.read(sessions.get, agent, id)
        found = await self._store.read(session.data.facts.after, cursor, limit + 1)
        return Page(data=found[:limit], next_cursor=str(cursor + limit) if found[limit:] else None)

    async def files(self, agent: str, id: str) -> Sequence[StoredObject]:
        """List a session's files. Each `key` is a path, such as `/chart.png`."""
        return await self._files(agent, id, True)

    async def read_file(self, agent: str, id: str, path: str) -> bytes:
        """Return one of a session's files. Raises `storage_not_found`."""
        return b"".join([chunk async for chunk in await self._open_file(agent, id, path, True)])

    async def _files(self, agent: str, id: str, with_results: bool) -> Sequence[StoredObject]:
        return await self._store.read(file_access.visible, agent, id, with_results)

    async def _open_file(self, agent: str, id: str, path: str, with_results: bool) -> Download:
        key = await self._store.read(file_access.key_of, agent, id, path, with_results)
        return (await files_of(self._platform, agent).download_stream(key)).unwrap()

    async def fork(
        self,
        agent: str,
        id: str,
        *,
        at: str | None = None,
        to: str | None = None,
        skip_changed_files: bool = False,
    ) -> Session:
        """Copy a session up to a message, with its facts, files and state as they were then.

        Args:
            at: The id of the last message to copy. The default is the latest message.
            to: The id of the new session. The default is a generated id.
            skip_changed_files: Leave out the files that were overwritten after `at`. Without this,
                such a file makes the fork fail.
        """
        to = checked_label(
            "A session's name", new_id("chat") if to is None else to, "request_invalid"
        )
        source = await self._store.read(sessions.get, agent, id)
        files = await self._store.read(forks.files_at, source, at, skip_changed_files)
        fork = await self._store.write(forks.copy_rows, source, at, to, self._clock.now())
        await source.data.files.copy_to(self._platform, fork.data.files, files)
        return fork

    async def export(self, agent: str, id: str) -> bytes:
        """Return a session's messages, facts and state as JSON lines, without files and runs."""
        return await self._store.read(exports.export, agent, id, self._hooks)

    async def import_(
        self, content: bytes, *, agent: str | None = None, to: str | None = None
    ) -> Imported:
        """Store an export as a new session. Raises `session_exists` if the id is taken.

        Args:
            content: The bytes that `export` returned.
            agent: The agent that gets the session. The default is the agent in the export.
            to: The id of the new session. The default is the id in the export.
        """
        header = exports.header_of(content)
        new = Imported(
            agent=checked_name("an agent", agent or header.agent), id=to or header.session
        )
        await self._store.write(
            exports.restore, content, new.agent, new.id, self._hooks, self._clock.now()
        )
        return new

    async def delete(self, agent: str, id: str) -> Session:
        """Delete a session with its files, sandboxes, state and runs, and return it.

        Raises `run_state_conflict` if any of its runs has not ended.
        """
        session = await self._store.read(sessions.get, agent, id)
        for cleanup in await self._store.write(
            sessions.delete, self._platform, session, self._hooks
        ):
            await cleanup()
        return session
