"""What an agent declares that it uses, by the names that the workspace resolves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from outlast.core.errors import OutlastError, UsageError

if TYPE_CHECKING:
    from outlast.services.workspace_file import WorkspaceFile


@dataclass(frozen=True, kw_only=True)
class Bindings:
    models: Sequence[str] = ()
    connections: Sequence[str] = ()
    sandbox_pools: Sequence[str] = ()

    def __post_init__(self) -> None:
        for kind, names in vars(self).items():
            if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
                raise UsageError(f"Bindings({kind}=) takes a list of names.")

    def require_in(self, toml: "WorkspaceFile") -> None:
        """Connections are installed while a runtime serves, so a run looks for those itself."""
        known = {
            "models": {"default", *toml.models},
            "sandboxes": {"default", *toml.sandboxes},
        }
        for table, names in (("models", self.models), ("sandboxes", self.sandbox_pools)):
            for name in (name for name in names if name not in known[table]):
                other = next((f"is one of [{t}]" for t in known if name in known[t]), "is missing")
                problem = f"the binding '{name}' {other}. Add [{table}.{name}] to outlast.toml."
                raise OutlastError("binding_invalid", problem)
