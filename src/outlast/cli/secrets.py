"""`outlast secrets`. No command shows a value."""

import getpass
import sys

import typer

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, Owner, Tenant, listing, read_text, report
from outlast.client.api import path_segment
from outlast.core.secrets import MIN_MASKED

app = typer.Typer(no_args_is_help=True, help="Values that are encrypted, and only code can read.")


@app.command("list")
def list_secrets(agent: Owner = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """List the secrets that the workspace, or an agent, can read."""
    columns = {"NAME": "name", "AGENT": "agent", "TENANT": "tenant", "UPDATED": "updated_at"}
    listing(api_client(tenant).get("/api/secrets", agent=agent), as_json, columns, "No secrets.")


@app.command("set")
def set_secret(
    name: str, agent: Owner = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Add or replace a secret. Its value is read from stdin, without the final newline."""
    value = getpass.getpass(f"{name}: ") if sys.stdin.isatty() else read_text(None).rstrip("\r\n")
    stored = api_client(tenant).call(
        "PUT", _path(name), body={"value": value}, params={"agent": agent}
    )
    caveat = " It is too short to be masked in logs." if len(value) < MIN_MASKED else ""
    report(stored, as_json, f"Stored {name}.{caveat}")


@app.command()
def remove(name: str, agent: Owner = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Delete a secret."""
    api_client(tenant).call("DELETE", _path(name), params={"agent": agent})
    report({"name": name}, as_json, f"Removed {name}.")


@app.command()
def rotate(as_json: AsJson = False) -> None:
    """Encrypt every secret with the newest key. A generated key is first replaced."""
    done = api_client().post("/api/secrets/rotate", {})
    report(done, as_json, f"Secrets that were encrypted anew: {done['secrets']}")


def _path(name: str) -> str:
    return f"/api/secrets/{path_segment(name)}"
