"""`outlast sessions`."""

from typing import Annotated

import typer

from outlast.cli.client import Client, segment
from outlast.cli.output import AsJson, compact, fields, listing, print_json, report, table
from outlast.core.codec import Json

app = typer.Typer(no_args_is_help=True, help="Read, fork and delete conversations.")

At = Annotated[str | None, typer.Option(help="Up to this message. By default the latest.")]


@app.command("list")
def list_sessions(
    agent: str | None = None, limit: int = 50, cursor: str | None = None, as_json: AsJson = False
) -> None:
    """List sessions, the most recently active first."""
    page = Client().get("/api/sessions", agent=agent, limit=limit, cursor=cursor)
    listing(
        page,
        as_json,
        {"SESSION": "id", "AGENT": "agent", "ACTIVE": "updated_at", "TITLE": "title"},
        "No sessions.",
    )


@app.command()
def facts(agent: str, session: str, cursor: int = 0, as_json: AsJson = False) -> None:
    """List the facts that a session's handler has committed."""
    page = Client().get(f"/api/agents/{segment(agent)}/facts", session=session, cursor=cursor)
    listing(page, as_json, {"ID": "id", "AT": "at", "KIND": "kind", "VALUE": "value"}, "No facts.")


@app.command()
def show(agent: str, session: str, at: At = None, as_json: AsJson = False) -> None:
    """Show a session's messages and state."""
    found = Client().get(_path(agent, session), at=at)
    if as_json:
        print_json(found)
        return
    table(("MESSAGE", "FROM", "TEXT"), [_row(message) for message in found["messages"]])
    others = [tip for tip in found["tips"] if tip != found["messages"][-1]["id"]]
    fields(state=compact(found["state"] or None), other_branches=" ".join(others))


@app.command()
def fork(
    agent: str,
    session: str,
    at: At = None,
    to: Annotated[str | None, typer.Option(help="The new session's name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Copy a session's messages, files and state to a new one."""
    new = Client().post(f"{_path(agent, session)}/fork", {"at": at, "to": to})
    report(new, as_json, f"Forked to the session {new['id']}.")


@app.command()
def delete(agent: str, session: str, as_json: AsJson = False) -> None:
    """Delete a session for good, with its files, its state and its runs."""
    report(Client().call("DELETE", _path(agent, session)), as_json, f"Deleted {session}.")


def _path(agent: str, session: str) -> str:
    return f"/api/sessions/{segment(agent)}/{segment(session)}"


def _row(message: Json) -> tuple[str, str, str]:
    calls = [f"{call['name']}({call['arguments']})" for call in message["tool_calls"]]
    parts = [message["content"], *["[image]"] * len(message["images"]), *calls]
    text = compact("\n".join(filter(None, parts)), 300 if message["role"] == "tool" else None)
    return message["id"], message["source"] or message["role"], text
