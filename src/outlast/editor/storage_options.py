"""Where the sessions of an editor are kept."""

import dataclasses
from pathlib import Path

from outlast.core.errors import OutlastError


@dataclasses.dataclass(frozen=True, kw_only=True)
class StorageOptions:
    """Where sessions are kept. By default in the workspace's database alone."""

    mirrored: bool = False
    directory: Path | None = None
    path: Path | None = None

    def __post_init__(self) -> None:
        if self.directory and self.path:
            raise OutlastError(
                "configuration_invalid", "Give a state directory or a state path, not both."
            )

    @property
    def database(self) -> Path | None:
        file = self.directory / "outlast.db" if self.directory else self.path
        return file and file.resolve()

    @property
    def env(self) -> dict[str, str]:
        if (file := self.database) is None:
            return {}
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"{file.parent} cannot hold the state: {error.strerror}."
            raise OutlastError("configuration_invalid", problem) from None
        return {"OUTLAST_DATABASE_URL": f"sqlite:///{file}"}

    def mirrors(self, data_dir: Path) -> Path:
        return (
            Path(f"{self.database}.sessions")
            if self.path
            else (self.directory or data_dir) / "sessions"
        )
