"""Configuration: the environment, and beneath it the workspace's `.env`."""

import os
import secrets
import tempfile
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from outlast.core.durations import seconds
from outlast.core.errors import OutlastError, explain

DEFAULT_PORT = 4242


def _http(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("it must begin with http:// or https://")
    return url.rstrip("/")


HttpUrl = Annotated[str, AfterValidator(_http)]
Seconds = Annotated[float, BeforeValidator(seconds), Field(gt=0)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_ignore_empty=True,
        env_file_encoding="utf-8-sig",
        extra="ignore",
        validate_by_name=False,
        frozen=True,
    )

    data_dir: Path = Field(Path(".outlast"), alias="OUTLAST_DATA_DIR")
    database_url: SecretStr | None = Field(None, alias="OUTLAST_DATABASE_URL")
    secret_key: SecretStr | None = Field(None, alias="OUTLAST_SECRET_KEY", min_length=16)
    url: HttpUrl = Field(f"http://127.0.0.1:{DEFAULT_PORT}", alias="OUTLAST_URL")
    api_key: SecretStr | None = Field(None, alias="OUTLAST_API_KEY")
    model: str | None = Field(None, alias="OUTLAST_MODEL")
    provider_url: HttpUrl | None = Field(None, alias="MODEL_PROVIDER_BASE_URL")
    provider_key: SecretStr | None = Field(None, alias="MODEL_PROVIDER_API_KEY")
    retention: Seconds | None = Field(None, alias="OUTLAST_RETENTION")
    concurrency: int = Field(200, alias="OUTLAST_CONCURRENCY", gt=0)
    grace: Seconds = Field(5, alias="OUTLAST_GRACE")
    lease: Seconds = Field(30, alias="OUTLAST_LEASE")

    @classmethod
    def of(cls, workspace: Path, **overrides: str) -> Self:
        """A workspace's settings. `overrides` are variables that beat the environment's."""
        try:
            found = cls(_env_file=workspace / ".env", **overrides)  # type: ignore[arg-type,call-arg]
        except ValidationError as error:
            problem = f"A setting cannot be used. {explain(error)}"
            raise OutlastError("configuration_invalid", problem) from None
        except UnicodeDecodeError:
            problem = f"{workspace / '.env'} is not UTF-8. Save it in that encoding."
            raise OutlastError("configuration_invalid", problem) from None
        return found.model_copy(update={"data_dir": workspace / found.data_dir.expanduser()})

    @property
    def database_file(self) -> Path:
        return self.data_dir / "outlast.db"

    @property
    def database(self) -> str:
        url = self.database_url
        return url.get_secret_value() if url else f"sqlite:///{self.database_file}"

    def key(self) -> bytes:
        """The secret that signs URLs. On one machine it is made when first needed."""
        if self.secret_key:
            return self.secret_key.get_secret_value().encode()
        if not self.database.startswith("sqlite"):
            raise OutlastError(
                "configuration_invalid",
                "Set OUTLAST_SECRET_KEY to the same long random text on every worker. On Postgres "
                "it cannot be generated.",
            )
        path = self.data_dir / "secret.key"
        if not path.exists():
            _create_whole(path, secrets.token_urlsafe(32).encode())
        return path.read_bytes()


def _create_whole(path: Path, content: bytes) -> None:
    """Make a file of mode 0600 appear complete or not at all. The first of two processes wins."""
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return
