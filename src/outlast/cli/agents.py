"""`outlast list`, `outlast send` and `outlast analytics`."""

from typing import Annotated, Literal

import typer

from outlast.cli import runs
from outlast.cli.client import api_client, client_on_behalf
from outlast.cli.output import AsJson, Tenant, User, headed, listing, parse_json
from outlast.client.api import path_segment


def list_all(as_json: AsJson = False) -> None:
    """List the server's agents and workflows."""
    manifest = api_client().get("/api/manifest")
    data = [
        {"kind": kind, **each, "description": each["description"].partition("\n")[0]}
        for kind in ("agent", "workflow")
        for each in manifest[f"{kind}s"]
    ]
    columns, none = headed("name", "kind", "description"), "No agents and no workflows."
    listing({"data": data, "next_cursor": None}, as_json, columns, none)


def send(
    agent: str,
    text: Annotated[str, typer.Argument()] = "",
    session: str | None = None,
    kind: Annotated[str | None, typer.Option(help="What the payload is.")] = None,
    payload: Annotated[str, typer.Option(help="Structured input, as JSON.")] = "null",
    steer: Annotated[
        bool, typer.Option("--steer", help="Reach the session's current run, and do not queue.")
    ] = False,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Send an agent one message, and follow its run until it ends or has to wait."""
    message = {"text": text, "kind": kind, "payload": parse_json(payload, "--payload")}
    client, path = api_client(), f"/api/agents/{path_segment(agent)}/runs"
    body = {"session": session, "message": message, "steer": steer}
    started = client_on_behalf(user, tenant).post(path, body)
    runs.show_outcome(client, runs.follow(client, started["run_id"]), as_json)


def analytics(
    event: Annotated[str | None, typer.Argument(help="Without one, list the events.")] = None,
    by: Annotated[str | None, typer.Option(help="Group by this field.")] = None,
    sum: Annotated[str | None, typer.Option(help="Add this field up.")] = None,
    interval: Literal["hour", "day", "week"] | None = None,
    timezone: Annotated[str, typer.Option(help="In which days begin.")] = "UTC",
    since: Annotated[str | None, typer.Option(help="In the last 2h, 7d, ...")] = None,
    agent: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Count and sum the events that code has emitted."""
    if event is None:
        columns = {"EVENT": "name", "COUNT": "count", "LAST": "last_at", "LATEST": "fields"}
        listing(api_client().get("/api/analytics"), as_json, columns, "No events.")
        return
    asked = {"by": by, "sum": sum, "interval": interval, "since": runs.ago(since), "agent": agent}
    asked["timezone"] = timezone
    shown = {"at": interval, "group": by, "count": True, "sum": sum}
    columns = {name.upper(): name for name, is_shown in shown.items() if is_shown}
    listing(
        api_client().get(f"/api/analytics/{path_segment(event)}", **asked),
        as_json,
        columns,
        "None.",
    )
