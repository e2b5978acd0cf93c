"""`outlast check`: would each run move to this code, stay on its own, or be blocked?"""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from outlast.cli.output import AsJson, print_json, say
from outlast.cli.serving import Directory
from outlast.core.codec import Json


def check(directory: Directory = Path(), as_json: AsJson = False) -> None:
    """Validate a workspace, and replay its unfinished runs against the code on disk.

    Nothing is executed or written. The exit status is 1 if a deploy would block a run.
    """
    from outlast.checks.deploy import report_on

    show_report(asyncio.run(report_on(directory.resolve())).model_dump(), as_json)


def show_report(report: Json, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        say_what_happens(report, "would", "The workspace loads. ")
    if report["blocked"]:
        raise typer.Exit(1)


def say_what_happens(report: Json, will: str, opening: str = "") -> None:
    for warning in report["warnings"]:
        say(f"Warning: {warning}")
    for run in (*report["staying"], *report["blocked"]):
        fate = f"stay on the release {run['release']}" if run["release"] else "be blocked"
        why = (
            run["message"].partition(" The run is intact")[0] if run["release"] else run["message"]
        )
        say(f"{run['run_id']} ({run['kind']} {run['name']}) {will} {fate}.\n  {why}")
    if not report["has_database"]:
        advice = "To ask a server, run `outlast deploy --dry-run`."
        say(f"{opening}No run was checked, because there is no database here yet. {advice}")
        return
    blocked, moving, staying = (
        len(report[key]) or "none" for key in ("blocked", "moving", "staying")
    )
    say(f"{opening}Unfinished runs: {report['replayed']}, of which {blocked} {will} be blocked.")
    if report["moving"] or report["staying"]:
        say(f"Of the others, {moving} {will} move to this code, and {staying} {will} stay.")


def doctor(
    directory: Directory = Path(),
    call: Annotated[
        bool,
        typer.Option(
            "--call", help="Also make one real exchange with each model, which costs a little."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Say what is configured, what is missing and how to fix it.

    The exit status is 1 if there is a problem.
    """
    from outlast.checks.doctor import examine

    findings = asyncio.run(examine(directory.resolve(), call=call))
    if as_json:
        print_json({"data": [finding.model_dump() for finding in findings], "next_cursor": None})
    else:
        for finding in findings:
            say(f"{finding.status:9} {finding.topic:18} {finding.detail}")
    if any(finding.status == "problem" for finding in findings):
        raise typer.Exit(1)
