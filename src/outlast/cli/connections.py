"""`outlast connections`. No command shows a credential."""

import getpass
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, headed, listing, read_text, report
from outlast.client.api import path_segment
from outlast.core.connections import AuthKind, python_name

app = typer.Typer(no_args_is_help=True, help="Other systems' APIs, with their credentials.")


@app.command()
def add(
    id: str,
    openapi: Annotated[Path | None, typer.Option(metavar="FILE", help="JSON or YAML.")] = None,
    mcp: Annotated[str | None, typer.Option(metavar="URL", help="An MCP server instead.")] = None,
    base_url: Annotated[str | None, typer.Option(help="By default the document's.")] = None,
    auth: Annotated[AuthKind | None, typer.Option(help="By default the document's.")] = None,
    header: Annotated[str | None, typer.Option(help="The header that takes an API key.")] = None,
    query: Annotated[str | None, typer.Option(help="Or the query parameter.")] = None,
    client_id: str | None = None,
    token_url: str | None = None,
    authorize_url: str | None = None,
    scope: Annotated[list[str] | None, typer.Option(help="Give it once for each.")] = None,
    client_auth: Literal["basic", "post"] = "basic",
    per_user: Annotated[
        bool, typer.Option("--per-user", help="Each person authorizes their own account.")
    ] = False,
    return_url: Annotated[str | None, typer.Option(help="Your own page for that.")] = None,
    idempotency_header: str | None = None,
    timeout: Annotated[float, typer.Option(help="Seconds for each call.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Install or replace a connection. Its credential is read from stdin."""
    how = {"kind": auth, "header": header, "query": query, "scopes": scope, "client_id": client_id}
    how |= {"token_url": token_url, "authorize_url": authorize_url, "client_auth": client_auth}
    how["return_url"] = return_url
    new = {"openapi": openapi and read_text(openapi), "mcp_url": mcp, "base_url": base_url}
    rest = {
        "auth": how,
        "idempotency_header": idempotency_header,
        "timeout": timeout,
        "per_user": per_user,
    }
    rest["credential"] = "" if auth == "none" else _credential()
    added = api_client().call("PUT", _path(id), body=new | rest)
    lines = [f"Installed {id}: {added['operations']} operations, with {added['auth']['kind']}."]
    lines += [f"Authorize it at {link}"] if (link := added["authorization_url"]) else []
    if per_user and not (mcp and not client_id):
        callback = return_url or f"{api_client().url}/connect/{id}/callback"
        lines.append(f"Register {callback} with the provider.")
    report(added, as_json, "\n".join([*lines, *added["warnings"]]))


def _credential() -> str:
    return getpass.getpass("Credential, if any: ") if sys.stdin.isatty() else read_text(None)


@app.command("list")
def list_connections(
    id: Annotated[str | None, typer.Argument(help="List this one's operations.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the connections, or the operations of one connection."""
    if id is None:
        columns = headed("id", "title", "base_url", "operations", "status")
        listing(api_client().get("/api/connections"), as_json, columns, "No connections.")
        return
    page = api_client().get(_path(id, "operations"))
    page["data"] = [each | {"python": python_name(each["name"])} for each in page["data"]]
    columns = headed("name", "python", "method", "description")
    listing(page, as_json, columns, "No operations.")


@app.command()
def test(id: str, as_json: AsJson = False) -> None:
    """Test a connection and its credential with a request that changes nothing."""
    done = api_client().post(_path(id, "test"), {})
    report(done, as_json, done["message"])


@app.command()
def remove(id: str, as_json: AsJson = False) -> None:
    """Delete a connection, with its credential and tokens."""
    api_client().call("DELETE", _path(id))
    report({"id": id}, as_json, f"Removed {id}.")


def _path(*parts: str) -> str:
    return "/".join(("/api/connections", *map(path_segment, parts)))
