import contextlib
import gc
import os
import shutil
from pathlib import Path

import httpx2
import pytest
from hypothesis import HealthCheck, settings

from outlast import Runtime
from outlast.testing import TestRuntime
from tests.kit import missing, write
from tests.kit.postgres import Postgres, find_binaries, migrate
from tests.kit.provider import Provider
from tests.kit.receiver import Receiver
from tests.kit.s3 import SeaweedFS, find_weed
from tests.kit.servers import DevServer, serving
from tests.kit.stand_ins import STAND_INS
from tests.kit.temporal import Temporal, find_temporal

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # With so many packages loaded, a full collection takes long.

_CONFIGURATION = (
    "OUTLAST_",
    "MODEL_PROVIDER_",
    "AWS_",
    "OTEL_",
    "OPENAI_",
    "ANTHROPIC_",
    "GOOGLE_",
    "GEMINI_",
)
for name in [name for name in os.environ if name.startswith(_CONFIGURATION)]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
if Path("/etc/ssl/certs").is_dir():  # Each HTTP client would take 30 ms to parse the one big file.
    os.environ.pop("SSL_CERT_FILE", None)
    os.environ.setdefault("SSL_CERT_DIR", "/etc/ssl/certs")


_WITH_PROCESSES = {"serve", "_postgres", "s3", "temporal", "page"}
_OF_THE_ENGINE = {"engine", "flow", "releases"}


def pytest_generate_tests(metafunc):
    """`database` is each kind of database and, for the engine's contract tests, also Temporal."""
    marks = metafunc.definition.iter_markers
    is_chosen = any("database" in mark.args[0] for mark in marks("parametrize"))
    if "database" in metafunc.fixturenames and not is_chosen:
        kinds = ["sqlite", "postgres"]
        if metafunc.definition.path.parent.name in _OF_THE_ENGINE and [*marks("contract")]:
            on_temporal = pytest.param("temporal", marks=[pytest.mark.process, pytest.mark.ci])
            kinds += [] if [*marks("database_dispatcher")] else [on_temporal]
        metafunc.parametrize("database", kinds, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Sort tests into the tiers that CONTRIBUTING.md describes."""
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        is_on_postgres = params.get("database") == "postgres"
        if is_on_postgres or "s3" in params.values() or _WITH_PROCESSES & {*item.fixturenames}:
            item.add_marker("process")
        if is_on_postgres and not item.get_closest_marker("contract"):
            item.add_marker("ci")


@pytest.fixture
def postgres(_postgres):
    yield _postgres
    _postgres.drop_databases()


@pytest.fixture(scope="session")
def _postgres():
    server = Postgres(find_binaries() or missing("Postgres"))
    yield server
    server.remove()


@pytest.fixture(scope="session")
def s3():
    server = SeaweedFS(find_weed() or missing("SeaweedFS"))
    yield server
    server.remove()


@pytest.fixture(scope="session")
def temporal():
    server = Temporal(find_temporal() or missing("Temporal"))
    yield server
    server.remove()


@pytest.fixture(scope="session")
def _migrated_file(tmp_path_factory):
    migrate(f"sqlite:///{(file := tmp_path_factory.mktemp('template') / 'outlast.db')}")
    return file


@pytest.fixture
def database(request, tmp_path, _migrated_file):
    """The variables that put a runtime on each kind of database. A copy is quicker to make."""
    is_empty = request.node.get_closest_marker("unmigrated")
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path}/outlast.db"
        if not is_empty:
            shutil.copy(_migrated_file, tmp_path)
    else:
        server = request.getfixturevalue("postgres")
        url = server.new_database() if is_empty else server.new_database(server.migrated)
    env = {"OUTLAST_DATABASE_URL": url, "OUTLAST_SECRET_KEY": "a key for the tests alone"}
    return env | (request.getfixturevalue("temporal").env() if request.param == "temporal" else {})


@pytest.fixture
def workspace(tmp_path):
    return write(tmp_path / "workspace", {"outlast.toml": ""})


@pytest.fixture
async def runtime(workspace, model, database):
    async with TestRuntime(workspace, model=model, env=database) as opened:
        yield opened


@pytest.fixture
def provider():
    server = Provider()
    yield server
    server.close()


@pytest.fixture
def receiver():
    with contextlib.closing(Receiver()) as server:
        yield server


@pytest.fixture
def stand_ins():
    """Starts the stand-in for a provider's own protocol, by name."""
    with contextlib.ExitStack() as exits:
        yield lambda name: exits.enter_context(contextlib.closing(STAND_INS[name]()))


@pytest.fixture(params=STAND_INS)
def stand_in(request, stand_ins):
    return stand_ins(request.param)


@pytest.fixture
def with_tables(_migrated_file):
    """Spares a workspace the migrations of its first start."""

    def prepare(workspace):
        (workspace / ".outlast").mkdir(exist_ok=True)
        shutil.copy(_migrated_file, workspace / ".outlast")
        return workspace

    return prepare


@pytest.fixture
async def live(workspace, provider, with_tables):
    """A runtime as it is in production: real time, and a model over HTTP."""
    async with Runtime(with_tables(workspace), env=provider.env) as opened:
        yield opened


@pytest.fixture
async def api(live):
    async with serving(live) as url, httpx2.AsyncClient(base_url=url, timeout=30) as client:
        yield client


@pytest.fixture
def serve():
    servers = []

    def start(workspace, *options, env=None, kind=DevServer):
        servers.append(kind(workspace, env or {}, options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
