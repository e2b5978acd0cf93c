"""`outlast schedules`."""

from typing import Annotated

import typer

from outlast.cli.client import Client, segment
from outlast.cli.output import AsJson, local_time, parse_json, print_json, report, table

app = typer.Typer(no_args_is_help=True, help="Start workflows by the clock.")


@app.command("list")
def list_schedules(as_json: AsJson = False) -> None:
    """List the declared and the dynamic schedules."""
    page = Client().get("/api/schedules")
    rows = [
        (
            *(schedule[name] for name in ("name", "workflow", "cron", "timezone")),
            local_time(schedule["next_at"]),
            schedule["last_error"] or schedule["last_run_id"] or "",
        )
        for schedule in page["data"]
    ]
    headers = ("NAME", "WORKFLOW", "CRON", "ZONE", "NEXT", "LAST")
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
    schedule = Client().call(
        "PUT", _path(name), body=body | {"input": parse_json(input, "--input")}
    )
    report(schedule, as_json, f"Next tick: {local_time(schedule['next_at'])}")


@app.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a dynamic schedule."""
    schedule = Client().call("DELETE", _path(name))
    report(schedule, as_json, f"Removed {name}.")


def _path(name: str) -> str:
    return f"/api/schedules/{segment(name)}"
