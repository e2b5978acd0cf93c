"""`outlast.toml`: model bindings, capabilities, and explicit lists in place of the scan."""

import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, PositiveInt, StrictBool, ValidationError

from outlast.core.codec import Json, Record
from outlast.core.contract import Capability
from outlast.core.errors import OutlastError, explain
from outlast.services.environment import HttpUrl

FILE = "outlast.toml"


class _Table(Record):
    model_config = ConfigDict(extra="forbid")


class ModelBinding(_Table):
    model: str
    base_url: HttpUrl | None = None
    api_key_env: str | None = None
    """The variable that holds the key. The key itself never stands in this file."""
    context_window: PositiveInt | None = None
    options: dict[str, Json] = {}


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


class Project(_Table):
    capabilities: Annotated[dict[Capability, StrictBool], BeforeValidator(_dotted)] = {}
    models: dict[str, ModelBinding] = {}
    workflows: list[WorkflowEntry] | None = None
    agents: list[AgentEntry] | None = None

    @classmethod
    def read(cls, workspace: Path) -> "Project":
        path = workspace / FILE
        if not path.exists():
            return cls()
        try:
            return cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            problem = explain(error).replace("Extra inputs are not permitted", "unknown key")
        except UnicodeDecodeError:
            problem = "it is not UTF-8. Save it in that encoding."
        except (tomllib.TOMLDecodeError, OSError, RecursionError) as error:
            problem = str(error)
        raise OutlastError("workspace_invalid", f"{FILE}: {problem}")
