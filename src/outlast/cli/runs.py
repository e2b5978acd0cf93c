"""`outlast run` and `outlast runs`."""

import json
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal

import typer

from outlast.cli import waits
from outlast.cli.client import api_client
from outlast.cli.output import (
    AsJson,
    Tenant,
    User,
    compact,
    fields,
    listing,
    local_time,
    parse_json,
    print_json,
    report,
    say,
    table,
)
from outlast.cli.progress import progress_bar
from outlast.client.api import Api, path_segment
from outlast.core.codec import Json, dumps_strict
from outlast.core.durations import seconds
from outlast.core.errors import OutlastError
from outlast.core.feedback import Rating
from outlast.core.reasons import Reason
from outlast.core.runs import Priority, Progress, RunError, RunKind, RunOrder, RunStatus

app = typer.Typer(no_args_is_help=True, help="Look at runs, and operate them.")

_VERBS = {
    **dict.fromkeys(("completed", "failed"), "has"),
    **dict.fromkeys(("cancelled", "refused", "cut off"), "was"),
    "outcome unknown": "has failed, with a step's",
}


def run(
    workflow: str,
    input: Annotated[str, typer.Option(help="The arguments by name, as JSON.")] = "{}",
    wait: Annotated[bool, typer.Option("--wait", help="Stay through every pause.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Only start it.")] = False,
    idempotency_key: Annotated[
        str | None, typer.Option(help="Use it again to get the same run.")
    ] = None,
    priority: Priority | None = None,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Start a workflow, and follow it until it ends or has to wait."""
    client = api_client(tenant, user)
    headers = {"idempotency-key": idempotency_key} if idempotency_key else {}
    path = f"/api/workflows/{path_segment(workflow)}/start"
    body, query = parse_json(input, "--input"), {"priority": priority}
    run_id = client.call("POST", path, body=body, headers=headers, params=query)["run_id"]
    show_outcome(
        client, client.get(_path(run_id)) if detach else follow(client, run_id, wait), as_json
    )


def follow(client: Api, run_id: str, through_pauses: bool = False) -> Json:
    """Poll the run and return it when it has ended, is blocked, or may wait for a long time."""
    delay, has_warned = 0.02, False
    with progress_bar() as show:
        while True:
            found = client.get(_path(run_id))
            show(found["progress"])
            reason = Reason(**found["reason"])
            if reason.kind == "no_worker" and not has_warned:
                has_warned = True
                typer.echo(_no_worker(found["reason"]), err=True)
            if reason.kind in ("ended", "held", "code_changed"):
                return found
            is_held_back = reason.kind == "held_back" and found["started_at"] is None
            if not through_pauses and (
                reason.is_resting or reason.kind == "behind" or is_held_back
            ):
                return found
            time.sleep(delay := min(delay * 1.5, 1))


def _held_back(reason: Json) -> str:
    return (
        f"Held back by {reason['limit']}, with {reason['ahead']:,} ahead."
        if reason["limit"]
        else ""
    )


def _no_worker(reason: Json) -> str:
    if queue := reason["queue"]:
        return f"No worker serves its queue. Start one with: outlast worker --queue {queue}"
    return "No worker is running." if reason["kind"] == "no_worker" else ""


def show_outcome(client: Api, found: Json, as_json: bool) -> None:
    if as_json:
        print_json(found)
    else:
        outcome = found["outcome"]
        say(f"Run {found['id']} {_VERBS.get(outcome, 'is')} {outcome}.")
        if outcome == "retrying":
            say(f"A step failed, and is tried again at {local_time(found['retry_at'])}.")
        if found["reason"]["kind"] == "held_back":
            say(_held_back(found["reason"]))
        elif found["reason"]["kind"] == "no_worker":
            say(_no_worker(found["reason"]))
        elif found["status"] == "waiting":
            waits.describe(waits.pending(client, found["id"]))
        elif found["reason"]["kind"] == "behind":
            say("It starts when the runs ahead of it have ended.")
        elif found["error"]:
            say(f"{RunError(**found['error']).summary}\nMore: outlast runs show {found['id']}")
        elif found["output"] is not None:
            say(compact(found["output"]))
    if found["status"] in ("failed", "blocked", "cancelled"):
        raise typer.Exit(1)


@app.command("list")
def list_runs(
    status: Literal[RunStatus, "retrying"] | None = None,
    kind: RunKind | None = None,
    name: Annotated[str | None, typer.Option(help="Of this workflow or agent.")] = None,
    session: Annotated[str | None, typer.Option(help="Of this session.")] = None,
    parent: Annotated[str | None, typer.Option(help="Children of this run.")] = None,
    since: Annotated[str | None, typer.Option(help="Started in the last 2h, 7d, ...")] = None,
    search: Annotated[str | None, typer.Option(help="Words of its id, input or error.")] = None,
    feedback: Rating | None = None,
    order: RunOrder = "newest",
    limit: int = 20,
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first."""
    filters = {
        "status": status,
        "feedback": feedback,
        "kind": kind,
        "name": name,
        "session_id": session,
        "search": search,
        "order": order,
    }
    page = api_client(tenant, user).get(
        "/api/runs", **filters, parent_id=parent, since=ago(since), limit=limit, cursor=cursor
    )
    columns = {
        "ID": "id",
        "KIND": "kind",
        "NAME": "name",
        "STATUS": "outcome",
        "CREATED": "created_at",
    }
    listing(page, as_json, columns, "No runs.")


@app.command()
def show(run_id: str, as_json: AsJson = False) -> None:
    """Show a run with its steps, and what it waits for."""
    client = api_client()
    found, steps = client.get(_path(run_id)), client.get_all(_path(run_id, "steps"))
    pending = waits.pending(client, run_id)
    if as_json:
        return print_json({**found, "steps": steps, "waits": pending})
    error = found["error"] or {}
    fields(
        run=found["id"],
        **{found["kind"]: found["name"]},
        status=f"{found['outcome']}. {held}"
        if (held := _held_back(found["reason"]) or _no_worker(found["reason"]))
        else found["outcome"],
        progress=found["progress"] and Progress(**found["progress"]).text,
        tried_again=local_time(found["retry_at"]) if found["outcome"] == "retrying" else None,
        release=found["release"],
        feedback="\n".join(
            f"{f['rating']}, by {f['by']}. {f['comment'] or ''}" for f in found["feedback"]
        ),
        version=" ".join(filter(None, (found["version"], found["digest"]))),
        user=found["caller"] and found["caller"]["user"],
        tenant=found["tenant"],
        session=found["session_id"],
        parent=found["parent_id"],
        forked_from=found["forked_from"],
        created=local_time(found["created_at"]),
        ended=local_time(found["ended_at"]),
        input=compact(found["input"], 2_000),
        output=compact(found["output"], 2_000),
        cost=_cost(found["cost"]),
        error=error and RunError(**error).summary,
    )
    say()
    table(("STEP", "NAME", "STATUS", "TRIES", "RESULT"), map(_step_row, steps), empty="No steps.")
    for step in steps:
        for warning in dict.fromkeys(step["warnings"]):
            say(f"Step {step['position']}: {warning}")
    if pending:
        say()
        waits.describe(pending)
    culprits = [step["error"] for step in steps if step["id"] in error.get("step_ids", [])]
    trace = (culprits[0] if culprits and culprits[0] else error).get("traceback")
    return say(f"\n{trace.rstrip()}") if trace else None


def _cost(cost: Json) -> str | None:
    if cost is None:
        return None
    price = "price unknown" if cost["usd"] is None else f"${cost['usd']:.6f}"
    return f"{cost['tokens']['input']:,} tokens in, {cost['tokens']['output']:,} out, {price}"


def _step_row(step: Json) -> tuple[object, ...]:
    result = step["output"]
    if step["error"]:
        result = f"{step['error']['type']}: {step['error']['message']}"
    elif step["kind"] == "turn" and result:
        calls = [call["name"] for call in result["message"].get("tool_calls", [])]
        result = f"calls {', '.join(calls)}" if calls else result["message"].get("content")
    tries = len(step["attempts"]) or ""
    return (
        step["position"],
        step["name"],
        step["outcome"],
        tries,
        " ".join(compact(result, 70).split()),
    )


@app.command()
def logs(
    run_id: str,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the run ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what a run and its steps have logged."""
    for event in api_client().events(_path(run_id, "events"), follow=follow):
        if event["type"] == "notice":
            where = (event["step_id"] or "workflow::").rsplit(":", 2)[0]
            shown = f"{local_time(event['at'])} {event['level']} [{where}] {event['message']}"
            say(dumps_strict(event) if as_json else shown)


@app.command()
def cancel(run_id: str, as_json: AsJson = False) -> None:
    """Cancel a run and its children. Their workflow code may clean up first."""
    _acknowledge(api_client().post(_path(run_id, "cancel")), "Cancelling", as_json)


@app.command()
def retry(
    run_id: str,
    may_repeat: Annotated[
        bool, typer.Option("--may-repeat", help="Even a step whose outcome is unknown.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Continue a run that has failed, is blocked or is held.

    If this could repeat a `once` step, the command asks first. Without a terminal, it refuses.
    """
    client, path = api_client(), _path(run_id, "retry")
    try:
        client.post(path, {"may_repeat": may_repeat})
    except OutlastError as error:
        if error.code != "outcome_unknown" or not sys.stdin.isatty():
            raise
        say(error.message)
        typer.confirm("If it had its effect, that will happen twice. Retry?", abort=True)
        client.post(path, {"may_repeat": True})
    show_outcome(client, follow(client, run_id), as_json)


@app.command()
def unknown(
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the steps whose outcome is unknown."""
    page = api_client().get("/api/unknown-outcomes", cursor=cursor)
    if not as_json:
        page["data"] = [
            each | {"input": compact(each["call"]["input"], 70)} for each in page["data"]
        ]
    columns = {"RUN": "run_id", "STEP": "step_id", "INPUT": "input", "SINCE": "created_at"}
    listing(page, as_json, columns, "No outcome is unknown.")


@app.command()
def resolve(
    run_id: str,
    step: Annotated[str, typer.Option(help="Its position, as `show` counts them, or its id.")],
    result: Annotated[str | None, typer.Option(help="What it returned, as JSON.")] = None,
    not_happened: Annotated[bool, typer.Option("--not-happened", help="It had no effect.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say what became of a step whose outcome is unknown."""
    if (result is None) != not_happened:
        raise OutlastError("request_invalid", "Give either --result or --not-happened.")
    said = {"happened": False} if result is None else {"result": parse_json(result, "--result")}
    client, position = api_client(), int(step) if step.isdecimal() else step
    resolved = client.post(_path(run_id, "resolve"), {"step": position, **said})
    if resolved["status"] == "recorded":
        report(resolved, as_json, "Recorded. The run had gone on without it, and is not changed.")
    else:
        show_outcome(client, follow(client, run_id), as_json)


@app.command()
def fork(
    run_id: str,
    step: Annotated[int, typer.Option(help="The first step to do afresh, as `show` counts them.")],
    as_json: AsJson = False,
) -> None:
    """Start a new run that keeps the results before a step, and repeats the rest."""
    client = api_client()
    fork_id = client.post(_path(run_id, "fork"), {"step": step})["run_id"]
    show_outcome(client, follow(client, fork_id), as_json)


@app.command()
def wake(run_id: str, as_json: AsJson = False) -> None:
    """End a run's sleep now."""
    _acknowledge(api_client().post(_path(run_id, "wake")), "Woke", as_json)


@app.command()
def export(
    run_id: str,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Instead of stdout.")
    ] = None,
) -> None:
    """Write a run's history, which `outlast.testing.replay` can replay."""
    text = json.dumps(api_client().get(_path(run_id, "export")), indent=2)
    if output is None:
        return print(text)
    try:
        output.write_text(f"{text}\n")
    except OSError as error:
        raise OutlastError(
            "usage_error", f"{output} cannot be written: {error.strerror}."
        ) from None
    return say(f"Wrote {output}")


@app.command()
def prune(
    older_than: Annotated[str, typer.Option(help="How long ago they ended, such as 30d.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete finished runs. An unfinished run and its children are never touched."""
    pruned = api_client().post("/api/runs/prune", {"older_than": older_than, "dry_run": dry_run})
    verb = "would be" if dry_run else "were"
    report(pruned, as_json, f"Runs that {verb} deleted: {pruned['runs']}")


def _acknowledge(found: Json, verb: str, as_json: bool) -> None:
    report(found, as_json, f"{verb} {found['id']}.")


def ago(duration: str | None) -> str | None:
    try:
        return duration and (datetime.now(UTC) - timedelta(seconds=seconds(duration))).isoformat()
    except (ValueError, OverflowError) as error:
        raise OutlastError("request_invalid", f"--since cannot be used: {error}") from None


def _path(run_id: str, *rest: str) -> str:
    return "/".join(("/api/runs", path_segment(run_id), *rest))
