"""`outlast schedules`."""

from typing import Annotated

import typer

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, local_time, parse_json, print_json, report, table
from outlast.client.api import path_segment
from outlast.core.codec import Json
from outlast.core.schedules import Schedule

app = typer.Typer(no_args_is_help=True, help="Start workflows by the clock.")


@app.command("list")
def list_schedules(as_json: AsJson = False) -> None:
    """List the declared and the dynamic schedules."""
    page = api_client().get("/api/schedules")
    rows = [
        (
            schedule["name"],
            Schedule(**schedule).target[1],
            schedule["cron"] or Schedule(**schedule).in_words,
            schedule["timezone"],
            "paused" if schedule["paused"] else local_time(schedule["next_at"]),
            schedule["last_error"] or schedule["last_run_id"] or "",
            _missed(schedule["missed"]),
        )
        for schedule in page["data"]
    ]
    headers = ("NAME", "STARTS", "WHEN", "ZONE", "NEXT", "LAST", "MISSED")
    print_json(page) if as_json else table(headers, rows, empty="No schedules.")


@app.command("set")
def set_schedule(
    name: str,
    workflow: Annotated[str, typer.Option(help="What to start.")],
    cron: Annotated[str, typer.Option(help="When, such as '30 9 * * MON-FRI'.")],
    timezone: str = "UTC",
    input: Annotated[str, typer.Option(help="The arguments by name, as JSON.")] = "{}",
    as_json: AsJson = False,
) -> None:
    """Add a schedule that no deploy removes, or replace the one of that name."""
    body = {"workflow": workflow, "cron": cron, "timezone": timezone}
    schedule = api_client().call(
        "PUT", _path(name), body=body | {"input": parse_json(input, "--input")}
    )
    report(schedule, as_json, f"Next tick: {local_time(schedule['next_at'])}")


@app.command()
def pause(name: str, as_json: AsJson = False) -> None:
    """Skip a schedule's ticks until it is resumed."""
    report(api_client().post(f"{_path(name)}/pause"), as_json, f"Paused {name}.")


@app.command()
def resume(name: str, as_json: AsJson = False) -> None:
    """Let a paused schedule tick again."""
    schedule = api_client().post(f"{_path(name)}/resume")
    report(schedule, as_json, f"Next tick: {local_time(schedule['next_at'])}")


@app.command()
def run(name: str, as_json: AsJson = False) -> None:
    """Start a schedule's workflow now."""
    started = api_client().post(f"{_path(name)}/run")
    report(started, as_json, f"Started {started['run_id']}.")


@app.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a dynamic schedule."""
    schedule = api_client().call("DELETE", _path(name))
    report(schedule, as_json, f"Removed {name}.")


def _path(name: str) -> str:
    return f"/api/schedules/{path_segment(name)}"


def _missed(missed: Json) -> str:
    return f"{missed['count']:,}, the last at {local_time(missed['last_at'])}" if missed else ""
