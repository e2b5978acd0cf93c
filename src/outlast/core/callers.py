"""Who makes a request, and what they may do."""

from contextvars import ContextVar
from dataclasses import dataclass

from outlast.core.errors import OutlastError
from outlast.core.runs import Wait

actor: ContextVar[str] = ContextVar("outlast_actor", default="code")
"""The name under which the audit log records what is done. It grants nothing."""


@dataclass(frozen=True, kw_only=True)
class Caller:
    name: str
    key_id: str | None = None
    is_operator: bool = False
    may_approve: bool = False
    agents: tuple[str, ...] = ()
    """The only ones that it may talk to. If none, all that are not internal."""

    @classmethod
    def local(cls, name: str) -> "Caller":
        """Where there are no keys, everyone is an operator."""
        return cls(name=name, is_operator=True, may_approve=True)

    @property
    def prefix(self) -> str:
        """How the stored names of its sessions begin. An operator sees them all, in full."""
        return "" if self.is_operator else f"{self.key_id}/"

    def owns(self, key_id: str | None) -> bool:
        return self.is_operator or (key_id is not None and key_id == self.key_id)

    def require_may_answer(self, wait: Wait) -> None:
        allowed = ("question", "confirmation", *(["approval"] if self.may_approve else []))
        if not self.is_operator and wait.kind not in allowed:
            raise OutlastError(
                "forbidden", f"The key '{self.name}' may not answer this {wait.kind}."
            )


ANONYMOUS = Caller(name="anonymous")
CODE = Caller.local("code")
