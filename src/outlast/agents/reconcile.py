"""Working out what is new in the history that a chat client sends.

A client knows only what it showed: its user's messages and our replies' text. The ledger also has
the tool calls and results behind each reply, and the model must go on seeing those.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from outlast.agents.notices import named_run, without_notice
from outlast.agents.program import HEAD, AgentInput
from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.store import lanes, ledger, runs, waits
from outlast.store.database import Tx
from outlast.store.ledger import Stored

Place = str | None
"""A message's id, or None for the start of the session."""


def reconcile(
    tx: Tx, agent: str, session_id: str | None, sent: Sequence[Message], system: str
) -> AgentInput:
    """A run's input: where in the session it continues, and the messages that it adds there."""
    after: Place = HEAD
    known = 0
    if session_id is not None:
        if holder := lanes.holder(tx, lanes.lane_for(agent, "concurrent", session_id) or ""):
            _refuse_if_stuck(tx, holder)
        if len(sent) > 1:
            known, after = _Tree(ledger.of_session(tx, agent, session_id)).locate(sent[:-1])
    new = [real for message in sent[known:] for real in _behind(tx, agent, message)]
    return AgentInput.model_construct(messages=new, after=after, system=system)


def _refuse_if_stuck(tx: Tx, run_id: str) -> None:
    run = runs.get(tx, run_id)
    if run.status == "blocked":
        run.result()
    pending = waits.holding_up(tx, run_id)
    # A child that the run does not wait for holds nothing up.
    if pending and (run.status == "waiting" or any(wait.run_id == run_id for wait in pending)):
        raise OutlastError(
            "approval_pending",
            f"The run {run_id} waits for a person ({pending[0].title}, {pending[0].id}). Send "
            "this message again once they have answered.",
        )


def _behind(tx: Tx, agent: str, message: Message) -> list[Message]:
    """A message as the model should see it. Our notice stands for its run's real messages."""
    if message.role != "assistant" or (run_id := named_run(message.content)) is None:
        return [message]
    run = runs.find(tx, run_id)
    if run is None or (run.kind, run.name) != ("agent", agent):
        text = without_notice(message.content)
        return [Message(role="assistant", content=text)] if text else []
    if not run.finished:
        _refuse_if_stuck(tx, run_id)
        raise OutlastError(
            "approval_pending",
            f"The run {run_id} has its answer and is still at work. Send this message again soon.",
        )
    own = ledger.of_run(tx, run_id)[len(run.input["messages"]) :]
    return [real.model_copy(update={"id": "", "parent_id": None}) for real in own]


class _Tree:
    def __init__(self, stored: Sequence[Stored]) -> None:
        self._stored = stored
        self._children: defaultdict[Place, list[Stored]] = defaultdict(list)
        for item in stored:
            self._children[item.message.parent_id].append(item)

    def locate(self, shown: Sequence[Message]) -> tuple[int, Place]:
        """How many of the messages the session has, and where the rest belong."""
        known, place = self._follow([None], shown)
        if known == 0 and all(message.role == "user" for message in shown):
            return 0, HEAD  # Several new messages at once.
        if known < len(shown):
            # Some clients send only the latest part of a long conversation.
            window = self._follow([item.message.id for item in self._stored], shown)
            if window[0] == len(shown):
                known, place = window
        if known == len(shown) or shown[known].role == "user":
            place = self._past_unseen_reply(place)[-1]
        at_head = self._stored and place == self._stored[-1].message.id
        return known, HEAD if at_head else place

    def _follow(self, places: list[Place], shown: Sequence[Message]) -> tuple[int, Place]:
        """Descend along every branch that fits, and give the latest of those that go furthest."""
        for count, message in enumerate(shown):
            deeper = [end for place in places for end in self._matches(place, message)]
            if not deeper:
                return count, places[-1] if count else None
            places = list(dict.fromkeys(deeper))
        return len(shown), places[-1]

    def _matches(self, place: Place, message: Message) -> Iterator[Place]:
        if message.role == "user":
            for start in self._past_unseen_reply(place):
                for child in self._children[start]:
                    if child.message.role == "user" and _same(
                        child.message.content, message.content
                    ):
                        yield child.message.id
            return
        for reply in self._replies(place):
            text = "".join(item.message.text for item in reply if item.message.role == "assistant")
            # A reply that broke off still stands for the tools that ran behind it.
            partly = len(reply) > 1 and _squeezed(text).startswith(_squeezed(message.content))
            if (
                named_run(message.content) == reply[0].run_id
                or _same(text, message.content)
                or partly
            ):
                yield reply[-1].message.id

    def _replies(self, place: Place) -> Iterator[list[Stored]]:
        """Each sequence of assistant and tool messages that one run wrote after a place."""
        for first in self._children[place]:
            if first.message.role != "user":
                reply = [first]
                for item in reply:
                    reply += [
                        child
                        for child in self._children[item.message.id]
                        if child.run_id == first.run_id and child.message.role != "user"
                    ][:1]
                yield reply

    def _past_unseen_reply(self, place: Place) -> list[Place]:
        """A place, and the ends of replies there that the client missed, as when a run failed."""
        return [place, *(reply[-1].message.id for reply in self._replies(place))]


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _same(stored: str, shown: str) -> bool:
    return stored == shown or _squeezed(stored) == _squeezed(shown)
