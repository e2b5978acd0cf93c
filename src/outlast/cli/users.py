"""`outlast users` and `outlast usage`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from outlast.cli import runs
from outlast.cli.client import api_client
from outlast.cli.output import AsJson, Tenant, User, headed, listing, plain, report
from outlast.cli.storage import save
from outlast.client.api import path_segment
from outlast.core.callers import Partition
from outlast.core.codec import Json
from outlast.core.errors import OutlastError

app = typer.Typer(no_args_is_help=True, help="What is held of a person, or of a tenant.")

Person = Annotated[str | None, typer.Argument(help="Without one, the whole tenant is meant.")]

_END = b'\n{"type":"end"}\n'


@app.command()
def export(
    user: Person = None,
    tenant: Tenant = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Instead of stdout.")
    ] = None,
) -> None:
    """Write all that is held of a person or a tenant, as JSON lines."""
    path, query = _address(user, tenant)
    with api_client().open("GET", f"{path}/export", params=query) as response:
        save(_whole(response.iter_bytes()), output)


@app.command()
def erase(
    user: Person = None,
    tenant: Tenant = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count it.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Cancel their runs, and delete all that is held of a person or a tenant, for good."""
    client, (path, query), whom = api_client(), _address(user, tenant), Partition(tenant, user)
    if not (dry_run or yes) and sys.stdin.isatty():
        held = client.call("DELETE", path, params=query | {"dry_run": True})
        typer.confirm(plain(f"Erase {whom} for good? We hold {_counted(held)}."), abort=True)
    done = client.call("DELETE", path, params=query | {"dry_run": dry_run})
    if done["status"] == "running":
        ended = runs.follow(client, done["run_id"], through_pauses=True)
        if ended["status"] != "completed":
            runs.show_outcome(client, ended, as_json)
        done |= ended["output"] | {"status": "erased"}
    report(done, as_json, f"{'Would erase' if dry_run else 'Erased'} {whom}: {_counted(done)}.")


@app.command()
def memories(
    user: str,
    tenant: Tenant = None,
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    as_json: AsJson = False,
) -> None:
    """List what agents remember about a person."""
    page = api_client(tenant, user).get("/api/memories", cursor=cursor)
    listing(page, as_json, headed("id", "agent", "text") | {"NOTED": "created_at"}, "No notes.")


@app.command()
def forget(user: str, note_id: str, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Delete one note about a person."""
    note = api_client(tenant, user).call("DELETE", f"/api/memories/{path_segment(note_id)}")
    report(note, as_json, f"Forgot {note_id}.")


@app.command()
def limits(
    user: Person = None,
    tenant: Tenant = None,
    per: Annotated[Literal["day", "month"] | None, typer.Option(help="Set this budget.")] = None,
    cost: Annotated[float | None, typer.Option(help="In dollars.")] = None,
    tokens: int | None = None,
    usual: Annotated[bool, typer.Option("--usual", help="As in outlast.toml.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the budgets of a person or a tenant, or give them one of their own."""
    client, allowance = api_client(tenant, user), {"cost": cost, "tokens": tokens}
    is_given = cost is not None or tokens is not None
    if (per is None) == (is_given or usual) or (is_given and usual):
        raise OutlastError("request_invalid", "Give --per with --cost, --tokens or --usual.")
    if per:
        page = client.call("DELETE" if usual else "PUT", f"/api/limits/{per}", body=allowance)
    else:
        page = client.get("/api/limits")
    shown = headed("per", "tenant", "user", "cost", "spent_cost", "tokens", "spent_tokens")
    listing(page, as_json, shown, "No limits.")


def usage(
    by: Literal["tenant", "user", "agent", "model", "day"] = "tenant",
    tenant: Tenant = None,
    user: User = None,
    since: Annotated[str | None, typer.Option(help="In the last 2h, 7d, ...")] = None,
    as_json: AsJson = False,
) -> None:
    """Add up the tokens and the cost of model calls."""
    page = api_client(tenant, user).get("/api/usage", by=by, since=runs.ago(since))
    shown = headed(*(["tenant"] if by == "user" else []), "tokens", "cost", "calls", "unpriced")
    listing(page, as_json, {by.upper(): "key"} | shown, "No model has been called.")


def _address(user: str | None, tenant: str | None) -> tuple[str, dict[str, Json]]:
    if user is None and tenant is None:
        raise OutlastError("request_invalid", "Name a user, or give --tenant for a whole tenant.")
    Partition(tenant, user)  # An empty name, as from an unset variable, must not mean everybody.
    if user is None:
        return f"/api/tenants/{path_segment(tenant or '')}", {}
    return f"/api/users/{path_segment(user)}", {"tenant": tenant}


def _counted(holdings: Json) -> str:
    counts = {name: n for name, n in holdings.items() if type(n) is int and n}
    return ", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in counts.items()) or "nothing"


def _whole(chunks: Iterator[bytes]) -> Iterator[bytes]:
    tail = b""
    for chunk in chunks:
        tail = (tail + chunk)[-len(_END) :]
        yield chunk
    if tail != _END:
        raise OutlastError("runtime_unreachable", "The export broke off. Run the command again.")
