"""`outlast waits`."""

import shlex
from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from outlast.cli.client import api_client, client_on_behalf
from outlast.cli.output import (
    AsJson,
    Tenant,
    compact,
    fields,
    headed,
    listing,
    local_time,
    parse_json,
    print_json,
    report,
    say,
)
from outlast.client.api import Api, path_segment
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.runs import WaitKind

app = typer.Typer(no_args_is_help=True, help="See what runs wait for, and answer them.")

Reason = Annotated[str | None, typer.Option(help="Why. It is kept, and an agent's model reads it.")]
As = Annotated[str | None, typer.Option("--user", help="Decide as this person.")]
Roles = Annotated[list[str] | None, typer.Option("--role", help="A role of that person.")]

_NEXT = {
    "approval": "outlast waits approve {id}    (or reject)",
    "confirmation": "outlast waits approve {id}    (or reject)",
    "question": "outlast waits answer {id} QUESTION=ANSWER ...",
    "hook": "outlast waits answer {id} --value JSON",
    "timer": "outlast runs wake {run_id}",
}


@app.command("list")
def list_waits(
    status: Literal["pending", "answered", "expired", "cancelled", "closed", "all"] = "pending",
    kind: WaitKind | None = None,
    run: Annotated[str | None, typer.Option(help="Of this run and its children.")] = None,
    topic: str | None = None,
    tenant: Tenant = None,
    limit: int = 50,
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    as_json: AsJson = False,
) -> None:
    """List waits, the newest first."""
    filters = {"status": None if status == "all" else status, "kind": kind, "topic": topic}
    page = api_client(tenant).get("/api/waits", **filters, run_id=run, limit=limit, cursor=cursor)
    whose = ["tenant"] if any(wait["tenant"] for wait in page["data"]) else []
    columns = headed("id", "kind", *whose, "outcome", "title", "payload")
    listing(page, as_json, columns, "Nothing waits.")


@app.command()
def show(wait_id: str, as_json: AsJson = False) -> None:
    """Show a wait in full, and who answered it."""
    wait = api_client().get(_path(wait_id))
    if as_json:
        return print_json(wait)
    return fields(
        wait=wait["id"],
        run=wait["run_id"],
        **{
            name: compact(wait[name])
            for name in ("kind", "outcome", "title", "payload", "editable", "schema", "policy")
        },
        about="; ".join(f"{k}: {v}" for k, v in (wait["preview"] or {}).get("facts", {}).items()),
        opened=local_time(wait["created_at"]),
        expires=local_time(wait["expires_at"]),
        fallback=wait["fallback"],
        closed=local_time(wait["closed_at"]),
        **{
            name: compact(wait[name]) for name in ("approved_by", "answer", "answered_by", "reason")
        },
    )


@app.command()
def approve(
    wait_id: str,
    payload: Annotated[
        str | None, typer.Option(help="The edited payload as JSON, if the approval allows one.")
    ] = None,
    reason: Reason = None,
    user: As = None,
    tenant: Tenant = None,
    roles: Roles = None,
    as_json: AsJson = False,
) -> None:
    """Say yes to an approval or a confirmation."""
    edited = None if payload is None else parse_json(payload, "--payload")
    _done(
        decide(client_on_behalf(user, tenant, roles or ()), wait_id, True, reason, edited),
        "Approved",
        as_json,
    )


@app.command()
def reject(
    wait_id: str,
    reason: Reason = None,
    user: As = None,
    tenant: Tenant = None,
    roles: Roles = None,
    as_json: AsJson = False,
) -> None:
    """Say no to an approval or a confirmation."""
    _done(
        decide(client_on_behalf(user, tenant, roles or ()), wait_id, False, reason),
        "Rejected",
        as_json,
    )


@app.command()
def answer(
    wait_id: str,
    answers: Annotated[list[str] | None, typer.Argument(help="QUESTION=ANSWER for each.")] = None,
    value: Annotated[
        str | None, typer.Option(help="The whole answer as JSON, as for a hook.")
    ] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Answer questions, or give a hook its value."""
    pairs = [pair.split("=", 1) for pair in answers or []]
    if any(len(pair) != 2 for pair in pairs) or (pairs and value is not None):
        raise OutlastError("request_invalid", "Give either QUESTION=ANSWER pairs or --value JSON.")
    body = (
        {"answers": dict(pairs), "reason": reason}
        if value is None
        else parse_json(value, "--value")
    )
    client = api_client()
    if value is None and (kind := client.get(_path(wait_id))["kind"]) != "question":
        raise _wrong_verb(wait_id, kind)
    _done(client.post(f"{_path(wait_id)}/answer", body), "Answered", as_json)


def decide(client: Api, wait_id: str, yes: bool, reason: str | None, edited: Json = None) -> Json:
    kind = client.get(_path(wait_id))["kind"]
    if kind == "approval":
        body = {"approved": yes, "payload": edited, "reason": reason}
    elif kind == "confirmation" and edited is None:
        body = {"confirmed": yes, "feedback": reason}
    else:
        raise _wrong_verb(wait_id, kind)
    return client.post(f"{_path(wait_id)}/answer", body)


def pending(client: Api, run_id: str) -> list[Json]:
    return client.get_all("/api/waits", status="pending", run_id=run_id)[::-1]


def describe(waits: Sequence[Json]) -> None:
    """Print each wait, with the command that resolves it."""
    for wait in waits:
        if wait["kind"] == "question":
            for question in wait["payload"]["questions"]:
                say(_asked(question))
        elif wait["kind"] in _NEXT:
            say(f"{wait['title']} {compact(wait['payload'], 2_000)}".rstrip())
        for name, fact in (wait["preview"] or {}).get("facts", {}).items():
            say(f"  {name}: {fact}")
        if role := (wait["policy"] or {}).get("role"):
            options = f"--user NAME --role {shlex.quote(role)}"
            options += f" --tenant {shlex.quote(wait['tenant'])}" if wait["tenant"] else ""
            say(f"  It needs somebody with the role {role}. To act as one, add {options}")
        if wait["fallback"]:
            silence = "approves" if wait["fallback"] == "approve" else "rejects"
            say(f"  Silence {silence} it at {local_time(wait['expires_at'])}.")
        if command := _NEXT.get(wait["kind"]):
            say(f"  {command.format(**wait)}")


def _asked(question: Json) -> str:
    notes = [" or ".join(question["options"]), "optional" if question["skippable"] else ""]
    return f"{question['id']}: {question['question']}" + "".join(f" ({n})" for n in notes if n)


def _wrong_verb(wait_id: str, kind: str) -> OutlastError:
    command = _NEXT.get(kind, "outlast runs cancel {run_id}").format(id=wait_id, run_id="RUN")
    return OutlastError("answer_invalid", f"That wait is of the kind '{kind}'. Use: {command}")


def _done(wait: Json, verb: str, as_json: bool) -> None:
    verb += ", and somebody else must too" if wait["status"] == "pending" else ""
    report(wait, as_json, f"{verb}. Follow it with: outlast runs show {wait['run_id']}")


def _path(wait_id: str) -> str:
    return f"/api/waits/{path_segment(wait_id)}"
