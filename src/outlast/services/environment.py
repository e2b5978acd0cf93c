"""Configuration from environment variables, which override the workspace's `.env` file."""

import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    PrivateAttr,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from outlast.core import redaction
from outlast.core.codec import MAX_DEPTH
from outlast.core.contract import DEFAULT_PORT
from outlast.core.durations import seconds
from outlast.core.errors import OutlastError, explain
from outlast.core.ids import checked_name
from outlast.core.urls import HttpUrl
from outlast.engine.temporal.settings import TemporalSettings
from outlast.services.env_file import keys_with_references_removed, misspelt, read_env_file
from outlast.services.system import IS_POSIX

MIN_KEY = 16


def _keys(text: SecretStr) -> SecretStr:
    if any(0 < len(key.strip()) < MIN_KEY for key in text.get_secret_value().split(",")):
        raise ValueError(f"a key must have {MIN_KEY} characters or more")
    return text


def _key(text: SecretStr) -> SecretStr:
    if "," in text.get_secret_value() or not text.get_secret_value().strip():
        raise ValueError("it must be one key, with no comma, so that it can later be an old one")
    return _keys(text)


def _each(pattern: str, example: str) -> BeforeValidator:
    def split(given: str | tuple[str, ...] | None) -> Iterable[str]:
        if not isinstance(given, str):
            return given or ()
        items = [item.rstrip("/") for item in given.lower().replace(",", " ").split()]
        if wrong := [item for item in items if not re.fullmatch(pattern, item)]:
            raise ValueError(f"each must be like {example}, and {wrong[0]!r} is not")
        return items

    return BeforeValidator(split)


def _queues(given: str | tuple[str, ...] | None) -> Iterable[str]:
    names = given.replace(",", " ").split() if isinstance(given, str) else given or ()
    try:
        return [checked_name("a queue", name) for name in names]
    except OutlastError as error:
        raise ValueError(error.message) from None


def _address(given: str) -> str:
    if not re.fullmatch(rf"{_HOST}:\d+", given):
        raise ValueError("it must be a host and a port, such as localhost:7233, with no scheme")
    return given


_HOST = r"([\w.-]+|\[[\da-f:]+\])"

Address = Annotated[str, AfterValidator(_address)]
Queues = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_queues)]
Hosts = Annotated[tuple[str, ...], NoDecode, _each(_HOST, "host.docker.internal, with no port")]
Origins = Annotated[
    tuple[str, ...], NoDecode, _each(rf"[a-z-]+://{_HOST}(:\d+)?", "http://localhost:3000")
]
Key = Annotated[SecretStr, AfterValidator(_key)]
KeyList = Annotated[SecretStr, AfterValidator(_keys)]
Seconds = Annotated[float, BeforeValidator(lambda given: seconds(str(given))), Field(gt=0)]


class Environment(BaseSettings):
    """The values of Outlast's configuration variables.

    The manual's page of them is made from the docstrings. Each describes the fields back to the
    docstring before it.
    """

    model_config = SettingsConfigDict(
        env_ignore_empty=True,
        extra="ignore",
        validate_by_name=False,
        frozen=True,
    )

    data_dir: Path = Field(Path(".outlast"), alias="OUTLAST_DATA_DIR")
    """The data folder, relative to the workspace."""
    database_url: SecretStr | None = Field(None, alias="OUTLAST_DATABASE_URL")
    """`postgresql://user:password@host/name`, or by default SQLite in the data folder. The names of
    Outlast's tables begin with `outlast_`."""
    direct_database_url: SecretStr | None = Field(None, alias="OUTLAST_DIRECT_DATABASE_URL")
    """The same database without [a pooler](production.md#proxies-and-poolers), for `LISTEN`."""
    secret_key: Key | None = Field(None, alias="OUTLAST_SECRET_KEY")
    """Encrypts secrets and signs URLs. It must be random, have at least 16 characters, and contain
    no comma. Postgres requires it. On SQLite, one is generated in the data folder."""
    old_secret_keys: KeyList | None = Field(None, alias="OUTLAST_OLD_SECRET_KEYS")
    """Earlier keys, joined by commas, [while rotating](config.md#secrets)."""
    app_database_url: SecretStr | None = Field(None, alias="OUTLAST_APP_DATABASE_URL")
    """The database for [your own tables](database.md), which are by default beside Outlast's."""
    storage_url: str | None = Field(None, alias="OUTLAST_STORAGE_URL")
    """Where objects are stored: `file:///folder`, `s3://bucket/prefix`, or by default the data
    folder."""
    s3_endpoint: HttpUrl | None = Field(None, alias="OUTLAST_S3_ENDPOINT")
    s3_region: str | None = Field(None, alias="AWS_REGION")
    s3_key_id: str | None = Field(None, alias="AWS_ACCESS_KEY_ID")
    s3_key: SecretStr | None = Field(None, alias="AWS_SECRET_ACCESS_KEY")
    s3_token: SecretStr | None = Field(None, alias="AWS_SESSION_TOKEN")
    """The S3 server, if it is not AWS, and its region and credentials."""
    min_contract: int = Field(0, alias="OUTLAST_MIN_CONTRACT")
    require_contract: bool = Field(True, alias="OUTLAST_REQUIRE_CONTRACT")
    contract_ttl_ms: int | None = Field(None, alias="OUTLAST_CONTRACT_TTL_MS", ge=0)
    debug: bool = Field(False, alias="OUTLAST_DEBUG")
    """See [the handshake](ambient.md#the-handshake)."""
    url: HttpUrl = Field(f"http://127.0.0.1:{DEFAULT_PORT}", alias="OUTLAST_URL")
    """The server's URL for commands and scripts, and the base of signed URLs. Its path is [the
    server's prefix](production.md#proxies-and-poolers)."""
    api_key: SecretStr | None = Field(None, alias="OUTLAST_API_KEY")
    """The key that commands and scripts send as a bearer token."""
    allowed_hosts: Hosts = Field((), alias="OUTLAST_ALLOWED_HOSTS")
    """Host names besides loopback that the server accepts, joined by commas, without ports. A
    server with API keys and no list accepts any name."""
    cors_origins: Origins = Field((), alias="OUTLAST_CORS_ORIGINS")
    """Origins of [browser frontends](agui.md), joined by commas."""
    model: str | None = Field(None, alias="OUTLAST_MODEL")
    """The model id behind the binding `default`."""
    provider: str | None = Field(None, alias="OUTLAST_PROVIDER")
    """The [provider](models.md) of `OUTLAST_MODEL`, if it is not an OpenAI-compatible server. The
    key is then read from that provider's usual variable."""
    embedding_model: str | None = Field(None, alias="OUTLAST_EMBEDDING_MODEL")
    """The model id behind the binding [`embedding`](rag.md#embedding-models)."""
    provider_url: HttpUrl | None = Field(None, alias="MODEL_PROVIDER_BASE_URL")
    """The URL of the OpenAI-compatible server. With a key and no URL, that is OpenRouter."""
    provider_key: SecretStr | None = Field(None, alias="MODEL_PROVIDER_API_KEY")
    """The key for the OpenAI-compatible server. A local server needs none."""
    retention: Seconds | None = Field(None, alias="OUTLAST_RETENTION")
    """How long [finished runs](operating.md#pruning) are kept. By default, they are kept for
    ever."""
    concurrency: int = Field(200, alias="OUTLAST_CONCURRENCY", gt=0)
    """How many runs one worker executes at once."""
    queues: Queues = Field((), alias="OUTLAST_QUEUES")
    """The [queues](fleets.md#queues) whose runs a worker executes, joined by commas. By default,
    that is the queue `default`, or all queues under `dev`."""
    grace: Seconds = Field(5, alias="OUTLAST_GRACE")
    """How long steps in flight may go on when a worker stops. Under `dev`, `serve` and `worker`,
    the default is 30 seconds."""
    lease: Seconds = Field(30, alias="OUTLAST_LEASE")
    """How long a worker may be silent before other workers take over its runs."""
    max_block: Seconds = Field(300, alias="OUTLAST_MAX_BLOCK")
    """How long code may block the event loop before the worker gives up its runs."""
    cached_runs: int = Field(200, alias="OUTLAST_CACHED_RUNS", ge=0)
    """How many suspended runs a process keeps in memory, to wake them without a replay. Under
    `dev`, the default is none."""
    max_old_releases: int = Field(4, alias="OUTLAST_MAX_OLD_RELEASES", gt=0)
    """How many child processes a process may have for [runs that stay on old
    code](deploys.md#runs-that-stay)."""
    pool_size: int = Field(10, alias="OUTLAST_POOL_SIZE", ge=2)
    """How many database connections a process may have."""
    max_backlog: int = Field(10_000, alias="OUTLAST_MAX_BACKLOG", gt=0)
    max_held_back: int = Field(250_000, alias="OUTLAST_MAX_HELD_BACK", gt=0)
    max_body: ByteSize = Field(ByteSize(20 * 2**20), alias="OUTLAST_MAX_BODY", gt=0)
    max_upload: ByteSize = Field(ByteSize(20 * 2**30), alias="OUTLAST_MAX_UPLOAD", gt=0)
    max_depth: int = Field(MAX_DEPTH, alias="OUTLAST_MAX_DEPTH", gt=0, le=MAX_DEPTH)
    max_messages: int = Field(10_000, alias="OUTLAST_MAX_MESSAGES", gt=0)
    rate_limit: int = Field(6_000, alias="OUTLAST_RATE_LIMIT", gt=0)
    """See [the limits](guarantees.md#requests)."""
    park_after: Seconds = Field(600, alias="OUTLAST_PARK_AFTER")
    """How long a [blueprint's waiting code](blueprints.md#waits-and-crashes) stays in memory."""
    chromium: str | None = Field(None, alias="OUTLAST_CHROMIUM")
    browser_cdp_url: SecretStr | None = Field(None, alias="OUTLAST_BROWSER_CDP_URL")
    browser_proxy_host: str = Field("127.0.0.1", alias="OUTLAST_BROWSER_PROXY_HOST")
    """See [the browser](browser.md). By default, agents get the Chromium that is on the path."""
    browser_contexts: int = Field(8, alias="OUTLAST_BROWSER_CONTEXTS", gt=0)
    """How many browser contexts a worker may have."""
    browser_idle: Seconds = Field(300, alias="OUTLAST_BROWSER_IDLE")
    """How long an idle browser context stays open."""
    otlp_endpoint: HttpUrl | None = Field(None, alias="OTEL_EXPORTER_OTLP_ENDPOINT")
    """Turns [telemetry](production.md#telemetry) on."""
    temporal_address: Address | None = Field(None, alias="OUTLAST_TEMPORAL_ADDRESS")
    temporal_namespace: str | None = Field(None, alias="OUTLAST_TEMPORAL_NAMESPACE")
    temporal_task_queue: str | None = Field(
        None, alias="OUTLAST_TEMPORAL_TASK_QUEUE", max_length=100
    )
    temporal_api_key: SecretStr | None = Field(None, alias="OUTLAST_TEMPORAL_API_KEY")
    temporal_tls: bool | None = Field(None, alias="OUTLAST_TEMPORAL_TLS")
    temporal_tls_cert: Path | None = Field(None, alias="OUTLAST_TEMPORAL_TLS_CERT")
    temporal_tls_key: Path | None = Field(None, alias="OUTLAST_TEMPORAL_TLS_KEY")
    temporal_tls_ca: Path | None = Field(None, alias="OUTLAST_TEMPORAL_TLS_CA")
    temporal_tls_server_name: str | None = Field(None, alias="OUTLAST_TEMPORAL_TLS_SERVER_NAME")
    temporal_ui_url: HttpUrl | None = Field(None, alias="OUTLAST_TEMPORAL_UI_URL")
    """See [Temporal](fleets.md#temporal)."""

    _overrides: dict[str, str] = PrivateAttr(default_factory=dict)
    _file: Path | None = None

    @classmethod
    def of(cls, workspace: Path, **overrides: str) -> Self:
        """Read a workspace's configuration. `overrides` take priority, and "" unsets a value."""
        written = read_env_file(file := workspace / ".env", known := cls.names())
        for name in os.environ:
            if meant := misspelt(name, known, is_strict=False):
                problem = (
                    f"The environment has {name}, which is no variable. The nearest is {meant}."
                )
                raise OutlastError("configuration_invalid", problem)
        redaction.watch(written | overrides)
        given: dict[str, Any] = {
            n: v for n, v in written.items() if v and n in known and not os.environ.get(n)
        }
        given |= {name: value or None for name, value in overrides.items()}
        try:
            found = cls(**given)
        except ValidationError as error:
            problem = f"A setting cannot be used. {explain(error)}"
            raise OutlastError("configuration_invalid", problem) from None
        found._overrides, found._file = overrides, file
        return found.model_copy(update={"data_dir": workspace / found.data_dir.expanduser()})

    @classmethod
    def names(cls) -> list[str]:
        return [field.alias for field in cls.model_fields.values() if field.alias]

    @property
    def overrides(self) -> dict[str, str]:
        """What another process needs, beside the environment, to have the same values."""
        return self._overrides

    def variable(self, name: str) -> str | None:
        """Read any variable, such as a provider's key, from overrides, environment or `.env`."""
        if name in self._overrides:
            return self._overrides[name] or None
        if (value := os.environ.get(name)) or self._file is None:
            return value or None
        return read_env_file(self._file, self.names()).get(name) or None

    @property
    def earlier_keys(self) -> list[str]:
        """The old secret keys, which can still decrypt stored secrets."""
        given = [k.get_secret_value() for k in (self.secret_key, self.old_secret_keys) if k]
        old = given[-1].split(",") if self.old_secret_keys else []
        has_references = self._file and any("${" in key for key in given)
        return old + (
            keys_with_references_removed(self._file) if self._file and has_references else []
        )

    @property
    def temporal(self) -> TemporalSettings | None:
        if self.temporal_address is None:
            return None
        cert, key, ca = (
            file and (self._file.parent if self._file else Path()) / file.expanduser()
            for file in (self.temporal_tls_cert, self.temporal_tls_key, self.temporal_tls_ca)
        )
        return TemporalSettings(
            self.temporal_address,
            self.temporal_namespace or "default",
            self.temporal_task_queue or "outlast",
            self.temporal_api_key.get_secret_value() if self.temporal_api_key else None,
            self.temporal_tls,
            cert,
            key,
            ca,
            self.temporal_tls_server_name,
            self.temporal_ui_url,
        )

    @property
    def database_file(self) -> Path:
        return self.data_dir / "outlast.db"

    @property
    def database(self) -> str:
        url = self.database_url
        return url.get_secret_value() if url else f"sqlite:///{self.database_file}"

    @property
    def key(self) -> str | None:
        """The API key that a client sends to the runtime at `url`."""
        return self.api_key.get_secret_value() if self.api_key else None

    def make_data_folder(self) -> None:
        try:
            if not self.data_dir.exists():
                self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self.data_dir / ".gitignore").write_text("*\n")
            self._make_private()
        except OSError as error:
            problem = f"{self.data_dir} cannot be made ({error.strerror}). Set OUTLAST_DATA_DIR."
            raise OutlastError("configuration_invalid", problem) from None

    def _make_private(self) -> None:
        """Restrict the data folder to this user.

        A mounted volume may be shared or belong to another user. In that case, restrict the folders
        and files inside it instead.
        """
        if not IS_POSIX:
            return  # On Windows it has the permissions of the folder above it.
        folder = self.data_dir
        is_shared = folder.stat().st_mode & stat.S_ISVTX or folder.stat().st_uid != os.getuid()
        if not is_shared:
            folder.chmod(folder.stat().st_mode & 0o700)
            return
        for name in ("objects", "checkpoints", "sandboxes"):
            (folder / name).mkdir(exist_ok=True)
            (folder / name).chmod(0o700)
        for name in () if self.database_url else ("outlast.db", "app.db"):
            (folder / name).touch()  # SQLite gives its other files the same mode.
            (folder / name).chmod(0o600)
