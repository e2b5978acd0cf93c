"""The commands for many runs at once: `outlast queues`, and `outlast runs pin`."""

from typing import Annotated, Literal

import typer

from outlast.cli import runs
from outlast.cli.client import api_client
from outlast.cli.output import AsJson, Tenant, User, headed, listing, report
from outlast.client.api import path_segment
from outlast.core.codec import Json
from outlast.core.errors import OutlastError

app = typer.Typer(no_args_is_help=True, help="Pause a workflow, and cancel or retry many runs.")

Name = Annotated[str | None, typer.Argument(help="A workflow or an agent.")]
Since = Annotated[str | None, typer.Option(help="Started in the last 2h, 7d, ...")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count them.")]


@app.command("list")
def list_queues(as_json: AsJson = False) -> None:
    """Count each workflow's unfinished runs."""
    counts = headed("name", "queued", "held_back", "running", "waiting", "blocked")
    listing(api_client().get("/api/queues"), as_json, counts | {"PAUSED": "is_paused"}, "None.")


@app.command()
def pause(workflow: str, as_json: AsJson = False) -> None:
    """Let no more runs of a workflow begin. Those that have begun go on."""
    done = api_client().post(f"/api/workflows/{path_segment(workflow)}/pause")
    report(done, as_json, f"Paused {workflow}.")


@app.command()
def resume(workflow: str, as_json: AsJson = False) -> None:
    """End a pause."""
    done = api_client().post(f"/api/workflows/{path_segment(workflow)}/resume")
    report(done, as_json, f"Resumed {workflow}.")


@app.command()
def cancel(
    name: Name = None,
    status: Literal["queued", "running", "waiting", "blocked"] | None = None,
    since: Since = None,
    tenant: Tenant = None,
    user: User = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Cancel the unfinished runs that match, with their children."""
    asked = {"name": name, "status": status, "tenant": tenant, "user": user}
    _apply("cancel", "Cancelling", asked | {"since": runs.ago(since)}, dry_run, as_json)


@app.command()
def retry(
    name: Name = None,
    status: Literal["failed", "blocked"] | None = None,
    since: Since = None,
    tenant: Tenant = None,
    user: User = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Retry the failed and blocked runs that match. Exits with 1 if any was left."""
    asked = {"name": name, "status": status, "tenant": tenant, "user": user}
    _apply("retry", "Retrying", asked | {"since": runs.ago(since)}, dry_run, as_json)


@runs.app.command()
def pin(
    run_id: Annotated[str | None, typer.Argument(help="Or else give a filter.")] = None,
    name: Annotated[str | None, typer.Option(help="Of this workflow or agent.")] = None,
    release: Annotated[str | None, typer.Option(help="Of this release.")] = None,
    status: Literal["blocked", "waiting", "queued", "running", "failed"] | None = None,
    since: Since = None,
    tenant: Tenant = None,
    user: User = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Let a run that the deployed code does not fit finish on its own release.

    A filter takes the runs that are blocked, unless it names another status.
    """
    asked = {"name": name, "release": release, "status": status, "tenant": tenant, "user": user}
    asked["since"] = runs.ago(since)
    if bool(run_id) == any(asked.values()) or (run_id and dry_run):
        raise OutlastError("request_invalid", "Give either a run, or a filter such as --name.")
    if run_id is None:
        return _apply("pin", "Pinned", asked, dry_run, as_json)
    done = api_client().post(f"/api/runs/{path_segment(run_id)}/pin")
    return report(done, as_json, f"{run_id} may finish on the release {done['release']}.")


def _apply(verb: str, doing: str, asked: dict[str, Json], dry_run: bool, as_json: bool) -> None:
    body = asked | {"dry_run": dry_run}
    done = api_client().call("POST", f"/api/runs/{verb}", body=body, timeout=3_600)
    summary = (
        f"{f'Would {verb}' if dry_run else doing} {done['runs']:,} run{'s' * (done['runs'] != 1)}."
    )
    summary += " Any that could repeat an effect would be left." * (dry_run and verb == "retry")
    left = [f"Left as they are: {done['refused']:,}.", *done["reasons"].values()]
    report(done, as_json, "\n".join([summary, *(left if done["refused"] else [])]))
    if done["refused"]:
        raise typer.Exit(1)
