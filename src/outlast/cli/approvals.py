"""`outlast approvals`."""

from typing import Annotated

import typer

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, parse_json, report
from outlast.client.api import path_segment

app = typer.Typer(no_args_is_help=True, help="Ask for approvals that hold no run up.")


@app.command()
def request(
    topic: str,
    title: str | None = None,
    payload: Annotated[str, typer.Option(help="What is being decided, as JSON.")] = "null",
    timeout: str | None = None,
    on_decide: Annotated[str | None, typer.Option(help="A workflow to start then.")] = None,
    as_json: AsJson = False,
) -> None:
    """Put a request in the inbox, which `outlast waits` lists and answers."""
    body = {"topic": topic, "title": title, "timeout": timeout, "on_decide": on_decide}
    asked = api_client().post(
        "/api/approvals", body | {"payload": parse_json(payload, "--payload")}
    )
    report(asked, as_json, f"Asked. Answer with: outlast waits approve {asked['id']}")


@app.command()
def cancel(id: str, as_json: AsJson = False) -> None:
    """Withdraw a request."""
    report(
        api_client().post(f"/api/approvals/{path_segment(id)}/cancel", {}), as_json, "Withdrawn."
    )
