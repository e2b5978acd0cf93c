"""Where a conversation's files and state are kept. An area is a prefix of keys."""

from urllib.parse import quote, unquote

from outlast.core.callers import Partition, own_id
from outlast.core.ids import digest

FILES = "fs"
"""The bucket in which each agent keeps the files of all its conversations."""

BROWSER = "browser"
"""The bucket that has the saved state of each conversation's browser."""

WORKFLOWS = "workflows"
"""The area where an agent with `files="shared"` keeps files across runs that workflows start."""

SANDBOX_HOME = "/workspace"
"""Where a sandbox has the conversation's files."""

ATTACHMENTS, DOWNLOADS, SCREENSHOTS = "/attachments", "/downloads", "/screenshots"
RESULTS, RUN_RESULTS, SKILLS = "/results", "/run-results", "/skills"
KEPT_BY_US = (ATTACHMENTS, DOWNLOADS, SCREENSHOTS, RESULTS, RUN_RESULTS, SKILLS)
"""The folders among a conversation's files that Outlast fills."""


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
