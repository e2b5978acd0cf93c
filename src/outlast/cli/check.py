"""`outlast check`: would deploying this code block any run?"""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from outlast.cli.output import AsJson, print_json, say
from outlast.cli.serving import Directory

if TYPE_CHECKING:
    from outlast.runtime.check import Report


def check(directory: Directory = Path(), as_json: AsJson = False) -> None:
    """Validate a workspace, and replay its unfinished runs against the code on disk.

    Nothing is executed or written. The exit status is 1 if a deploy would block a run.
    """
    report = asyncio.run(_report(directory.resolve()))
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


async def _report(root: Path) -> "Report":
    from outlast.runtime.check import Rehearsal

    rehearsal = Rehearsal(root)
    try:
        return await rehearsal.check()
    finally:
        await rehearsal.close()
