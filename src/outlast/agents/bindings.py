"""What an agent declares that it uses, by the names that the workspace resolves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from outlast.core.errors import OutlastError, UsageError

if TYPE_CHECKING:
    from outlast.services.workspace_file import WorkspaceFile


@dataclass(frozen=True, kw_only=True)
class Bindings:
    """The resources that an agent's handler may use, by name.

    Args:
        models: Names from `[models]` in `outlast.toml`, for `ctx.turn` and `ctx.evaluate`.
        connections: The ids of installed connections, for `ctx.invoke`.
        sandbox_pools: Names from `[sandboxes]` in `outlast.toml`, for `ctx.sandbox_pool`.
    """

    models: Sequence[str] = ()
    connections: Sequence[str] = ()
    sandbox_pools: Sequence[str] = ()

    def __post_init__(self) -> None:
        for kind, names in vars(self).items():
            if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
                raise UsageError(f"Bindings({kind}=) takes a list of names.")

    def require_in(self, toml: "WorkspaceFile") -> None:
        """Raise `binding_invalid` if `outlast.toml` lacks one of the models or sandbox pools.

        Connections can be installed while a runtime is serving, so each run checks those itself.
        """
        known = {
            "models": {"default", *toml.models},
            "sandboxes": {"default", *toml.sandboxes},
        }
        for table, names in (("models", self.models), ("sandboxes", self.sandbox_pools)):
            for name in (name for name in names if name not in known[table]):
                other = next((f"is one of [{t}]" for t in known if name in known[t]), "is missing")
                problem = f"the binding '{name}' {other}. Add [{table}.{name}] to outlast.toml."
                raise OutlastError("binding_invalid", problem)
