"""A session as a frontend keeps it: with all its messages, its state and its open waits."""

from collections.abc import Sequence
from dataclasses import dataclass

from outlast.agents.notices import sole_question
from outlast.chat import answers
from outlast.core.codec import Json
from outlast.core.credentials import Credential
from outlast.core.errors import OutlastError
from outlast.core.messages import Message, Tokens
from outlast.core.runs import Run, Wait
from outlast.db.transaction import Tx
from outlast.engine import wait_resolver
from outlast.engine.engine import Engine
from outlast.engine.store import concurrency, runs, waits
from outlast.engine.store.stop_conditions import SOON
from outlast.models import usage
from outlast.sessions import message_history
from outlast.sessions.session import SessionData


@dataclass(frozen=True)
class SessionView:
    """Reads a session and answers its waits, on behalf of one caller."""

    engine: Engine
    agent: str
    session: str
    credential: Credential

    @property
    def _data(self) -> SessionData:
        return SessionData.named(self.agent, self.session)

    async def messages(self) -> list[Message]:
        branch = await self.engine.context.database.read(self._data.messages.current_branch)
        return [self.credential.reading(message) for message in branch if not message.is_internal]

    async def runs_under_way(self) -> list[Run]:
        """Return the unfinished runs in their order, or else one that has only just ended."""
        key, now = (
            concurrency.session_key(self.agent, self.session),
            self.engine.context.clock.now(),
        )

        def read(tx: Tx) -> list[Run]:
            last = runs.last_with_key(tx, key)
            is_recent = last and last.status == "completed" and now - (last.ended_at or now) < SOON
            return runs.unfinished_with_key(tx, key) or ([last] if last and is_recent else [])

        return await self.engine.context.database.read(read)

    async def with_inputs_of(self, under_way: Sequence[Run]) -> tuple[list[Message], set[str]]:
        """Return the messages, also of runs yet to begin, and the ids of what those runs wrote."""

        def read(tx: Tx) -> tuple[list[Message], set[str]]:
            shown, added = [*self._data.messages.current_branch(tx)], set[str]()
            for run in under_way:
                own, given = message_history.of_run(tx, run), run.input["messages"]
                added |= {message.id for message in own[len(given) :]}
                if not {message.id for message in own[:1]} & {message.id for message in shown}:
                    shown += own[: len(given)] or [
                        Message(**each | {"id": run.id}) for each in given
                    ]
            return [self.credential.reading(m) for m in shown if not m.is_internal], added

        return await self.engine.context.database.read(read)

    async def state(self) -> dict[str, Json]:
        return await self.engine.context.database.read(self._data.state.get)

    async def tokens(self, run_id: str) -> Tokens:
        return (await self.engine.context.database.read(usage.of_family, run_id)).tokens

    async def waits(self) -> list[Wait]:
        """Return the waits that people must answer before the session can continue."""

        def read(tx: Tx) -> list[Wait]:
            holder = concurrency.holder(tx, concurrency.session_key(self.agent, self.session))
            return waits.holding_up(tx, holder) if holder else []

        return await self.engine.context.database.read(read)

    async def note_shown(self, shown: Sequence[Wait]) -> None:
        if sole_question(shown):
            await self.engine.context.database.write(answers.note_shown, shown[0])

    async def require_may_answer(self, wait: Wait) -> None:
        self.credential.require_may_answer(wait)
        root = (await self.engine.context.database.read(runs.lineage, wait.run_id))[-1]
        if not self.credential.owns(root):
            raise OutlastError("forbidden", "That wait is of a run that somebody else has started.")

    async def answer(self, wait: Wait, answer: Json) -> None:
        """Answer a wait. If somebody else has already answered it, keep their answer."""
        try:
            await wait_resolver.answer(self.engine.context, wait, answer, self.credential)
        except OutlastError as error:
            if error.code != "wait_closed":
                raise

    async def dismiss(self, wait: Wait) -> None:
        context, why = (
            self.engine.context,
            OutlastError("wait_closed", "The user chose not to answer."),
        )

        def dismiss(tx: Tx) -> None:
            waits.refuse(tx, wait, why, context.clock.now())
            runs.record_action(tx, "wait.dismissed", wait.title, wait.run_id)

        await context.database.write(dismiss)
        context.announce()
