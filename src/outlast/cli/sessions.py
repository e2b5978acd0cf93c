"""`outlast sessions`."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from outlast.cli.client import api_client
from outlast.cli.output import (
    AsJson,
    Tenant,
    User,
    compact,
    fields,
    listing,
    print_json,
    report,
    table,
)
from outlast.client.api import path_segment
from outlast.core.codec import Json, dumps, loads
from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.core.runs import RunError
from outlast.services.environment import Environment

if TYPE_CHECKING:
    from outlast.sessions.operations import Sessions

app = typer.Typer(no_args_is_help=True, help="Read, fork, export and delete conversations.")

At = Annotated[str | None, typer.Option(help="Up to this message. By default the latest.")]
Workspace = Annotated[
    Path | None,
    typer.Option(help="Read this workspace's database, and ask no server."),
]
Database = Annotated[Path | None, typer.Option(help="A host's own database file, to read instead.")]


@app.command("list")
def list_sessions(
    agent: str | None = None,
    limit: int = 50,
    cursor: str | None = None,
    workspace: Workspace = None,
    state_path: Database = None,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """List sessions, the most recently active first."""
    page = _either(
        lambda: api_client(tenant, user).get(
            "/api/sessions", agent=agent, limit=limit, cursor=cursor
        ),
        lambda sessions: sessions.list(
            agent=agent, user=user, tenant=tenant, limit=limit, cursor=cursor
        ),
        workspace,
        state_path,
    )
    listing(
        page,
        as_json,
        {"SESSION": "id", "AGENT": "agent", "ACTIVE": "updated_at", "TITLE": "title"},
        "No sessions.",
    )


@app.command()
def facts(agent: str, session: str, cursor: int = 0, as_json: AsJson = False) -> None:
    """List the facts that a session's handler has committed."""
    page = api_client().get(
        f"/api/agents/{path_segment(agent)}/facts", session=session, cursor=cursor
    )
    listing(page, as_json, {"ID": "id", "AT": "at", "KIND": "kind", "VALUE": "value"}, "No facts.")


@app.command()
def show(
    agent: str,
    session: str,
    at: At = None,
    workspace: Workspace = None,
    state_path: Database = None,
    as_json: AsJson = False,
) -> None:
    """Show a session's messages and state."""
    found = _either(
        lambda: api_client().get(_path(agent, session), at=at),
        lambda sessions: sessions.get(agent, session, at=at),
        workspace,
        state_path,
    )
    if as_json:
        print_json(found)
        return
    table(("MESSAGE", "FROM", "TEXT", "OUTCOME"), _rows(found))
    others = [tip for tip in found["tips"] if tip != found["messages"][-1]["id"]]
    fields(state=compact(found["state"] or None), other_branches=" ".join(others))


@app.command()
def fork(
    agent: str,
    session: str,
    at: At = None,
    to: Annotated[str | None, typer.Option(help="The new session's name.")] = None,
    skip_changed_files: Annotated[
        bool, typer.Option("--skip-changed-files", help="Leave out those overwritten since.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Copy a session's messages, files and state to a new one."""
    new = api_client().post(
        f"{_path(agent, session)}/fork",
        {"at": at, "to": to, "skip_changed_files": skip_changed_files},
    )
    report(new, as_json, f"Forked to the session {new['id']}.")


@app.command()
def delete(agent: str, session: str, as_json: AsJson = False) -> None:
    """Delete a session permanently, with its files, its state and its runs."""
    report(api_client().call("DELETE", _path(agent, session)), as_json, f"Deleted {session}.")


@app.command()
def export(
    agent: str, session: str, workspace: Workspace = None, state_path: Database = None
) -> None:
    """Print a session's messages, facts and state as JSON lines."""

    def served() -> bytes:
        path = f"/api/agents/{path_segment(agent)}/export"
        with api_client().open("GET", path, params={"session": session}) as response:
            return response.read()

    content = _either(
        served, lambda sessions: sessions.export(agent, session), workspace, state_path
    )
    sys.stdout.buffer.write(content)


@app.command("import")
def import_session(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    agent: Annotated[str | None, typer.Option(help="For another agent than its own.")] = None,
    to: Annotated[str | None, typer.Option(help="Under another name than its own.")] = None,
    workspace: Workspace = None,
    state_path: Database = None,
    as_json: AsJson = False,
) -> None:
    """Store an exported session, or a host's mirror of one."""
    content, params = file.read_bytes(), {"agent": agent, "to": to}
    new = _either(
        lambda: api_client().call("POST", "/api/sessions/import", content=[content], params=params),
        lambda sessions: sessions.import_(content, agent=agent, to=to),
        workspace,
        state_path,
        may_create=True,
    )
    report(new, as_json, f"Imported the session {new['id']} of {new['agent']}.")


def _either(
    served: Callable[[], Json],
    direct: Callable[["Sessions"], Awaitable[object]],
    workspace: Path | None,
    database: Path | None,
    *,
    may_create: bool = False,
) -> Json:
    """Ask the server, or open the database directly.

    A host runs without a server, so its sessions must be readable without a server too.
    """
    if database and not database.exists() and not may_create:
        raise OutlastError("configuration_invalid", f"There is no database {database}.")
    if not (workspace or database):
        try:
            return served()
        except OutlastError as error:
            own = Environment.of(Path.cwd())
            is_local = "url" not in own.model_fields_set and own.data_dir.is_dir()
            if error.code != "runtime_unreachable" or not is_local:
                raise

    root = (workspace or Path()).resolve()

    async def read() -> Json:
        from outlast.editor.storage_options import StorageOptions
        from outlast.runtime.hooks import stored_sessions

        async with stored_sessions(root, StorageOptions(path=database).env) as sessions:
            found = await direct(sessions)
        return found if isinstance(found, bytes) else loads(dumps(found))

    return asyncio.run(read())


def _path(agent: str, session: str) -> str:
    return f"/api/sessions/{path_segment(agent)}/{path_segment(session)}"


def _rows(session: Json) -> Iterator[tuple[str, ...]]:
    stored = {message["id"]: message for message in session["messages"]}
    for exchange in session["exchanges"]:
        said = [*exchange["left_out"], *(stored[id] for id in exchange["message_ids"])]
        yield from map(_row, said)
        if exchange["outcome"] != "completed":
            why = RunError(**exchange["error"]).summary if exchange["error"] else ""
            yield exchange["run_id"], "run", why, exchange["outcome"]


def _row(message: Json) -> tuple[str, ...]:
    calls = [f"{call['name']}({call['arguments']})" for call in message["tool_calls"]]
    files = [f"[{file['name']}]" for file in message["files"]]
    parts = [message["content"], *["[image]"] * len(message["images"]), *files, *calls]
    text = compact("\n".join(filter(None, parts)), 300 if message["role"] == "tool" else None)
    outcome = Message(**message).call_outcome if message["role"] == "tool" else ""
    return message["id"], message["source"] or message["role"], text, outcome


@app.command("files")
def files(
    agent: str,
    session: str,
    path: Annotated[str | None, typer.Argument(help="Write this file's bytes to stdout.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a session's files, or fetch one."""
    client, route = api_client(), f"/api/agents/{path_segment(agent)}/files"
    if path is None:
        columns = {"PATH": "key", "BYTES": "size", "CHANGED": "updated_at"}
        listing(client.get(route, session=session), as_json, columns, "No files.")
        return
    with client.open(
        "GET", f"{route}/{quote(path.lstrip('/'))}", params={"session": session}
    ) as got:
        sys.stdout.buffer.writelines(got.iter_bytes())
