"""`outlast inbox`."""

from typing import Annotated

import typer

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, headed, listing, report
from outlast.client.api import path_segment
from outlast.core.errors import OutlastError
from outlast.core.inbox import InboxKind

app = typer.Typer(no_args_is_help=True, help="See everything that needs a person.")

Name = Annotated[str | None, typer.Option(help="Of this workflow or agent.")]


@app.command("list")
def list_inbox(
    kind: InboxKind | None = None,
    name: Name = None,
    limit: int = 50,
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    as_json: AsJson = False,
) -> None:
    """List open waits, unknown outcomes, and blocked and failed runs, the newest first."""
    page = api_client().get("/api/inbox", kind=kind, name=name, limit=limit, cursor=cursor)
    columns = {"RUN": "run_id", **headed("kind", "name", "title"), "SINCE": "at"}
    listing(page, as_json, columns, "Nothing needs a person.")


@app.command()
def dismiss(
    run_id: Annotated[str | None, typer.Argument()] = None,
    every: Annotated[bool, typer.Option("--all", help="Every failed run.")] = False,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Take failed runs out of the inbox. They can still be retried."""
    if bool(run_id) == bool(every or name):
        raise OutlastError("request_invalid", "Give a run's id, or else --all or --name.")
    if run_id:
        api_client().post(f"/api/runs/{path_segment(run_id)}/dismiss")
    done = {"runs": 1} if run_id else api_client().post("/api/inbox/dismiss", {"name": name})
    report(done, as_json, f"Runs that were dismissed: {done['runs']}")
