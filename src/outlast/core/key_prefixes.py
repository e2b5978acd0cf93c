"""Where a conversation's files and state are kept. An area is a prefix of keys."""

from urllib.parse import quote, unquote

from outlast.core.callers import Partition, own_id
from outlast.core.ids import digest

FILES = "fs"
"""The bucket in which each agent keeps the files of all its conversations."""

BROWSER = "browser"
"""The bucket that records the latest browser context of each conversation."""

WORKFLOWS = "workflows"
"""The area where an agent with `files="shared"` keeps files across runs that workflows start."""


def of_session(session_id: str) -> str:
    spelled = quote(session_id, safe="")
    fits = len(spelled) <= 200 and spelled.strip(".")
    return f"sessions/{spelled if fits else '@' + digest(session_id)}"


def of_workflows(partition: Partition | None) -> str:
    """Each tenant has its own shared folder, and so does each person who has no tenant."""
    return own_id(WORKFLOWS, partition.shared if partition else None)


def of_run(run_id: str) -> str:
    return f"runs/{run_id}"


def of(run_id: str, session_id: str | None) -> str:
    return of_run(run_id) if session_id is None else of_session(session_id)


def name_of(area: str) -> str:
    """Return the session's name or the run's id in an area. A hashed name stays hashed."""
    return unquote(area.partition("/")[2])
