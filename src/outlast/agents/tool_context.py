"""What a tool can access in its conversation: the location of the files, and the shared state."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from outlast.agents.records import RunAreas
from outlast.core.codec import Codec, Json
from outlast.core.documents import Citation
from outlast.core.errors import UsageError
from outlast.core.events import StateChanged
from outlast.core.files import Attachment
from outlast.core.ids import checked_label
from outlast.core.runs import Preview
from outlast.durable.scope import require_step
from outlast.services.scope import step_platform

if TYPE_CHECKING:
    from outlast.agents.middleware.models import ModelChain
    from outlast.sessions.folder import Folder
    from outlast.sessions.states import SharedState

current: ContextVar[RunAreas] = ContextVar("outlast_home")
current_model: ContextVar[Callable[[], "ModelChain"]] = ContextVar("outlast_model")
"""Inside a tool, the model of the agent that called it."""
offered: ContextVar[list[Citation]] = ContextVar("outlast_offered")
"""Inside a tool, the passages that it gives the model to cite."""
sent: ContextVar[list[Attachment]] = ContextVar("outlast_sent")
"""Inside a tool, the files that it hands to the user."""
depth: ContextVar[int] = ContextVar("outlast_depth", default=0)
"""Inside a tool, how many subagents deep its run is."""
approved: ContextVar[Preview | None] = ContextVar("outlast_approved", default=None)
"""Inside a tool, what the call's approver was shown."""

_VALUE = Codec[Json](Json, "A value of the session's state")


def require_areas(what: str) -> RunAreas:
    if (home := current.get(None)) is None:
        raise UsageError(f"{what} works only inside a tool that an agent has called.")
    return home


def current_folder(home: RunAreas | None = None) -> "Folder":
    from outlast.sessions.folder import Folder  # Imported late: it loads SQLAlchemy.

    home = home or require_areas("A file tool")
    agent = home.owner or require_step().origin.name
    return Folder(step_platform(), agent, home.files, home.results, home.has_sandbox)


def files_prefix() -> str:
    """Return the key prefix of this conversation's files in the agent's bucket `fs`.

    This works only inside a tool that an agent has called.
    """
    home = require_areas("files_prefix")
    return f"{home.state if home.owner else home.files}/"


class SessionState:
    """A JSON object that a conversation's tools and its client share. The model never sees it."""

    async def read(self) -> dict[str, Any]:
        """Return the whole state."""
        return await step_platform().store.read(_state().get)

    async def set(self, key: str, value: object) -> None:
        """Set one key of the state. The value must have a JSON form."""
        await self.update(key, lambda _: value)

    async def update(
        self, key: str, change: Callable[[Any], object], default: object = None
    ) -> Any:
        """Change one key of the state atomically, and return the new value.

        Args:
            change: A function that takes the current value and returns the new value.
            default: The value that `change` gets if the key is missing.
        """
        state = _state()
        checked_label("A key of the state", key)

        def changes(present: Mapping[str, Json]) -> dict[str, Json]:
            return {key: _VALUE.encode(change(present.get(key, _VALUE.encode(default))))}

        changed = await step_platform().store.write(state.change, changes)
        require_step().emit(StateChanged(key=key, value=changed[key]))
        return changed[key]


def _state() -> "SharedState":
    from outlast.sessions.session import SessionData  # Imported late: it loads SQLAlchemy.

    area = require_areas("session_state").state
    return SessionData(require_step().origin.name, area).state


session_state = SessionState()
"""The JSON state that a conversation's tools share with its client. Use it inside a tool."""
