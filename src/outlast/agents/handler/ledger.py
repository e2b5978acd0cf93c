"""`ctx.ledger`: committing facts and viewing them. A view is a step, so a replay sees the same."""

import asyncio
import functools
import inspect
import re
import typing
from typing import Any, Literal, TypeVar, overload

from pydantic import BaseModel

from outlast.agents.conversation import Conversation
from outlast.agents.handler.effects import as_step
from outlast.agents.run_context import AgentRunContext
from outlast.core.codec import Codec, Json, dumps
from outlast.core.errors import OutlastError, UsageError
from outlast.core.facts import Fact, HistoryView, View
from outlast.core.ids import checked_label, derived_id, digest
from outlast.db.transaction import Tx
from outlast.durable.awaiting import must_be_awaited
from outlast.durable.scope import require_step
from outlast.sessions import message_history
from outlast.sessions.session import SessionData

S = TypeVar("S")

PAGE, MAX_PAGE = 50, 200
MAX_FACT_BYTES = 64 * 2**10
MAX_PAGE_BYTES = 2**20
"""The most bytes of messages in a page. The newest message is included whatever its size."""
_AT_ONCE = 1_000

_VALUE = Codec[Json](Json, "A fact")


class Ledger:
    """`ctx.ledger`: the session's facts and messages."""

    def __init__(self, run_context: AgentRunContext, conversation: Conversation) -> None:
        self._dependencies, self._conversation = run_context.dependencies, conversation
        self._database = run_context.dependencies.database
        self._facts = SessionData(run_context.agent.name, run_context.setup.home.state).facts

    @overload
    async def view(
        self, view: Literal["history"], *, limit: int = PAGE, cursor: str | None = None
    ) -> HistoryView: ...
    @overload
    async def view(self, view: View[S]) -> S: ...
    @must_be_awaited
    async def view(
        self, view: str | View[Any], *, limit: int = PAGE, cursor: str | None = None
    ) -> Any:
        """Read the newest facts and messages, or fold all the facts into one state.

        Args:
            view: `"history"` for a page of facts and messages, or a `View` for its state.
            limit: The most facts, and the most messages, in a page. From 1 to 200.
            cursor: The `next_cursor` of a page, to read the older entries.
        """
        if isinstance(view, View):
            hint, name = _state_type(view), f"view {checked_label('A view', view.name)}"
            return await as_step(
                name,
                None,
                functools.partial(self._fold, view, hint),
                hint,
                "read",
                is_safe_in_trial=True,
            )
        if not re.fullmatch(r"\d{1,9}:\w*", cursor or "0:"):
            raise UsageError("cursor must be the next_cursor of a page.")
        if view != "history" or not 1 <= limit <= MAX_PAGE:
            raise UsageError(f'view takes a View, or "history" with a limit of 1 to {MAX_PAGE}.')
        read = functools.partial(
            self._database.read, self._page, self._conversation.tip, cursor, limit
        )
        return await as_step(
            "view history", {"limit": limit}, read, HistoryView, "read", is_safe_in_trial=True
        )

    async def _commit(self, value: object, kind: str | None) -> Fact:
        kind = kind or (type(value).__name__ if isinstance(value, BaseModel) else None)
        label = kind and checked_label("A fact's kind", kind)
        if len(dumps(encoded := _VALUE.encode(value))) > MAX_FACT_BYTES:
            raise OutlastError(
                "value_too_large", "A fact may have 64 KiB. Store it, and commit its key."
            )

        async def commit() -> Fact:
            step, now = require_step(), self._dependencies.clock.now()
            id = derived_id("fact", step.step.idempotency_key)
            return await self._database.write(
                self._facts.append, id, label, encoded, step.origin.run_id, now
            )

        return await as_step("commit", encoded, commit, Fact, is_safe_in_trial=True)

    def _page(self, tx: Tx, tip: str | None, cursor: str | None, limit: int) -> HistoryView:
        """Read a page. A cursor holds the count of older facts, and the next older message's id."""
        older, _, tip = cursor.partition(":") if cursor else (str(self._facts.count(tx)), "", tip)
        start = max(int(older) - limit, 0)
        messages, size = message_history.latest(tx, tip, limit), 0
        for count, message in enumerate(reversed(messages)):
            if (size := size + len(dumps(message))) > MAX_PAGE_BYTES and count:
                messages = messages[-count:]
                break
        before = messages[0].parent_id if messages else None
        return HistoryView(
            facts=self._facts.after(tx, start, int(older) - start),
            messages=[message for message in messages if not message.is_internal],
            next_cursor=f"{start}:{before or ''}" if start or before else None,
        )

    async def _fold(self, view: View[S], hint: Any) -> S:
        codec = Codec[S](hint, f"The state of the view '{view.name}'")
        code = digest(
            self._dependencies.digests.get(self._facts.agent),
            *map(_code_of, (view.init, view.apply)),
        )
        known, stored = await self._database.read(self._facts.cached, view.name, code)
        position, state = known, codec.decode(stored) if known else view.init()
        while more := await self._database.read(self._facts.after, position, _AT_ONCE):
            state = await asyncio.to_thread(functools.reduce, view.apply, more, state)
            position = more[-1].position
        if position > known:
            if codec.decode(encoded := codec.encode(state)) != state:
                problem = (
                    f"JSON changes the state of the view '{view.name}'. Give apply a return hint."
                )
                raise UsageError(problem)
            await self._database.write(self._facts.cache, view.name, code, position, encoded)
        return state


def _state_type(view: View[Any]) -> Any:
    is_model = isinstance(view.init, type) and issubclass(view.init, BaseModel)
    hints = typing.get_type_hints(view.apply) if inspect.isroutine(view.apply) else {}
    return hints.get("return", view.init if is_model else Any)


def _code_of(function: Any) -> object:
    """Identify a function's code, so that a change to it invalidates the view's cache.

    The agent's digest is not enough, because the function may be outside the agent's folder.
    """
    if isinstance(function, functools.partial):
        return _code_of(function.func), _constants([*function.args, *function.keywords.values()])
    try:
        closed = [cell.cell_contents for cell in function.__closure__ or ()]
        return inspect.getsource(function), _constants([*closed, *(function.__defaults__ or ())])
    except (OSError, TypeError, AttributeError, ValueError):
        return getattr(function, "__qualname__", "")


def _constants(values: list[object]) -> list[object]:
    return [value for value in values if isinstance(value, str | int | float | tuple)]
