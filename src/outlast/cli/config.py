"""`outlast config` and `outlast settings`."""

import json
from typing import Annotated

import typer

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, Owner, Tenant, compact, headed, listing, report
from outlast.client.api import RequestOptions, path_segment
from outlast.core.codec import Json

app = typer.Typer(no_args_is_help=True, help="Values that code reads, and that you change live.")
settings = typer.Typer(no_args_is_help=True, help="The workspace's own options.")


@app.command("list")
def list_config(agent: Owner = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """List the values that the workspace, or an agent, reads."""
    page = api_client(tenant).get("/api/config", agent=agent)
    listing(page, as_json, {"KEY": "key", "VALUE": "value"}, "No config values.")


@app.command()
def get(key: str, agent: Owner = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Print one value."""
    found = api_client(tenant).get(_path(key), agent=agent)
    report(found, as_json, compact(found["value"]))


@app.command("set", context_settings={"ignore_unknown_options": True})  # So that -5 is a value.
def set_config(
    key: str,
    value: Annotated[str, typer.Argument(help="JSON, or else text.")],
    text: Annotated[bool, typer.Option("--text", help="Text, even if it looks like JSON.")] = False,
    agent: Owner = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Add a version of a value. It is live at the next read."""
    body = {"value": value if text else _json_or_text(value)}
    _changed(
        api_client(tenant).call("PUT", _path(key), body=body, params={"agent": agent}), as_json
    )


@app.command()
def unset(key: str, agent: Owner = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Remove a value. Its history is kept."""
    api_client(tenant).call("DELETE", _path(key), params={"agent": agent})
    report({"key": key}, as_json, f"Unset {key}.")


@app.command()
def history(key: str, agent: Owner = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """List a value's versions."""
    columns = headed("version", "current", "value", "author")
    page = api_client(tenant).get(f"{_path(key)}/versions", agent=agent)
    listing(page, as_json, columns | {"CREATED": "created_at"}, "")


@app.command()
def rollback(
    key: str,
    version: int | None = None,
    agent: Owner = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Go back to a version, by default the previous one."""
    options: RequestOptions = {"body": {"version": version}, "params": {"agent": agent}}
    _changed(api_client(tenant).call("POST", f"{_path(key)}/rollback", **options), as_json)


@settings.command("list")
def list_settings(as_json: AsJson = False) -> None:
    """List the settings."""
    _settings(api_client().get("/api/settings"), as_json)


@settings.command("set")
def set_setting(key: str, value: str, as_json: AsJson = False) -> None:
    """Change a setting."""
    _settings(
        api_client().call("PUT", f"/api/settings/{path_segment(key)}", body={"value": value}),
        as_json,
    )


def _settings(values: Json, as_json: bool) -> None:
    report(values, as_json, "\n".join(f"{key:16} {value or '-'}" for key, value in values.items()))


def _json_or_text(value: str) -> Json:
    try:
        return json.loads(value, parse_constant=str)
    except (ValueError, RecursionError):
        return value


def _changed(version: Json, as_json: bool) -> None:
    shown = compact(json.dumps(version["value"], ensure_ascii=False), 200)
    report(version, as_json, f"{version['key']} is {shown} (version {version['version']}).")


def _path(key: str) -> str:
    return f"/api/config/{path_segment(key)}"
