"""Who makes a request, and what they may do and see."""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from outlast.core import events
from outlast.core.callers import Caller, Partition
from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.ids import MAX_LABEL, checked_label
from outlast.core.messages import Message
from outlast.core.runs import Run, Wait

StaffRole = Literal["viewer", "approver", "operator"]
"""Staff see everything. An approver may also answer waits, and an operator may do anything."""

actor: ContextVar[str] = ContextVar("outlast_actor", default="code")
"""The name under which the audit log records what is done. It grants nothing."""

_OF_A_CHILD = (
    events.RunStarted,
    events.WaitOpened,
    events.WaitClosed,
    events.ChildStarted,
    events.ChildEnded,
    events.RunEnded,
)
"""The events of a child run that say nothing of its result."""


class Trust(Record):
    """What a client is trusted with. A key has all of it, and a person's token by default none."""

    system_text: bool = False
    """Whether it may add to the agent's instruction."""
    tool_results: bool = False
    """Whether it may send the results of tool calls that no model made."""
    history: bool = False
    """Whether the earlier messages that it sends are believed."""
    raw_results: bool = False
    """Whether it may read what tools have returned."""


TRUSTED = Trust.model_construct(system_text=True, tool_results=True, history=True, raw_results=True)


class Reach(Record):
    """The root runs that belong to a credential. A child belongs to whomever its root does."""

    partition: Partition | None = None
    """For a person: only their own runs of `agents` and `workflows`."""
    key_id: str | None = None
    agents: tuple[str, ...] = ()
    workflows: tuple[str, ...] = ()

    def covers(self, root: Run) -> bool:
        is_named = root.name in (self.agents if root.kind == "agent" else self.workflows)
        is_started = self.key_id is not None and root.key_id == self.key_id
        return root.partition == self.partition and (is_named or is_started)


@dataclass(frozen=True, kw_only=True)
class Credential:
    """The identity and the permissions of whoever makes a request."""

    name: str
    key_id: str | None = None
    staff: StaffRole | None = None
    caller: Caller | None = None
    """The person for whom the request is made. Such a credential is never staff."""
    roles: tuple[str, ...] = ()
    agents: tuple[str, ...] | None = ()
    """The agents that it may use. None means all that are not internal."""
    workflows: tuple[str, ...] = ()
    may_approve: bool = False
    may_signal: bool = False
    """Whether it may send values to the hooks of its runs."""
    may_deploy: bool = False
    """Whether it may upload code. No operator may."""
    trust: Trust = TRUSTED
    expires_at: datetime | None = None

    @classmethod
    def of_staff(cls, name: str, role: StaffRole = "operator") -> "Credential":
        """When keys are not in use, everyone is an operator."""
        is_operator = role == "operator"
        return cls(
            name=name,
            staff=role,
            agents=None if is_operator else (),
            may_approve=role != "viewer",
            may_signal=is_operator,
        )

    def acting_for(
        self, caller: Caller, agents: Iterable[str], workflows: Iterable[str]
    ) -> "Credential":
        """The same key with a person's rights. A customer must not approve as an operator."""
        return replace(
            self,
            name=caller.user,
            staff=None,
            caller=caller,
            roles=tuple(caller.roles),
            agents=tuple(agents),
            workflows=tuple(workflows),
            may_approve=self.may_approve and not self.staff,
        )

    @property
    def is_operator(self) -> bool:
        return self.staff == "operator"

    @property
    def partition(self) -> Partition | None:
        return self.caller.partition if self.caller else None

    @property
    def namespace(self) -> str | None:
        """What makes its idempotency keys and its session names its own."""
        return self.caller.partition.id if self.caller else self.key_id

    @property
    def prefix(self) -> str:
        """The prefix of its stored session names. Staff see all names in full."""
        return "" if self.staff else f"{self.namespace}/"

    def session_id(self, name: str) -> str:
        """Return the id under which its session of that name is stored."""
        room = MAX_LABEL - len(self.prefix)
        if len(checked_label("A session's name", name, "request_invalid")) > room:
            raise OutlastError("request_invalid", f"A session's name may have {room} characters.")
        return self.prefix + name

    @property
    def reach(self) -> Reach | None:
        """None for staff, who reach every run."""
        if self.caller:
            agents = self.agents or ()
            return Reach(partition=self.partition, agents=agents, workflows=self.workflows)
        return None if self.staff else Reach(key_id=self.key_id, workflows=self.workflows)

    def owns(self, root: Run) -> bool:
        return (reach := self.reach) is None or reach.covers(root)

    def is_asked_by(self, wait: Wait) -> bool:
        """Whether the wait is for a role of theirs. It then need not be of their own run."""
        return wait.role in self.roles and self.is_in_tenant_of(wait)

    def is_in_tenant_of(self, wait: Wait) -> bool:
        """Staff and keys are the workspace's own, and so are in every tenant."""
        return self.caller is None or self.caller.tenant == wait.tenant

    def sees(self, wait: Wait) -> bool:
        return self.staff is not None or wait.audience != "operator"

    def require_may_cancel(self, run: Run) -> None:
        if self.is_operator:
            return
        if run.parent_id:  # Or a customer could cancel a review, and the agent would go on.
            raise OutlastError("forbidden", "Only a whole run can be cancelled, not a child.")
        if not self.caller and run.key_id != self.key_id:
            raise OutlastError("forbidden", "A key may cancel only the runs that it has started.")

    def require_may_answer(self, wait: Wait) -> None:
        allowed = [
            "question",
            "confirmation",
            *["approval"] * (self.may_approve or bool(wait.role)),
        ]
        is_allowed = wait.kind in allowed and self.sees(wait) and self.staff != "viewer"
        if not (self.is_operator or is_allowed):
            raise OutlastError("forbidden", f"'{self.name}' may not answer this {wait.kind}.")

    def objection_to_deciding(self, wait: Wait, root: Run) -> str | None:
        """Say why an approval's policy keeps them from deciding it, if it does."""
        if wait.role and wait.role not in self.roles:
            return f"This approval needs the role {wait.role!r}, which '{self.name}' lacks."
        # Go by the name, because one person may come both as a user and as staff.
        has_started = self.key_id is not None and self.key_id == root.key_id and not self.caller
        is_requester = has_started or (root.caller and root.caller.user == self.name)
        if wait.policy and wait.policy.not_requester and is_requester:
            return f"'{self.name}' has asked for this, so somebody else must decide it."
        return None

    def view_of(self, wait: Wait) -> Wait:
        """Return the wait, with its details hidden if this credential may not see them."""
        if self.sees(wait):
            return wait
        hidden = {"kind": "confirmation", "title": "A member of staff has been asked"}
        return wait.model_copy(
            update=hidden | dict.fromkeys(("topic", "payload", "preview", "answer", "reason"))
        )

    def reading(self, message: Message) -> Message:
        """Return the message as this credential may see it.

        A tool's error may contain anything, so only the model and staff see its text.
        """
        is_ours = message.role == "tool" and message.source != "client"
        if (is_ours or message.is_internal) and message.is_error and not self.staff:
            return _without_content(message, "The tool call did not succeed.")
        if self.trust.raw_results:
            return message
        if is_ours or message.is_internal:  # A summary quotes results.
            return _without_content(message, "This is not shown.")
        return message.model_copy(update={"rewritten": None}) if message.rewritten else message

    def view_of_run(self, run: Run) -> Run:
        if self.staff:
            return run
        session = run.session_id and run.session_id.removeprefix(self.prefix)
        shown: dict[str, object] = {
            "session_id": session,
            "error": run.error and run.error.for_client,
        }
        own = [each for each in run.feedback if each.by == self.name]
        hidden = ["input", "output"] if self._is_hidden(run) else []
        if run.kind == "agent" and run.input and run.input["messages"][-1:]:
            hidden += ["input"] * (run.input["messages"][-1].get("source") == "decision")
            # A run with no session begins with copies of earlier runs' messages.
            given = (self.reading(Message(**each)) for each in run.input["messages"])
            read = [each.model_dump(mode="json", exclude_defaults=True) for each in given]
            shown["input"] = run.input | {"messages": read}
        return run.model_copy(update={**shown, "feedback": own, **dict.fromkeys(hidden)})

    def view_of_event(self, event: events.Event, run: Run) -> events.Event | None:
        """Return an event of the run, or None to leave it out. Only staff see logs and errors."""
        if self.staff:
            return event
        if self._is_hidden(run) and not isinstance(event, _OF_A_CHILD):
            return None
        match event:
            case events.RunEnded(error=error):
                output = None if self._is_hidden(run) else event.output
                shown = {"error": error and error.for_client, "output": output}
                return event.model_copy(update=shown)
            case events.WaitOpened(wait=wait) | events.WaitClosed(wait=wait):
                return event if self.sees(wait) else None
            case events.MessageAdded() | events.ToolReturned():
                return event.model_copy(update={"message": self.reading(event.message)})
            case events.CommandOutput() if not self.trust.raw_results:
                return None
            case events.StepEnded():
                return event.model_copy(update={"error": None, "error_type": None})
        return None if isinstance(event, events.Notice) else event

    def _is_hidden(self, run: Run) -> bool:
        """What a child returns is the result of a tool or of a step."""
        return run.parent_id is not None and not self.trust.raw_results


def _without_content(message: Message, text: str) -> Message:
    kept = {"role", "id", "parent_id", "client_id", "source", "covers", "tool_call_id", "is_error"}
    outcome = message.call_outcome if message.is_error else message.outcome
    return Message(content=text, outcome=outcome, **message.model_dump(include=kept))


ANONYMOUS = Credential(name="anonymous")
CODE = Credential.of_staff("code")
