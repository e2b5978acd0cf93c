"""`ask_user`: a tool whose result a person writes."""

from outlast.agents.records import ExecutionMode
from outlast.agents.tools import AnyTool
from outlast.core.codec import Json
from outlast.core.messages import ToolSpec


class _AskUser(AnyTool):
    name = "ask_user"
    way: ExecutionMode = "question"

    @property
    def spec(self) -> ToolSpec:
        question: Json = {"type": "string", "minLength": 1, "maxLength": 10_000}
        return ToolSpec(
            name=self.name,
            description="Ask the user for something that only they know, and wait for the answer.",
            parameters={
                "type": "object",
                "properties": {"question": question},
                "required": ["question"],
            },
        )


ask_user: AnyTool = _AskUser()
"""A tool with which the model asks the user a question. The run waits for the answer."""
