"""`outlast check`: would deploying this code block any run?"""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from outlast.cli.output import AsJson, print_json, say
from outlast.cli.serving import Directory


def check(directory: Directory = Path(), as_json: AsJson = False) -> None:
    """Validate a workspace, and replay its unfinished runs against the code on disk.

    Nothing is executed or written. The exit status is 1 if a deploy would block a run.
    """
    from outlast.checks.deploy import report_on

    report = asyncio.run(report_on(directory.resolve()))
    if as_json:
        print_json(report.model_dump())
    else:
        for warning in report.warnings:
            say(f"Warning: {warning}")
        for run in report.blocked:
            say(f"{run.run_id} ({run.kind} {run.name}) would be blocked.\n  {run.message}")
        verdict = f"{len(report.blocked) or 'none'} would be blocked"
        say(f"The workspace loads. Unfinished runs: {report.replayed}, of which {verdict}.")
    if report.blocked:
        raise typer.Exit(1)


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
