"""`outlast contract`, `outlast models` and `outlast approvals`."""

from typing import Annotated

import typer

from outlast.cli.client import Client, segment
from outlast.cli.output import AsJson, listing, parse_json, report

approvals = typer.Typer(no_args_is_help=True, help="Ask for approvals that hold no run up.")


def contract(as_json: AsJson = False) -> None:
    """Show what the runtime serves."""
    found = Client().get("/api/contract")
    build = f"{found['build']['name']} {found['build']['version']}, contract {found['version']}"
    report(found, as_json, "\n".join([build, *found["capabilities"]]))


def models(as_json: AsJson = False) -> None:
    """List the configured provider's models."""
    listing(Client().get("/api/ai/models"), as_json, {"ID": "id"}, "The provider lists none.")


@approvals.command()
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
    asked = Client().post("/api/approvals", body | {"payload": parse_json(payload, "--payload")})
    report(asked, as_json, f"Asked. Answer with: outlast waits approve {asked['id']}")


@approvals.command()
def cancel(id: str, as_json: AsJson = False) -> None:
    """Withdraw a request."""
    report(Client().post(f"/api/approvals/{segment(id)}/cancel", {}), as_json, "Withdrawn.")


def workers(as_json: AsJson = False) -> None:
    """List the processes that drive runs."""
    columns = {name.upper(): name for name in ("host", "pid", "version", "runs", "concurrency")}
    listing(
        Client().get("/api/workers"),
        as_json,
        columns | {"HEARD": "seen_at"},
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
    page = Client().get("/api/audit", actor=actor, action=action, limit=limit, cursor=cursor)
    columns = {name.upper(): name for name in ("at", "actor", "action", "subject", "run_id")}
    listing(page, as_json, columns, "Nothing is recorded.")
