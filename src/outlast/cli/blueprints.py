"""`outlast build` and `outlast blueprints`."""

from pathlib import Path
from typing import Annotated

import typer

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, headed, listing, report
from outlast.client.api import path_segment
from outlast.core.errors import OutlastError

app = typer.Typer(no_args_is_help=True, help="Read what blueprints have stored.")


def build(
    name: str,
    version: str = "0.1.0",
    requires: Annotated[list[str] | None, typer.Option(help="A package that it needs.")] = None,
    include: Annotated[list[Path] | None, typer.Option(help="A file that it reads.")] = None,
    workspace: Path = Path(),
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("dist"),
    as_json: AsJson = False,
) -> None:
    """Check a blueprint, and make a wheel of it."""
    from outlast.blueprints import packaging
    from outlast.runtime import loading

    sources = loading.load(workspace.resolve()).sources
    if (blueprint := next((each for each in sources if each.name == name), None)) is None:
        raise OutlastError(
            "workflow_not_found", f"No file in workflows/ exports a blueprint {name!r}."
        )
    wheel = packaging.build(
        blueprint, sources[blueprint], version, requires or (), include or (), output
    )
    advice = f"Install it, and add to outlast.toml:\n\n[blueprints.{name}]\ninstalled = true"
    report({"wheel": str(wheel)}, as_json, f"Built {wheel}. {advice}")


@app.command()
def artifacts(name: str, stage: str | None = None, as_json: AsJson = False) -> None:
    """List each stage's current artifact."""
    page = api_client().get(
        f"/api/blueprints/{path_segment(name)}/artifacts", stage=stage, limit=200
    )
    listing(page, as_json, headed("stage", "revision", "at", "value"), "No artifacts.")


@app.command()
def records(
    name: str,
    stage: str | None = None,
    kind: str | None = None,
    cursor: str | None = None,
    as_json: AsJson = False,
) -> None:
    """List a blueprint's records, the newest first."""
    page = api_client().get(
        f"/api/blueprints/{path_segment(name)}/records", stage=stage, kind=kind, cursor=cursor
    )
    listing(page, as_json, headed("id", "stage", "kind", "at", "value"), "No records.")
