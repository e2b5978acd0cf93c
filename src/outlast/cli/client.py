"""How a command reaches the runtime at `OUTLAST_URL`."""

import contextlib
import getpass
from pathlib import Path

from outlast.client import Client
from outlast.core.codec import Json
from outlast.core.errors import OutlastError, error_in
from outlast.services.environment import Environment


def api_client() -> Client:
    environment = Environment.of(Path.cwd())
    return Client(environment.url, environment.key, user=user_name(), read_error=_with_advice)


def _with_advice(body: Json) -> OutlastError:
    if (error := error_in(body)).code == "unauthorized":
        error.message += " Commands send OUTLAST_API_KEY."
    return error


def user_name() -> str:
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return ""
