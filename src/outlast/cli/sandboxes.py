"""`outlast sandboxes`."""

import typer

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, headed, listing, report
from outlast.client.api import path_segment

app = typer.Typer(no_args_is_help=True, help="Live sandboxes, and their images.")


@app.command("list")
def list_sandboxes(pool: str | None = None, as_json: AsJson = False) -> None:
    """List the live sandboxes."""
    columns = headed("session", "agent", "pool", "created_at")
    listing(api_client().get("/api/sandboxes", pool=pool), as_json, columns, "No sandboxes.")


@app.command()
def delete(agent: str, session: str, pool: str = "default", as_json: AsJson = False) -> None:
    """Delete a session's sandbox, with its files."""
    params = {"agent": agent, "session": session, "pool": pool}
    done = api_client().call("DELETE", "/api/sandboxes", params=params)
    report(done, as_json, "Deleted." if done["deleted"] else "There was no such sandbox.")


@app.command()
def images(pool: str | None = None, as_json: AsJson = False) -> None:
    """List the images of every pool, or of one."""
    page = api_client().get("/api/sandboxes/images", pool=pool)
    listing(page, as_json, {"ID": "id", "POOL": "pool", "CACHE KEY": "cache_key"}, "No images.")


@app.command()
def delete_image(id: str, pool: str = "default", as_json: AsJson = False) -> None:
    """Delete an image."""
    done = api_client().call(
        "DELETE", f"/api/sandboxes/images/{path_segment(id)}", params={"pool": pool}
    )
    report(done, as_json, "Deleted." if done["deleted"] else "There was no such image.")
