"""`outlast rag`."""

import functools
import os
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, headed, listing, parse_json, plain, print_json, report, say
from outlast.client import Client, path_segment
from outlast.core.codec import Json, dumps
from outlast.core.documents import (
    MAX_FILES,
    Hit,
    IngestReport,
    Skipped,
    checked_document_id,
)
from outlast.core.errors import OutlastError
from outlast.documents import formats

app = typer.Typer(no_args_is_help=True, help="Ingest documents, and search them.")

CollectionName = Annotated[str, typer.Option("--collection", "-c")]
Where = Annotated[str | None, typer.Option("--filter", help="On the metadata, as JSON.")]


@app.command()
def ingest(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...")],
    collection: CollectionName = "default",
    metadata: Annotated[str, typer.Option(help="For each document, as JSON.")] = "{}",
    encoding: Annotated[str | None, typer.Option(help="Of the text files.")] = None,
    size: Annotated[int | None, typer.Option(help="Characters in a chunk.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add files and folders. Each file's id is its path. Exits with 1 if any was skipped."""
    client, labels = api_client(), parse_json(metadata, "--metadata")
    found = {_id_of(file): file for path in paths for file in _files(path)}
    if not 0 < len(found) <= MAX_FILES:
        problem = f"Found {len(found):,} files. One ingest takes from 1 to {MAX_FILES:,}."
        raise OutlastError("request_invalid", problem)
    options = {"metadata": dumps(labels), "encoding": encoding, "size": size}
    skipped = [each for id, file in found.items() if (each := _refusal(id, file))]
    for each in skipped:
        del found[each.id]
    with _bars() as bars:
        sent = functools.partial(bars.advance, bars.add_task("Uploading", total=len(found)))
        form = [
            part
            for id, file in found.items()
            for part in (("id", (None, id)), ("file", ("file", _LazyFile(file, sent))))
        ]
        done = IngestReport(ingested=[], skipped=[])
        if form:
            started = client.call("POST", _path(collection, "files"), files=form, params=options)
            done = IngestReport(**_follow(client, started, bars))
    done.skipped[:0] = skipped
    report(done.model_dump(), as_json, "\n".join(_summary(done, collection)))
    if done.skipped:
        raise typer.Exit(1)


def _files(path: Path) -> Iterator[Path]:
    """Yield the file, or a folder's files except hidden files and Office's lock files."""
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (
            Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))
        )


def _id_of(file: Path) -> str:
    """Return a file's document id, which is the same however the path was written.

    The id is relative to the current folder if the file is inside that folder.
    """
    whole, here = file.parent.resolve() / file.name, Path.cwd()
    short = whole.relative_to(here) if whole.is_relative_to(here) else whole
    return plain(short.as_posix()).replace("\n", " ").replace("\t", " ")


def _refusal(id: str, file: Path) -> Skipped | None:
    """Return the reason to skip a file, or None if the file can be uploaded."""
    try:
        formats.admit(checked_document_id(id), file.stat().st_size)
        file.open("rb").close()
    except OSError as error:
        reason = f"{id} cannot be read: {error.strerror}."
        return Skipped(id=id, code="document_unreadable", reason=reason)
    except OutlastError as error:
        return Skipped(id=id, code=error.code, reason=error.message)
    return None


class _LazyFile:
    """A file that is opened only while it is sent. A process cannot keep thousands open."""

    def __init__(self, path: Path, on_sent: Callable[[], None]) -> None:
        self._path, self._on_sent, self._is_sent = path, on_sent, False

    def read(self, size: int) -> bytes:
        if self._is_sent:
            self._on_sent()
            return b""
        self._is_sent = True
        return self._path.read_bytes()


def _bars() -> Progress:
    return Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def _follow(client: Client, started: Json, bars: Progress) -> Json:
    """Show the run's progress and return its output. Ctrl-C cancels the run."""
    run_id, path = started["run_id"], f"/api/runs/{started['run_id']}"
    tasks = {key: bars.add_task(key.title(), visible=False) for key in ("documents", "chunks")}
    try:
        for event in client.events(f"{path}/events"):
            if event["type"] == "state_changed":
                done, of = event["value"]["done"], event["value"]["of"]
                bars.update(tasks[event["key"]], completed=done, total=of, visible=True)
    except KeyboardInterrupt:
        client.post(f"{path}/cancel", {})
        raise
    if (run := client.get(path))["status"] == "completed":
        return run["output"]
    if run["status"] == "failed":
        problem = f"{run['error']['message']}\nThen go on with: outlast runs retry {run_id}"
        raise OutlastError(run["error"]["code"], problem)
    raise OutlastError("run_state_conflict", f"The run {run_id} is {run['status']}.")


def _summary(done: IngestReport, collection: str) -> Iterator[str]:
    yield from (f"Note on {each.id}: {text}" for each in done.ingested for text in each.warnings)
    yield from (f"Skipped: {each.reason}" for each in done.skipped)
    counts = Counter[str](each.status for each in done.ingested)
    counts["skipped"] = len(done.skipped)
    chunks, embedded = (sum(getattr(e, n) for e in done.ingested) for n in ("chunks", "embedded"))
    listed = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    yield f"{collection}: {listed}. Chunks: {chunks:,}, of which {embedded:,} newly embedded."


@app.command()
def search(
    text: str,
    collection: CollectionName = "default",
    top_k: int = 5,
    filter: Where = None,
    as_json: AsJson = False,
) -> None:
    """Show the passages that best fit a text."""
    asked = {"text": text, "top_k": top_k, "filter": filter and parse_json(filter, "--filter")}
    found = api_client().post(_path(collection, "search"), asked)
    if as_json:
        print_json(found)
        return
    for number, hit in enumerate(map(Hit.model_validate, found["data"]), 1):
        say(f"{number}. {hit.source} ({hit.score:.2f})\n{textwrap.indent(hit.content, '   ')}\n")
    if not found["data"]:
        say("Nothing fits.")
    if found["note"]:
        say(found["note"])


@app.command("list")
def list_documents(
    collection: Annotated[str | None, typer.Option("--collection", "-c")] = None,
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the collections, or the documents of one collection."""
    if collection is None:
        columns = headed("name", "documents", "chunks", "model")
        listing(api_client().get("/api/rag"), as_json, columns, "No collections.")
    else:
        page = api_client().get(_path(collection, "documents"), cursor=cursor)
        listing(page, as_json, {"ID": "id", "CHUNKS": "chunks", "UPDATED": "updated_at"}, "None.")


@app.command()
def delete(
    id: Annotated[str | None, typer.Argument()] = None,
    collection: CollectionName = "default",
    filter: Where = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole collection.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete one document, the documents that match a filter, or all of them."""
    if sum(map(bool, (id, filter, everything))) != 1:
        raise OutlastError("request_invalid", "Give one of a document's id, --filter and --all.")
    if filter:
        done = api_client().post(
            _path(collection, "delete"), {"filter": parse_json(filter, "--filter")}
        )
    else:
        done = api_client().call("DELETE", _path(collection, *(["documents", id] if id else [])))
    report(done, as_json, f"Documents deleted: {done['deleted']:,}.")


@app.command()
def reembed(collection: CollectionName = "default") -> None:
    """Embed a collection again with the configured model. Searches use the old model until then."""
    client = api_client()
    with _bars() as bars:
        _follow(client, client.post(_path(collection, "reembed")), bars)
    say(f"{collection} is now searched with the configured model.")


def _path(*parts: str) -> str:
    return "/".join(("/api/rag", *map(path_segment, parts)))
