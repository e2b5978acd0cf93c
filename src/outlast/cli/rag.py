"""`outlast rag`."""

import textwrap
from typing import Annotated

import typer

from outlast.cli.client import api_client
from outlast.cli.ingesting import CollectionName, follow, ingest, path_of
from outlast.cli.output import (
    AsJson,
    Tenant,
    User,
    headed,
    listing,
    parse_json,
    print_json,
    report,
    say,
)
from outlast.core.documents import Hit
from outlast.core.errors import OutlastError

app = typer.Typer(no_args_is_help=True, help="Ingest documents, and search them.")
app.command()(ingest)

Where = Annotated[str | None, typer.Option("--filter", help="On the metadata, as JSON.")]


@app.command()
def search(
    text: str,
    collection: CollectionName = "default",
    top_k: int = 5,
    filter: Where = None,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Show the passages that best fit a text."""
    asked = {"text": text, "top_k": top_k, "filter": filter and parse_json(filter, "--filter")}
    found = api_client(tenant, user).post(path_of(collection, "search"), asked)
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
    outdated: Annotated[
        bool, typer.Option("--outdated", help="Those that an earlier release has read.")
    ] = False,
    cursor: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """List the collections, or the documents of one collection."""
    if collection is None and not outdated:
        columns = headed("name", "documents", "chunks", "model")
        empty = "No collections." + " For a tenant's, give --tenant." * (not (tenant or user))
        listing(api_client(tenant, user).get("/api/rag"), as_json, columns, empty)
    else:
        page = api_client(tenant, user).get(
            path_of(collection or "default", "documents"), outdated=outdated, cursor=cursor
        )
        columns = {"ID": "id", "CHUNKS": "chunks", "UPDATED": "updated_at", "ORIGIN": "origin"}
        listing(page, as_json, columns, "None.")


@app.command()
def delete(
    id: Annotated[str | None, typer.Argument()] = None,
    collection: CollectionName = "default",
    filter: Where = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole collection.")] = False,
    tenant: Tenant = None,
    user: User = None,
    as_json: AsJson = False,
) -> None:
    """Delete one document, the documents that match a filter, or all of them."""
    if sum(map(bool, (id, filter, everything))) != 1:
        raise OutlastError("request_invalid", "Give one of a document's id, --filter and --all.")
    if filter:
        done = api_client(tenant, user).post(
            path_of(collection, "delete"), {"filter": parse_json(filter, "--filter")}
        )
    else:
        done = api_client(tenant, user).call(
            "DELETE", path_of(collection, *(["documents", id] if id else []))
        )
    report(done, as_json, f"Documents deleted: {done['deleted']:,}.")


@app.command()
def reembed(
    collection: CollectionName = "default", tenant: Tenant = None, user: User = None
) -> None:
    """Embed a collection again with the configured model. Searches use the old model until then."""
    client = api_client(tenant, user)
    follow(client, client.post(path_of(collection, "reembed"))["run_id"])
    say(f"{collection} is now searched with the configured model.")
