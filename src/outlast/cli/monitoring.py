"""`outlast workers` and `outlast audit`."""

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, headed, listing


def workers(as_json: AsJson = False) -> None:
    """List the processes that execute runs."""
    columns = headed(
        "host", "pid", "version", "release", "dispatcher", "queues", "runs", "concurrency"
    )
    listing(
        api_client().get("/api/workers"),
        as_json,
        columns | {"SEEN": "seen_at", "PROBLEMS": "problems"},
        "No worker is running.",
    )


def audit(
    actor: str | None = None,
    action: str | None = None,
    limit: int = 50,
    cursor: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Show who did what, the newest first."""
    page = api_client().get("/api/audit", actor=actor, action=action, limit=limit, cursor=cursor)
    columns = headed("at", "actor", "action", "subject", "run_id")
    listing(page, as_json, columns, "Nothing is recorded.")
