"""`outlast prompts`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, Owner, headed, listing, plain, read_text, report
from outlast.client.api import path_segment
from outlast.core.codec import Json
from outlast.core.errors import OutlastError

app = typer.Typer(no_args_is_help=True, help="Edit and publish prompts without a deploy.")

Force = Annotated[bool, typer.Option("--force", help="Even if that empties an instruction.")]

_COLUMNS = headed("key", "version", "published", "author", "text")


@app.command("list")
def list_prompts(agent: Owner = None, as_json: AsJson = False) -> None:
    """List the prompts of the workspace or of an agent."""
    empty = "No prompts." if agent else "The workspace has no prompts of its own. Try --agent NAME."
    listing(api_client().get("/api/prompts", agent=agent), as_json, _COLUMNS, empty)


@app.command()
def get(key: str, version: int | None = None, agent: Owner = None, as_json: AsJson = False) -> None:
    """Print a prompt's published text, or the text of one version."""
    prompt = api_client().get(_path(key), version=version, agent=agent)
    report(prompt, as_json, prompt["text"])


@app.command()
def history(key: str, agent: Owner = None, as_json: AsJson = False) -> None:
    """List a prompt's versions."""
    listing(api_client().get(f"{_path(key)}/versions", agent=agent), as_json, _COLUMNS, "")


@app.command("set")
def set_prompt(
    key: str,
    file: Annotated[Path | None, typer.Option(help="Instead of stdin.")] = None,
    publish: Annotated[bool, typer.Option("--publish", help="Without this it is a draft.")] = False,
    force: Force = False,
    agent: Owner = None,
    as_json: AsJson = False,
) -> None:
    """Add a version of a prompt."""
    text = read_text(file).replace("\r\n", "\n").strip()
    _change("PUT", _path(key), {"text": text, "publish": publish, "force": force}, agent, as_json)


@app.command()
def publish(
    key: str,
    version: int | None = None,
    force: Force = False,
    agent: Owner = None,
    as_json: AsJson = False,
) -> None:
    """Publish a version, by default the latest. It takes effect at the next message."""
    _change("POST", f"{_path(key)}/publish", {"version": version, "force": force}, agent, as_json)


@app.command()
def rollback(key: str, force: Force = False, agent: Owner = None, as_json: AsJson = False) -> None:
    """Publish the version that was published before."""
    _change("POST", f"{_path(key)}/rollback", {"force": force}, agent, as_json)


def _change(method: str, path: str, body: Json, agent: str | None, as_json: bool) -> None:
    try:
        prompt = api_client().call(method, path, body=body, params={"agent": agent})
    except OutlastError as error:
        if error.code != "prompt_would_empty" or not sys.stdin.isatty():
            raise
        typer.confirm(f"{plain(error.message)}\nPublish it?", abort=True)
        prompt = api_client().call(
            method, path, body=body | {"force": True}, params={"agent": agent}
        )
    state = "is published" if prompt["published"] else "is a draft, until you publish it"
    owner = f"the agent {agent}" if agent else "the workspace (an agent's needs --agent)"
    report(prompt, as_json, f"Version {prompt['version']} of {prompt['key']} {state}, for {owner}.")


def _path(key: str) -> str:
    return f"/api/prompts/{path_segment(key)}"
