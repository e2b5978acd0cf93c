"""What an editor lets an agent do in its project without asking."""

from outlast.core.host_protocol.commands import PermissionMode
from outlast.services.platform import Platform, Resource


class PermissionModes(Resource):
    """The mode of each session that is open in this process.

    A mode is never stored, so that no other editor inherits it.
    """

    def __init__(self, platform: Platform) -> None:
        self._modes: dict[tuple[str, str], PermissionMode] = {}

    def get(self, agent: str, session: str) -> PermissionMode:
        return self._modes.get((agent, session), "default")

    def set(self, agent: str, session: str, mode: PermissionMode) -> None:
        self._modes[agent, session] = mode
