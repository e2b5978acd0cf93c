"""The tools of a trial. The model sees each as it is, and a call is answered from the recording."""

from typing import Any

from outlast.agents.adapters.children import SubagentTool
from outlast.agents.built_in import files
from outlast.agents.built_in.planning import write_todos
from outlast.agents.tools import AnyTool
from outlast.core.codec import Encoded, Json
from outlast.core.errors import FatalError
from outlast.core.journal import Completed, Failed
from outlast.core.messages import ToolSpec
from outlast.core.trials import RecordedCall, Recording
from outlast.durable.commands import shortened
from outlast.durable.playback import nth_of
from outlast.durable.scope import require_step
from outlast.engine.store import journal
from outlast.services.scope import step_platform

SCRATCH = (*files.TOOLS, files.send_file, write_todos)
"""These touch only the trial's own files and state, so they run."""
NOT_RECORDED = "This is a trial, and no result is recorded for this call."


def for_trial(tool: AnyTool, recording: Recording) -> AnyTool:
    """A subagent is part of the trial, and a question is a wait like any other."""
    is_part = isinstance(tool, SubagentTool | RecordedTool) or tool.way in ("question", "client")
    return tool if is_part else RecordedTool(tool, recording)


def answer_to_gate(recording: Recording, name: str, arguments: Json) -> Json:
    """An approval that is not recorded is given, since the tool will not execute."""
    asked = (each for each in recording.tools if each.approval and each.is_for(name, arguments))
    if (call := next(asked, None)) is None:
        return {"approved": True}
    return {"approved": call.approval == "approved", "payload": call.edited, "reason": call.reason}


class RecordedTool(AnyTool):
    def __init__(self, tool: AnyTool, recording: Recording) -> None:
        self._tool, self._recording = tool, recording
        self.name, self.is_late, self.timeout = tool.name, tool.is_late, tool.timeout
        self.effect = "read" if tool.effect == "read" else "idempotent"

    @property
    def spec(self) -> ToolSpec:
        return self._tool.spec

    async def described(self) -> AnyTool:
        return RecordedTool(await self._tool.described(), self._recording)

    def check(self, arguments: Json) -> Encoded:
        return self._tool.check(arguments)

    def revise(self, arguments: Encoded, edited: Json) -> Encoded:
        return self._tool.revise(arguments, edited)

    def values_of(self, arguments: Encoded) -> dict[str, Any]:
        return self._tool.values_of(arguments)

    async def perform(self, arguments: Encoded) -> Json:
        tool, is_read = self._tool, self._tool.effect == "read"
        if tool in SCRATCH and not is_read:
            return await tool.perform(arguments)
        same = [each for each in self._recording.tools if self._ran_with(each, arguments.json)]
        if found := nth_of(same, await self._earlier(arguments.json) if same[1:] else 0):
            if found.error is not None:
                raise FatalError(found.error)
            return found.result
        if tool in SCRATCH or (self._recording.live and is_read and tool.way == "step"):
            return await tool.perform(arguments)
        raise FatalError(NOT_RECORDED)

    def _ran_with(self, call: RecordedCall, arguments: Json) -> bool:
        is_edit = call.name == self.name and call.edited == arguments
        return call.approval != "rejected" and (is_edit or call.is_for(self.name, arguments))

    async def _earlier(self, arguments: Json) -> int:
        """How often the run has made this call, as when it looks an order up again."""
        entries = await step_platform().store.read(
            journal.entries_from, require_step().origin.run_id, 0
        )
        ended = (
            e.call for e in entries if isinstance(e, Completed | Failed) and e.call.kind == "tool"
        )
        return len({c.id for c in ended if (c.name, c.input) == (self.name, shortened(arguments))})
