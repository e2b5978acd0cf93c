"""`outlast chat`: talk to an agent in the terminal."""

import asyncio
import base64
import contextlib
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import httpx2
import typer

from outlast.cli import runs, waits
from outlast.cli.client import api_client, client_on_behalf
from outlast.cli.output import AsJson, Tenant, User, compact, complain, print_json, say
from outlast.client.api import Api
from outlast.core.codec import Json, loads
from outlast.core.errors import OutlastError, UsageError, error_in
from outlast.core.files import File
from outlast.core.host_protocol.commands import PermissionMode
from outlast.core.ids import checked_label, new_id

_YES_OR_NO = ("approval", "confirmation")


def chat(
    agent: str,
    message: Annotated[str | None, typer.Argument(help="Send only this, and leave.")] = None,
    session: Annotated[str | None, typer.Option(help="Go on with this conversation.")] = None,
    file: Annotated[
        list[Path] | None,
        typer.Option(help="Attach a file to the first message. May be repeated."),
    ] = None,
    project: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="Let the agent work on this folder. Run it in the workspace: no server is asked.",
        ),
    ] = None,
    mode: Annotated[
        PermissionMode, typer.Option(help="With --project: what needs no approval.")
    ] = "default",
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Talk to an agent. Without MESSAGE, each line that you type is sent."""
    files = [File.read(path) for path in file or ()]
    if (user or tenant) if project else mode != "default":
        raise UsageError("--mode needs --project, which goes with neither --user nor --tenant.")
    if project:
        from outlast.cli.project_chat import ProjectChat

        asyncio.run(ProjectChat(agent, project, mode, session, as_json).run(message, files))
        return
    client, name = api_client(), checked_label("A session's name", session or new_id("chat"))
    person = client_on_behalf(user, tenant)
    at_keyboard = message is None and sys.stdin.isatty() and not as_json
    if at_keyboard:
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # It gives input() editing and history.
        say(f"Session {name}. Ctrl-D leaves, and --session {name} comes back.")
    for text in _lines(at_keyboard) if message is None else [message]:
        try:
            content, files = _content(text, files), []
            run_id, reply = _send(person, agent, name, content, show=not as_json)
            if as_json:
                pending = waits.pending(client, run_id)
                print_json({"run_id": run_id, "session": name, "text": reply, "waits": pending})
            elif at_keyboard:
                _decide_here(client, run_id)
            else:
                waits.describe(waits.pending(client, run_id))
        except OutlastError as error:
            if not at_keyboard or error.code in ("agent_not_found", "runtime_unreachable"):
                raise
            complain(error)


def _lines(at_keyboard: bool) -> Iterator[str]:
    while True:
        try:
            if line := input("> " if at_keyboard else "").strip():
                yield line
        except EOFError:
            return


def _content(text: str, files: list[File]) -> Json:
    parts = [
        {
            "type": "file",
            "file": {"filename": f.name, "file_data": base64.b64encode(f.data).decode()},
        }
        for f in files
    ]
    return [{"type": "text", "text": text}, *parts] if parts else text


def _send(client: Api, agent: str, session: str, content: Json, *, show: bool) -> tuple[str, str]:
    body = {"model": agent, "stream": True, "messages": [{"role": "user", "content": content}]}
    headers, reply = {"x-outlast-session": session}, ""
    with client.open("POST", "/openai/v1/chat/completions", body=body, headers=headers) as response:
        run_id = response.headers["x-outlast-run"]
        with contextlib.suppress(httpx2.HTTPError, KeyboardInterrupt):
            for data in (event.data for event in httpx2.EventSource(response, None)):
                if data == "[DONE]":
                    say(end="\n" if show else "")
                    return run_id, reply
                if "error" in (chunk := loads(data)):
                    raise error_in(chunk)
                reply += (piece := chunk["choices"][0]["delta"].get("content", ""))
                say(piece if show else "", end="")
                if chunk["choices"][0]["finish_reason"] in ("length", "content_filter"):
                    say(end="\n" if show else "")
                    problem = f"The model's reply was cut off. It was: {reply!r:.2000}"
                    raise OutlastError("model_reply_incomplete", problem)
    say(end="\n" if show else "")
    problem = (
        f"The reply broke off, but its run goes on, so do not resend: outlast runs show {run_id}"
    )
    raise OutlastError("runtime_unreachable", problem)


def _decide_here(client: Api, run_id: str) -> None:
    """Prompt for each pending approval or confirmation.

    A question stays open, because the user's next message answers it.
    """
    while pending := [w for w in waits.pending(client, run_id) if w["kind"] in _YES_OR_NO]:
        for wait in pending:
            say(f"{wait['title']} {compact(wait['payload'])}")
            for name, fact in (wait["preview"] or {}).get("facts", {}).items():
                say(f"  {name}: {fact}")
            choice = input("[y]es, [n]o or [l]ater? ")
            if choice.strip().lower() not in ("y", "yes", "n", "no"):
                waits.describe([wait])
                return
            yes = choice.strip().lower().startswith("y")
            waits.decide(client, wait["id"], yes, None if yes else input("Why? ") or None)
        run = runs.follow(client, run_id)
        if run["status"] != "waiting":
            say(run["error"]["message"] if run["error"] else compact(run["output"]))
        waits.describe([w for w in waits.pending(client, run_id) if w["kind"] == "question"])
