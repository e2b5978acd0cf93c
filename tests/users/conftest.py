import httpx2
import pytest

from outlast.testing import TestRuntime
from tests.kit import write
from tests.kit.identity import IdentityProvider
from tests.kit.servers import serving


@pytest.fixture
def issuer():
    with IdentityProvider() as provider:
        yield provider


@pytest.fixture
async def runtime(workspace, model, database, issuer):
    write(workspace, {"outlast.toml": issuer.toml})
    async with TestRuntime(
        workspace, model=model, env=database | {"OUTLAST_RATE_LIMIT": "10000"}
    ) as opened:
        yield opened


@pytest.fixture
async def api(runtime):
    """A client of a server that asks for a key or a token."""
    async with (
        serving(runtime, require_keys=True) as url,
        httpx2.AsyncClient(base_url=url, timeout=30) as client,
    ):
        yield client


@pytest.fixture
def key(runtime):
    async def header(name, scope="chat", **options):
        made = await runtime.keys.create(name, scope=scope, **options)
        return {"authorization": f"Bearer {made.key}"}

    return header


@pytest.fixture
def allow(runtime):
    """Changes `[auth]`."""

    def change(**values):
        toml = runtime.workspace.toml
        runtime.workspace.toml = toml.model_copy(
            update={"auth": toml.auth.model_copy(update=values)}
        )

    return change
