"""`outlast rag ingest`: sending files to the server, and following the run that reads them."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, Tenant, User, parse_json, report
from outlast.cli.progress import progress_bar
from outlast.client.api import Api, path_segment
from outlast.core.codec import Json, dumps
from outlast.core.documents import IngestReport, SourceFile, SyncPlan
from outlast.core.errors import OutlastError
from outlast.documents import folders
from outlast.documents.folders import Listing
from outlast.services.workspace_file import is_workspace

CollectionName = Annotated[str, typer.Option("--collection", "-c")]

_PAUSE = 2.0
_LONGEST = 24 * 3_600


def _flag(name: str, help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(f"--{name}", help=help)
    return option


def ingest(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="PATH...")] = None,
    collection: CollectionName = "default",
    metadata: Annotated[str | None, typer.Option(help="For each document, as JSON.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of the text files.")] = None,
    size: Annotated[int | None, typer.Option(help="Characters in a chunk.")] = None,
    include_hidden: Annotated[bool, _flag("include-hidden", "Also read what is hidden.")] = False,
    replace: Annotated[bool, _flag("replace", "Even a document of another file.")] = False,
    sync: Annotated[bool, _flag("sync", "Also delete documents whose files are gone.")] = False,
    bucket: Annotated[str | None, typer.Option(help="Sync this bucket, or a folder in it.")] = None,
    dry_run: Annotated[bool, _flag("dry-run", "Only say what a sync would do.")] = False,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Add files and folders. Each file's id is its path. Exits with 1 if any was skipped."""
    if (
        bool(paths) == bool(bucket)
        or (sync and len(paths or ()) > 1)
        or (not sync and (bucket or dry_run))
    ):
        problem = "Give files and folders, or --sync with one folder or --bucket."
        raise OutlastError("request_invalid", f"{problem} --dry-run needs --sync.")
    labels = None if metadata is None else parse_json(metadata, "--metadata")
    given = {
        "metadata": labels,
        "encoding": encoding,
        "size": size,
        "include_hidden": include_hidden,
    }
    options = {name: value for name, value in given.items() if value is not None}
    sender = _Sender(api_client(tenant, user), collection, options, replace)
    gone = 0
    if bucket:
        done = IngestReport(**sender.post("sync", bucket=bucket, dry_run=dry_run))
    elif paths and sync:
        done = sender.sync(_listing(paths[0], whole=True), dry_run)
    else:
        listings = [_listing(path, whole=False) for path in paths or ()]
        done = sender.add(listings)
        gone = sum(len(sender.plan(each, dry_run=True).gone) for each in listings if each.is_folder)
    report(done.model_dump(), as_json, "\n".join(_summary(done, collection, dry_run, gone)))
    if done.skipped:
        raise typer.Exit(1)


def _listing(path: Path, *, whole: bool) -> Listing:
    root = next(filter(is_workspace, [path.resolve(), *path.resolve().parents]), None)
    # Only the workspace that the command is run in, or two of them would claim each other's files.
    root = root if root and Path.cwd().is_relative_to(root) else None
    return folders.listing(path, root=root, here=Path.cwd(), whole=whole)


class _Sender:
    def __init__(
        self, client: Api, collection: str, options: dict[str, Json], replace: bool
    ) -> None:
        self._client, self._collection = client, collection
        self._options, self._replace = options, replace

    def post(self, verb: str, **body: Json) -> Json:
        call = functools.partial(self._client.call, "POST", path_of(self._collection, verb))
        return patiently(lambda: call(body=self._options | body, timeout=_LONGEST))

    def plan(self, found: Listing, *, dry_run: bool) -> SyncPlan:
        return SyncPlan(
            **self.post("plan", prefix=found.prefix, files=found.files, dry_run=dry_run)
        )

    def add(self, listings: Sequence[Listing]) -> IngestReport:
        files = {f.id: (f, each) for each in listings for f in each.files if f.sha256}
        skipped = [refused for each in listings for refused in each.skipped]
        if not files and not skipped:
            raise OutlastError("request_invalid", "Found no files.")
        done = self._upload([*files.values()], {}) if files else IngestReport()
        return done.model_copy(update={"skipped": skipped + done.skipped})

    def sync(self, found: Listing, dry_run: bool) -> IngestReport:
        plan = self.plan(found, dry_run=dry_run)
        if dry_run or not (plan.changed or plan.gone):
            return plan.report.model_copy(update={"skipped": found.skipped})
        files = [(file, found) for file in plan.changed]
        done = self._upload(files, plan.model_dump(include={"ticket", "gone"}))
        more = {"ingested": plan.unchanged + done.ingested, "skipped": found.skipped + done.skipped}
        return done.model_copy(update=more)

    def _upload(self, files: Sequence[tuple[SourceFile, Listing]], plan: Json) -> IngestReport:
        query = self._options | {"replace": self._replace}
        query |= {"metadata": dumps(query["metadata"])} if "metadata" in query else {}
        with progress_bar() as show:
            numbers = itertools.count(1)

            def sent() -> None:
                show({"done": next(numbers), "total": len(files), "note": "Uploading"})

            def send() -> Json:
                form: list[tuple[str, object]] = [("plan", (None, dumps(plan)))] if plan else []
                for file, listing in files:
                    form.append(("source", (None, file.model_dump_json())))
                    form.append(("file", ("file", _LazyFile(listing, file, sent))))
                path = path_of(self._collection, "files")
                return self._client.call("POST", path, files=form, params=query)

            run_id = patiently(send)["run_id"]
        return IngestReport(**follow(self._client, run_id))


class _LazyFile:
    """A file that is opened only while it is sent. A process cannot keep thousands open."""

    def __init__(self, listing: Listing, file: SourceFile, on_sent: Callable[[], None]) -> None:
        self._open = functools.partial(listing.opened, file)
        self._on_sent, self._is_sent = on_sent, False

    def read(self, size: int) -> bytes:
        if self._is_sent:
            self._on_sent()
            return b""
        self._is_sent = True
        with self._open() as content:
            return content.read()


def patiently(request: Callable[[], Json]) -> Json:
    """Wait out the server's rate limit."""
    while True:
        try:
            return request()
        except OutlastError as error:
            if error.code != "rate_limited":
                raise
        time.sleep(_PAUSE)


def follow(client: Api, run_id: str) -> Json:
    """Show the run's progress and return its output. Ctrl-C cancels the run."""
    path = f"/api/runs/{run_id}"

    def watch() -> None:
        with progress_bar() as show:
            for event in client.events(f"{path}/events"):
                show(event if event["type"] == "progress" else None)

    try:
        patiently(watch)
        run = patiently(lambda: client.get(path))
    except KeyboardInterrupt:
        client.post(f"{path}/cancel", {})
        raise
    except OutlastError as error:
        problem = f"The server was lost. The run {run_id} goes on when a worker runs."
        onward = f"Follow it with: outlast runs show {run_id}"
        raise OutlastError(error.code, f"{problem} {onward}") from None
    if run["status"] == "completed":
        return run["output"]
    if run["status"] == "failed":
        problem = f"{run['error']['message']}\nThen go on with: outlast runs retry {run_id}"
        raise OutlastError(run["error"]["code"], problem)
    raise OutlastError("run_state_conflict", f"The run {run_id} is {run['status']}.")


def _summary(done: IngestReport, collection: str, dry_run: bool, gone: int) -> Iterator[str]:
    yield from (f"Note on {each.id}: {text}" for each in done.ingested for text in each.warnings)
    yield from (f"Skipped: {each.reason}" for each in done.skipped)
    if dry_run:
        yield from (
            f"Would be {e.status}: {e.id}" for e in done.ingested if e.status != "unchanged"
        )
    yield from (f"{'Would be deleted' if dry_run else 'Deleted'}: {id}" for id in done.deleted)
    counts = Counter[str](each.status for each in done.ingested)
    counts.update(deleted=len(done.deleted), skipped=len(done.skipped))
    chunks, embedded = (sum(getattr(e, n) for e in done.ingested) for n in ("chunks", "embedded"))
    listed = (
        ", ".join(f"{count:,} {status}" for status, count in counts.items() if count) or "no files"
    )
    if dry_run:
        yield f"{collection} would have: {listed}. Nothing was changed."
    else:
        yield f"{collection}: {listed}. Chunks: {chunks:,}, of which {embedded:,} newly embedded."
    if gone:
        yield f"Documents whose files are gone, and which --sync would delete: {gone:,}"


def path_of(*parts: str) -> str:
    return "/".join(("/api/rag", *map(path_segment, parts)))
