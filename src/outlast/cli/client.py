"""How a command reaches the runtime at `OUTLAST_URL`."""

import contextlib
import getpass
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from outlast.client.api import Api
from outlast.core.codec import Json
from outlast.core.errors import OutlastError, error_in
from outlast.services.environment import Environment


def api_client(tenant: str | None = None, user: str | None = None) -> Api:
    """Return an operator's client, for the data of a tenant or a user if one is given."""
    return _client(params={"tenant": tenant, "user": user})


def client_on_behalf(user: str | None, tenant: str | None, roles: Sequence[str] = ()) -> Api:
    """Return a client that is that person, if one is given."""
    named = {"x-outlast-on-behalf-of": user, "x-outlast-tenant": tenant}
    named["x-outlast-roles"] = ",".join(roles) or None
    return _client(headers={name: id for name, id in named.items() if id is not None})


def _client(**options: Any) -> Api:
    environment = Environment.of(Path.cwd())
    return Api(
        environment.url, environment.key, user=user_name(), read_error=_with_advice, **options
    )


def _with_advice(body: Json) -> OutlastError:
    if (error := error_in(body)).code == "unauthorized":
        error.message += " Commands send OUTLAST_API_KEY."
    elif error.code == "forbidden" and "--on-behalf" in error.message:
        error.message += " This command sends them for --user, --tenant and --role."
    return error


def user_name() -> str:
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return ""
