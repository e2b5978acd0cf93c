"""Steering: a message that reaches a run which is already under way.

It is queued as a run of its own, like any message, so it cannot be lost. Before each model call,
the run ahead of it adds it to the conversation, under an id that follows from the queued run's. So
the history says whether it has been taken, and the queued run then has nothing left to do.
"""

from outlast.agents.records import AgentInput, Taken
from outlast.core.ids import derived_id
from outlast.core.messages import Message
from outlast.core.runs import Run
from outlast.db.transaction import Tx
from outlast.engine.store import concurrency, runs
from outlast.sessions import message_history


def waiting(tx: Tx, run: Run) -> list[Message]:
    """Return the messages for a session's current run that it has not taken yet, in order."""
    assert run.session_id
    behind = runs.behind_with_key(tx, concurrency.session_key(run.name, run.session_id))
    found = []
    for queued in (each for each in behind if each.input.get("steer")):
        id, own = _message_id(queued.id), runs.get(tx, run.id)
        is_alike = (queued.partition, queued.folder) == (own.partition, own.folder)
        if is_alike and message_history.run_of(tx, id) is None:
            message = AgentInput.model_validate(queued.input).messages[-1]
            found.append(message.model_copy(update={"id": id, "steered_by": queued.id}))
    return found


def taken(tx: Tx, run_id: str) -> Taken | None:
    if (taker := message_history.run_of(tx, _message_id(run_id))) is None:
        return None
    run = runs.find(tx, taker)
    return Taken(run_id=taker, output=run.output if run else None)


def _message_id(run_id: str) -> str:
    return derived_id("msg", "steering", run_id)
