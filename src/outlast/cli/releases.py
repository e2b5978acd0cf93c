"""`outlast deploy` and `outlast releases`."""

from pathlib import Path
from typing import Annotated

import typer

from outlast.cli.check import say_what_happens, show_report
from outlast.cli.client import api_client
from outlast.cli.output import AsJson, fields, headed, listing, local_time, print_json, report, say
from outlast.cli.serving import Directory
from outlast.client.api import Api, path_segment
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.services.environment import Environment

MAX_CHECK = 3_600

app = typer.Typer(no_args_is_help=True, help="The stored versions of the workspace's code.")

Id = Annotated[str, typer.Argument(help="A release's id, or its beginning.")]


def deploy(
    directory: Directory = Path(),
    rollback: Annotated[bool, typer.Option("--rollback", help="Go back one deploy.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Even if it blocks runs.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only check. Exit with 1 if it would block a run.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check a workspace against the live runs, upload it and make it current.

    It needs a key with the scope `deploy`. Processes with --follow-releases change to it.
    """
    client, query = api_client(), {"force": force}
    if dry_run and rollback:
        raise OutlastError("request_invalid", "--dry-run checks a folder, and not a rollback.")
    if dry_run:
        return show_report(_upload(client, "/api/deploys/check", directory, {}), as_json)
    if rollback:
        done = client.call("POST", "/api/deploys/rollback", params=query, timeout=MAX_CHECK)
    else:
        done = _upload(client, "/api/deploys", directory, query)
    if as_json:
        return print_json(done)
    say_what_happens(done["report"], "will")
    return say(f"The release {done['release']['id']} is current.")


def _upload(client: Api, path: str, directory: Path, query: Json) -> Json:
    from outlast.runtime import loading, packing

    root, kind = directory.resolve(), {"content-type": "application/zip"}
    zipped = packing.pack(loading.load(root), Environment.of(root).data_dir).zipped()
    return client.call(
        "POST", path, content=[zipped], headers=kind, params=query, timeout=MAX_CHECK
    )


@app.command("list")
def list_releases(as_json: AsJson = False) -> None:
    """List the releases, the newest first."""
    page = api_client().get("/api/releases")
    for each in () if as_json else page["data"]:
        each |= {"state": _state(each), "changes": ", ".join(_changes(each))}
    columns = headed("id", "state") | {"MADE": "created_at", "BY": "created_by"}
    columns |= {"UNFINISHED": "unfinished_runs", **headed("workers", "changes")}
    listing(page, as_json, columns, "No release is stored. `outlast serve` stores one.")


@app.command()
def show(id: Id, as_json: AsJson = False) -> None:
    """Show a release, and what differs from the one before."""
    client, path = api_client(), f"/api/releases/{path_segment(id)}"
    found, diff = client.get(path), client.get(f"{path}/diff")
    if as_json:
        return print_json({**found, "diff": diff})
    fields(
        release=f"{found['id']} {_state(found)}",
        made=f"{local_time(found['created_at'])}, by {found['created_by']}",
        unfinished_runs=str(found["unfinished_runs"]),
        packages=", ".join(f"{name} {version}" for name, version in found["packages"].items()),
        previous=found["previous"],
    )
    return say(
        "".join(f"\n{name}, {found['changed_files'][name]}\n{diff[name]}\n" for name in diff)
    )


@app.command()
def retire(
    id: Id,
    undo: Annotated[bool, typer.Option("--undo", help="Let it run again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Stop a release from running at all. Its runs that do not fit the new code are blocked."""
    done = api_client().post(f"/api/releases/{path_segment(id)}/retire", {"undo": undo})
    said = "may run again" if undo else f"is retired. Unfinished runs: {done['unfinished_runs']:,}"
    report(done, as_json, f"The release {done['id']} {said}.")


def _state(release: Json) -> str:
    return "retired" if release["retired_at"] else "current" if release["is_current"] else ""


def _changes(release: Json) -> list[str]:
    return [*release["changed_files"], *release["changed_packages"]] if release["previous"] else []
