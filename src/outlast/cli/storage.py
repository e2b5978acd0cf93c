"""`outlast storage`."""

import contextlib
import mimetypes
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from outlast.cli.client import api_client
from outlast.cli.database import Workspace, with_database
from outlast.cli.output import AsJson, Owner, Tenant, User, listing, report, say
from outlast.client.api import path_segment
from outlast.core.errors import OutlastError
from outlast.services.disk import replacing
from outlast.services.environment import Environment

app = typer.Typer(no_args_is_help=True, help="Browse, upload and download objects.")


@app.command("list")
def list_objects(
    bucket: Annotated[str | None, typer.Argument(help="Without one, list the buckets.")] = None,
    prefix: str = "",
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    agent: Owner = None,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """List buckets, or a bucket's objects."""
    if bucket is None:
        page = api_client(tenant, user).get("/api/storage", agent=agent)
        report(page, as_json, "\n".join(page["data"]) or "No buckets.")
    else:
        page = api_client(tenant, user).get(
            _path(bucket), prefix=prefix, cursor=cursor, agent=agent
        )
        columns = {"KEY": "key", "BYTES": "size", "TYPE": "content_type", "UPDATED": "updated_at"}
        listing(page, as_json, columns, "No objects.")


@app.command()
def upload(
    bucket: str,
    key: str,
    file: Path,
    content_type: str | None = None,
    agent: Owner = None,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Store a file as an object."""
    kind = content_type or mimetypes.guess_type(file)[0] or "application/octet-stream"
    with _local(file), file.open("rb") as source:
        chunks = iter(lambda: source.read(2**20), b"")
        stored = api_client(tenant, user).call(
            "PUT",
            _path(bucket, key),
            content=chunks,
            params={"agent": agent},
            headers={"content-type": kind},
        )
    report(stored, as_json, f"Stored {stored['key']} ({stored['size']:,} bytes).")


@app.command()
def download(
    bucket: str,
    key: str,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Instead of stdout.")
    ] = None,
    agent: Owner = None,
    tenant: Tenant = None,
    user: User = None,
) -> None:
    """Download an object to a file or to stdout."""
    with api_client(tenant, user).open(
        "GET", _path(bucket, key), params={"agent": agent}
    ) as response:
        save(response.iter_bytes(), output)


def save(chunks: Iterator[bytes], output: Path | None) -> None:
    """Write to stdout, or to a file that appears whole or not at all."""
    if output is None:
        sys.stdout.buffer.writelines(chunks)
        return
    with _local(output), replacing(output) as draft, draft.open("wb") as target:
        target.writelines(chunks)


@app.command()
def remove(
    bucket: str,
    key: str,
    agent: Owner = None,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Delete an object."""
    done = api_client(tenant, user).call("DELETE", _path(bucket, key), params={"agent": agent})
    report(done, as_json, f"Removed {key}." if done["removed"] else "There was no such object.")


@app.command()
def url(
    bucket: str,
    key: str,
    upload: Annotated[bool, typer.Option("--upload", help="For a PUT instead of a GET.")] = False,
    expires_in: str = "1h",
    agent: Owner = None,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Print a signed URL for an object."""
    params = {"upload": upload, "expires_in": expires_in, "agent": agent}
    signed = api_client(tenant, user).call("POST", _path(bucket, key), params=params)
    report(signed, as_json, signed["url"])


@contextlib.contextmanager
def _local(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutlastError("request_invalid", f"{file} cannot be used: {error.strerror}.") from None


def _path(*parts: str) -> str:
    return "/".join(("/api/storage", *map(path_segment, parts)))


@app.command()
def adopt(workspace: Workspace = Path()) -> None:
    """Link a Postgres database to the configured object store, after its old store was lost."""
    from outlast.services.objects import consistency as shared_objects
    from outlast.services.objects.blobs import Blobs

    with_database(workspace, lambda db: shared_objects.adopt(db, Blobs(Environment.of(workspace))))
    say("It is the database's object store now. Objects that it lacks cannot be read.")
