"""`outlast contract` and `outlast models`."""

from outlast.cli.client import api_client
from outlast.cli.output import AsJson, listing, report


def contract(as_json: AsJson = False) -> None:
    """Show what the runtime serves."""
    found = api_client().get("/api/contract")
    build = f"{found['build']['name']} {found['build']['version']}, contract {found['version']}"
    report(found, as_json, "\n".join([build, *found["capabilities"]]))


def models(as_json: AsJson = False) -> None:
    """List the configured provider's models."""
    listing(api_client().get("/api/ai/models"), as_json, {"ID": "id"}, "The provider lists none.")
