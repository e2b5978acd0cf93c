"""`Gate`: which calls of a tool need approval, and from whom."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from outlast.agents.records import GateTerms
from outlast.agents.tools import AnyTool
from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import UsageError
from outlast.core.outcomes import Fallback
from outlast.core.threads import invoke
from outlast.durable.approvals import checked_editable, checked_fallback, checked_policy

PATIENCE = 30
"""Seconds after which a `when` that has not returned counts as true."""

Gates = Mapping[str, "bool | Gate"]


@dataclass(frozen=True, kw_only=True)
class Gate:
    """A value for `interrupt_on`, in place of True.

    Args:
        when: Takes the validated arguments by name, and says whether the call needs approval. It
            runs once, in a step, and may be async. If it raises or returns None, the call does.
        role: Only somebody with this role may decide. An operator needs it too.
        not_requester: Whoever sent the message may not decide.
        approvals: How many different people must approve. With several, none can edit the call.
        editable: The arguments that the approver may change, or True for all, or False for none.
        timeout: How long to wait, such as `"2d"`. By default there is no deadline.
        fallback: The decision that applies after a timeout.
        blocks_chat: If false, the conversation goes on meanwhile. The call runs when it is
            approved, and the agent then tells the user. This needs a session.

    Example:
        ```python
        large = Gate(when=lambda args: args["amount"] > 100, role="finance", blocks_chat=False)
        agent = Agent(name="support", tools=[refund], interrupt_on={"refund": large})
        ```
    """

    when: Callable[[dict[str, Any]], object | Awaitable[object]] | None = None
    role: str | None = None
    not_requester: bool = False
    approvals: int = 1
    timeout: Duration | None = None
    fallback: Fallback = "reject"
    blocks_chat: bool = True
    editable: bool | Sequence[str] = True

    def __post_init__(self) -> None:
        if not (self.when is None or callable(self.when)):
            raise UsageError("when= takes a function of the call's arguments.")
        if not isinstance(self.editable, bool | list | tuple):
            raise UsageError("editable= takes True, False or a list of the tool's arguments.")
        checked_fallback(self.fallback)
        self._terms(may_defer=True)

    def require_arguments_of(self, tool: AnyTool) -> None:
        """Raise if `editable` names an argument that the tool does not have."""
        if not isinstance(self.editable, bool):
            checked_editable(self.editable, tool.spec.parameters.get("properties", {}))

    def _terms(self, *, may_defer: bool) -> GateTerms:
        return GateTerms(
            policy=checked_policy(self.role, self.not_requester, self.approvals),
            timeout=seconds_or_none(self.timeout),
            fallback=None if self.timeout is None else self.fallback,
            editable=self.editable if isinstance(self.editable, bool) else [*self.editable],
            is_deferred=may_defer and not self.blocks_chat,
        )


async def judged(
    gate: bool | Gate, tool: str, arguments: Callable[[], dict[str, Any]], *, may_defer: bool
) -> GateTerms | None:
    """Return the terms of the call's approval, or None if it needs none."""
    if not isinstance(gate, Gate):
        return GateTerms() if gate else None
    try:
        async with asyncio.timeout(PATIENCE):
            verdict = await invoke(gate.when, arguments()) if gate.when else True
        if verdict is not None and not verdict:
            return None
    except Exception as error:
        problem = "The `when` of the gate on '%s' has raised %r, so the call needs approval."
        logging.getLogger("outlast").warning(problem, tool, error)
    return gate._terms(may_defer=may_defer)
