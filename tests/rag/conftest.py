import pytest

from outlast import Runtime
from tests.kit import missing
from tests.kit.documents import embeds


@pytest.fixture
def env(request, database, provider):
    is_postgres = "postgres" in database["OUTLAST_DATABASE_URL"]
    if is_postgres and not request.getfixturevalue("postgres").has_pgvector:
        missing("pgvector")
    provider.respond = embeds
    return {**database, **provider.env, "OUTLAST_EMBEDDING_MODEL": "first"}


@pytest.fixture
async def hybrid(workspace, env):
    async with Runtime(workspace, env=env) as runtime:
        yield runtime
