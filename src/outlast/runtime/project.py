"""`outlast.toml`: model bindings, and explicit lists in place of the scan."""

import tomllib
from pathlib import Path

from pydantic import ConfigDict, StrictBool, ValidationError

from outlast.core.codec import Json, Record
from outlast.core.errors import OutlastError, explain
from outlast.runtime.settings import HttpUrl

FILE = "outlast.toml"


class _Table(Record):
    model_config = ConfigDict(extra="forbid")


class ModelBinding(_Table):
    model: str
    base_url: HttpUrl | None = None
    api_key_env: str | None = None
    """The variable that holds the key. The key itself never stands in this file."""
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


class Project(_Table):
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
