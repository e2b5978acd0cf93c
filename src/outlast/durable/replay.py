"""Replays a history against the current code. No step runs, and nothing is written."""

from outlast.core.journal import History
from outlast.durable.commands import Command
from outlast.durable.instance import Program, WorkflowInstance
from outlast.durable.loop import between_tasks


async def replay(program: Program, history: History) -> list[Command]:
    """Return the commands that the run would be waiting for.

    Raises NondeterminismError if the code does not match the history.
    """
    instance = WorkflowInstance(program, history.origin)
    try:
        await between_tasks(instance.replay, history.journal)
        return [] if instance.finished else list(instance.pending.values())
    finally:
        await between_tasks(instance.close)
