"""`outlast notifications`."""

from typing import Annotated

import typer

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, headed, listing

app = typer.Typer(no_args_is_help=True, help="See who has been told of waits and failures.")


@app.command("list")
def list_notifications(
    failed: Annotated[bool, typer.Option("--failed", help="Only those given up.")] = False,
    limit: int = 50,
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    as_json: AsJson = False,
) -> None:
    """List deliveries, the newest first. `outlast runs retry ID` sends a failed one again."""
    page = api_client().get("/api/notifications", failed=failed, limit=limit, cursor=cursor)
    if not as_json:
        page["data"] = [each["event"] | each for each in page["data"]]
    listing(page, as_json, headed("id", "type", "name", "target", "state", "last_error"), "None.")
