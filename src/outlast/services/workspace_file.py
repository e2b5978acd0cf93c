"""`outlast.toml`: bindings, capabilities, who may call, and lists of agents and workflows."""

import tomllib
from pathlib import Path, PureWindowsPath
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)

from outlast.auth.config import AuthConfig
from outlast.core.budgets import Allowance, Period
from outlast.core.callers import Per
from outlast.core.codec import Record
from outlast.core.contract import Capability
from outlast.core.durations import seconds
from outlast.core.errors import OutlastError
from outlast.core.notifications import Subscription
from outlast.core.runs import OnChange
from outlast.core.unknown_keys import explain_with_hints
from outlast.models.config import ModelBinding

FILE = "outlast.toml"


class _Table(Record):
    """A table of `outlast.toml`. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid")


class PoolBinding(_Table):
    """A `[sandboxes.NAME]` table: the isolation and the limits of a pool of sandboxes."""

    kind: Literal["bubblewrap", "unisolated"] = "bubblewrap"
    memory: ByteSize = Field(default=ByteSize(2 * 2**30), ge=2**25)
    """The memory limit of each process."""
    processes: int = Field(default=64, ge=4)
    file_size: ByteSize = Field(default=ByteSize(2**30), gt=0)
    quota: ByteSize = Field(default=ByteSize(2 * 2**30), gt=0)
    """Of the whole folder."""
    timeout: Annotated[float, BeforeValidator(lambda given: seconds(str(given)))] = Field(
        default=600, gt=0, le=86_400
    )
    """The longest that a model may let a command run."""
    packages: list[Annotated[str, Field(pattern=r"^[A-Za-z0-9][ -~]*$")]] = Field(
        default=[], max_length=200
    )


class BlueprintEntry(_Table):
    installed: StrictBool = False
    """Whether to load the blueprint from an installed package."""
    project: str | None = None
    """The folder that the blueprint's steps may work in, relative to the workspace."""


class WorkflowEntry(_Table):
    name: str
    module: str | None = None
    export: str | None = None
    internal: StrictBool = False


class AgentEntry(_Table):
    name: str
    dir: str | None = None
    internal: StrictBool = False


def _dotted(table: object) -> object:
    """TOML reads an unquoted `ai.provider = false` as a table in a table."""
    if not isinstance(table, dict):
        return table
    flat = {name: value for name, value in table.items() if not isinstance(value, dict)}
    nested = {name: value for name, value in table.items() if name not in flat}
    return flat | {f"{a}.{b}": value for a, inner in nested.items() for b, value in inner.items()}


def _within(pattern: str) -> str:
    path = PureWindowsPath(pattern)  # It knows both separators.
    if not path.parts or path.anchor or ".." in path.parts:
        raise ValueError(f"{pattern!r} must name files inside the workspace")
    return pattern


class WorkspaceFile(_Table):
    """The content of `outlast.toml`."""

    auth: AuthConfig = Field(default_factory=AuthConfig)
    limits: dict[Per, dict[Period, Allowance]] = {}
    notify: list[Subscription] = []
    middleware: list[str] = []
    on_change: OnChange = "block"
    include: list[Annotated[str, AfterValidator(_within)]] = Field(default=[], max_length=1_000)
    """Patterns for the files that a release holds beside what the workspace loads."""
    capabilities: Annotated[dict[Capability, StrictBool], BeforeValidator(_dotted)] = {}
    models: dict[str, ModelBinding] = {}
    sandboxes: dict[str, PoolBinding] = {}
    blueprints: dict[str, BlueprintEntry] = {}
    workflows: list[WorkflowEntry] | None = None
    agents: list[AgentEntry] | None = None

    @model_validator(mode="after")
    def _check_fallbacks(self) -> Self:
        for name, binding in self.models.items():
            for other in binding.fallback:
                if other == name or other not in {"default", *self.models}:
                    raise ValueError(
                        f"models.{name}.fallback must list other bindings, and {other!r} is none"
                    )
        return self

    def pool(self, name: str) -> PoolBinding:
        if found := ({"default": PoolBinding()} | self.sandboxes).get(name):
            return found
        problem = f"There is no pool of sandboxes {name!r:.100}. Add [sandboxes.NAME] to {FILE}."
        raise OutlastError("sandbox_not_found", problem)

    @classmethod
    def read(cls, workspace: Path) -> "WorkspaceFile":
        path = workspace / FILE
        if not path.exists():
            return cls()
        try:
            return cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            problem = explain_with_hints(error, cls)
        except UnicodeDecodeError:
            problem = "it is not UTF-8. Save it in that encoding."
        except (tomllib.TOMLDecodeError, OSError, RecursionError) as error:
            problem = str(error)
        raise OutlastError("workspace_invalid", f"{FILE}: {problem}")


def is_workspace(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("agents", "workflows", FILE))


def require_workspace(root: Path) -> None:
    if not is_workspace(root):
        raise OutlastError(
            "workspace_invalid",
            f"{root} is not a workspace: it has no agents folder, workflows folder or {FILE}. "
            "Make one with `outlast init DIR`.",
        )
