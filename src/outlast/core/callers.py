"""Who makes a request, and what they may do."""

from contextvars import ContextVar
from dataclasses import dataclass

from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.core.runs import Wait

actor: ContextVar[str] = ContextVar("outlast_actor", default="code")
"""The name under which the audit log records what is done. It grants nothing."""


@dataclass(frozen=True, kw_only=True)
class Credential:
    """The identity and the permissions of whoever makes a request."""

    name: str
    key_id: str | None = None
    is_operator: bool = False
    may_approve: bool = False
    agents: tuple[str, ...] = ()
    """The only agents that this caller may use. Empty means all agents that are not internal."""

    @classmethod
    def local(cls, name: str) -> "Credential":
        """Return an operator's credential. When keys are not in use, everyone is an operator."""
        return cls(name=name, is_operator=True, may_approve=True)

    @property
    def prefix(self) -> str:
        """The prefix of this caller's stored session names. Operators see all names in full."""
        return "" if self.is_operator else f"{self.key_id}/"

    def owns(self, key_id: str | None) -> bool:
        return self.is_operator or (key_id is not None and key_id == self.key_id)

    def sees(self, wait: Wait) -> bool:
        return self.is_operator or wait.audience != "operator"

    def view_of(self, wait: Wait) -> Wait:
        """Return the wait, with its details hidden if this caller may not see them."""
        if self.sees(wait):
            return wait
        hidden = {"kind": "confirmation", "title": "A member of staff has been asked"}
        return wait.model_copy(
            update=hidden | dict.fromkeys(("topic", "payload", "answer", "reason"))
        )

    def reading(self, message: Message) -> Message:
        """Return the message as this caller may see it.

        A tool's error may contain anything, so only the model and operators see its text.
        """
        is_hidden = message.is_error and message.source != "client" and not self.is_operator
        return (
            message.model_copy(update={"content": "The tool call did not succeed."})
            if is_hidden
            else message
        )

    def require_may_answer(self, wait: Wait) -> None:
        allowed = ("question", "confirmation", *(["approval"] if self.may_approve else []))
        if not self.is_operator and (wait.kind not in allowed or not self.sees(wait)):
            raise OutlastError(
                "forbidden", f"The key '{self.name}' may not answer this {wait.kind}."
            )


ANONYMOUS = Credential(name="anonymous")
CODE = Credential.local("code")
