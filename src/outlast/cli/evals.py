"""`outlast evals`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from outlast.cli import runs
from outlast.cli.client import api_client
from outlast.cli.database import Workspace
from outlast.cli.output import AsJson, headed, listing, print_json, report, say
from outlast.client.api import Api, path_segment
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.feedback import Rating

if TYPE_CHECKING:
    from outlast.evals.cases import Case

app = typer.Typer(no_args_is_help=True, help="Try a prompt or a model, with no side effect.")

Name = Annotated[str, typer.Argument(help="The dataset evals/NAME.yaml.")]
Prompts = Annotated[
    list[int] | None, typer.Option("--prompt", help="A version, or a draft. Twice to compare.")
]
Models = Annotated[list[str] | None, typer.Option("--model", help="A binding. Twice to compare.")]
Repeat = Annotated[int, typer.Option(help="How often each case is tried.")]
MaxCost = Annotated[float | None, typer.Option(help="Stop at this many dollars.")]
MinPass = Annotated[float, typer.Option(min=0, max=1, help="The share of trials that must pass.")]
Junit = Annotated[Path | None, typer.Option(help="Also write JUnit XML to this file.")]
Since = Annotated[str, typer.Option(help="Runs of the last 2h, 7d, ...")]
Feedback = Annotated[Rating | None, typer.Option(help="Only runs that people have rated so.")]


@app.command()
def run(
    name: Name,
    prompts: Prompts = None,
    models: Models = None,
    repeat: Repeat = 1,
    max_cost: MaxCost = None,
    min_pass: MinPass = 1,
    junit: Junit = None,
    workspace: Workspace = Path(),
    as_json: AsJson = False,
) -> None:
    """Run a dataset on the server's agent and model. Exits with 1 if too few trials pass."""
    from outlast.evals import dataset_files

    dataset = dataset_files.read(dataset_files.path_of(workspace, name))
    body = {"dataset": dataset.model_dump(exclude_defaults=True), "repeat": repeat}
    body |= {"prompts": prompts or [], "models": models or [], "max_cost": max_cost}
    client = api_client()
    _show(
        client,
        [each["id"] for each in client.post("/api/evals", body)["data"]],
        min_pass,
        junit,
        as_json,
    )


@app.command()
def backtest(
    agent: str,
    since: Since = "7d",
    sample: Annotated[int, typer.Option(help="How many of them, at random.")] = 100,
    feedback: Feedback = None,
    prompts: Prompts = None,
    models: Models = None,
    repeat: Repeat = 1,
    max_cost: MaxCost = None,
    min_pass: MinPass = 1,
    junit: Junit = None,
    as_json: AsJson = False,
) -> None:
    """Try real conversations again, and report what would have gone differently."""
    body = {"agent": agent, "since": since, "sample": sample, "feedback": feedback}
    body |= {
        "prompts": prompts or [],
        "models": models or [],
        "repeat": repeat,
        "max_cost": max_cost,
    }
    client = api_client()
    started = client.post("/api/evals/backtest", body)["data"]
    _show(client, [each["id"] for each in started], min_pass, junit, as_json)


@app.command()
def add(
    name: Name,
    run_ids: Annotated[list[str] | None, typer.Option("--run", help="May be repeated.")] = None,
    feedback: Annotated[Rating | None, typer.Option(help="Or the latest runs rated so.")] = None,
    agent: Annotated[str | None, typer.Option(help="With --feedback. By default, NAME.")] = None,
    since: Since = "7d",
    redact: Annotated[bool, typer.Option(help="Replace personal data with stand-ins.")] = True,
    workspace: Workspace = Path(),
    as_json: AsJson = False,
) -> None:
    """Make cases of real runs. Read them before you commit them: names are not recognised."""
    from outlast.evals import dataset_files

    if bool(run_ids) == bool(feedback):
        raise OutlastError("request_invalid", "Give either --run or --feedback.")
    client, path = api_client(), dataset_files.path_of(workspace, name)
    if not run_ids:
        asked = {"name": agent or name, "kind": "agent", "status": "completed", "children": False}
        rated = client.get(
            "/api/runs", **asked, feedback=feedback, since=runs.ago(since), limit=100
        )
        if not (run_ids := [each["id"] for each in rated["data"]]):
            raise OutlastError("run_not_found", f"No run of '{agent or name}' has such feedback.")
    found = []
    for id in run_ids:
        with client.open(
            "GET", f"/api/runs/{path_segment(id)}/case", params={"redact": redact}
        ) as reply:
            found.append(dataset_files.parse(reply.read().decode(), path))
    if len({each.agent for each in found}) > 1:
        raise OutlastError("request_invalid", "Those runs are of several agents.")
    _add(path, found[0].agent, [each.cases[0] for each in found], as_json)


@app.command("import")
def import_cases(
    name: Name,
    file: Annotated[Path, typer.Argument(help="CSV or JSON Lines.")],
    agent: Annotated[str | None, typer.Option(help="By default, the dataset's, or NAME.")] = None,
    workspace: Workspace = Path(),
    as_json: AsJson = False,
) -> None:
    """Add the cases of a file to a dataset."""
    from outlast.evals import dataset_files, importing

    path = dataset_files.path_of(workspace, name)
    agent = agent or (dataset_files.read(path).agent if path.exists() else name)
    _add(path, agent, importing.cases_in(file, agent), as_json)


@app.command("list")
def list_evals(
    name: str | None = None, limit: int = 20, cursor: str | None = None, as_json: AsJson = False
) -> None:
    """List the evals and backtests, the newest first."""
    page = api_client().get("/api/evals", name=name, limit=limit, cursor=cursor)
    columns = headed("id", "name", "agent", "variant", "passed", "trials") | {"BEGAN": "created_at"}
    listing(page, as_json, columns, "No evals yet.")


@app.command()
def show(
    id: str,
    other: Annotated[str | None, typer.Argument(help="A second one, to compare.")] = None,
    min_pass: MinPass = 0,
    junit: Junit = None,
    as_json: AsJson = False,
) -> None:
    """Wait for an eval, and show its results."""
    _show(api_client(), [id, other] if other else [id], min_pass, junit, as_json)


def _add(path: Path, agent: str, cases: list["Case"], as_json: bool) -> None:
    from outlast.evals import dataset_files

    names = dataset_files.add(path, agent, cases)
    known = f" It already had {len(cases) - len(names):,}." if len(names) < len(cases) else ""
    report({"added": names}, as_json, f"Cases added to {path}: {len(names):,}.{known}")


def _show(client: Api, ids: list[str], min_pass: float, junit: Path | None, as_json: bool) -> None:
    from outlast.evals import reports
    from outlast.evals.comparing import compare
    from outlast.evals.results import Eval, Result

    done = []
    for path, id in ((f"/api/evals/{path_segment(id)}", id) for id in ids):
        client.get(path)
        if error := runs.follow(client, id, through_pauses=True)["error"]:
            typer.echo(f"The eval {id} has stopped: {error['message']}", err=True)
        results = [Result(**each) for each in client.get(f"{path}/results")["data"]]
        done.append((Eval(**client.get(path)), results))
    comparison = compare(*done[0], *done[1]) if done[1:] else None
    if as_json:
        evals: Json = [
            {**e.model_dump(mode="json"), "results": [r.model_dump(mode="json") for r in rs]}
            for e, rs in done
        ]
        print_json(
            {"evals": evals, "comparison": comparison and comparison.model_dump(mode="json")}
        )
    else:
        lines = [line for each in done for line in (*reports.lines_of(*each), "")]
        say("\n".join([*lines, *(reports.changes_in(comparison) if comparison else ())]).rstrip())
    try:
        if junit:
            junit.write_bytes(reports.junit(done))
    except OSError as failure:
        raise OutlastError(
            "usage_error", f"{junit} cannot be written: {failure.strerror}."
        ) from None
    if any(about.pass_rate < min_pass for about, _ in done):
        raise typer.Exit(1)
