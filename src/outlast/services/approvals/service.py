"""`ambient.approval`: the inbox, for code that continues while a person decides."""

import builtins
import functools
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, NamedTuple, ParamSpec, TypeVar

from outlast.core.codec import Codec, Json
from outlast.core.durations import Duration
from outlast.core.errors import OutcomeUnknown
from outlast.core.fingerprints import fingerprint
from outlast.core.ids import checked_label, derived_id, digest, new_id, wait_id
from outlast.core.pages import Page
from outlast.core.results import Result
from outlast.core.runs import Editable, Wait
from outlast.core.secrets import refuse_revealed
from outlast.core.signatures import Signature
from outlast.db.paging import PAGE
from outlast.durable.approvals import checked_editable
from outlast.durable.scope import current_step
from outlast.durable.workflows import Workflow
from outlast.engine.store.admission import NewRun
from outlast.engine.wait_tracker import wait_for
from outlast.services.approvals import store as detached_approvals
from outlast.services.approvals.approval import Approval
from outlast.services.approvals.workflow import CALL_ID, NAME, detached_wait
from outlast.services.service import Service, as_result, operation, write_operation

P = ParamSpec("P")
R = TypeVar("R")

_PAYLOAD = Codec[Json](Json, "The payload of an approval")


class _Edits(NamedTuple):
    """What a person may edit in a payload, and the JSON Schema that validates an edit."""

    editable: Editable
    schema: Json


@dataclass(frozen=True)
class Gated(Generic[R]):
    """The outcome of calling a function that `Approvals.tool` has wrapped."""

    status: Literal["pending", "done", "rejected"]
    approval: Approval
    result: R | None = None
    """The function's return value, if `status` is `done`."""

    def __str__(self) -> str:
        """Describe the outcome in words that can be sent to a model as a tool result."""
        if self.status == "pending":
            return "A person has been asked. Make the same call again once they have decided."
        if self.status == "rejected":
            return f"It was not approved, so it did not run. {self.approval.reason or ''}".strip()
        return str(self.result)


class Approvals(Service):
    """Asks people for approval without waiting. To wait in a workflow, use `request_approval`."""

    capability = "approval.inbox"

    @write_operation
    async def request(
        self,
        *,
        topic: str = "approval",
        title: str | None = None,
        payload: object = None,
        editable: bool | Sequence[str] = False,
        schema: Any = None,
        timeout: Duration | None = None,
        idempotency_key: str | None = None,
        on_decide: Workflow[..., Any] | str | None = None,
    ) -> Approval:
        """Put an approval in the inbox, and return it without waiting for the decision.

        Args:
            topic: A label by which approvals can be filtered.
            title: The heading that the person sees. By default, the topic.
            payload: The data to approve.
            editable: The payload's keys that the person may change, or True for all of it.
            schema: The payload's type. An edit is validated against its JSON Schema.
            timeout: How long until the approval expires, such as `"2d"`. By default it never does.
            idempotency_key: A second request with the same key returns the same approval. A retried
                step needs no key if it sends the same topic and payload.
            on_decide: A workflow, or its name, that has the parameter `approval`. It starts when
                the approval is approved, is rejected or expires.

        Example:
            asked = await ambient.approval.request(
                topic="refund", payload={"cents": 1400}, timeout="2d", on_decide="finish_refund"
            )
            approval_id = asked.unwrap().id
        """
        if idempotency_key is not None:
            run_id = derived_id("run", NAME, self._owner, idempotency_key)
        elif step := current_step():
            asked = fingerprint([topic, _PAYLOAD.encode(payload)])
            run_id = derived_id("run", step.key_for(NAME, asked))
        else:
            run_id = new_id("run")
        listener = on_decide.name if isinstance(on_decide, Workflow) else on_decide
        codec = Codec[Any](schema, "The payload of an approval") if schema else _PAYLOAD
        edits = _Edits(checked_editable(editable, codec.encode(payload)), schema and codec.schema())
        payload = codec.encode(payload) if schema else payload
        new, wait = self._asking(run_id, topic, title, payload, edits, timeout, listener)
        if listener and (engine := self._platform.engine):
            engine.find("workflow", listener).validate({"approval": Approval.of(wait, self._now)})
        return self._seen(await self._store.write(detached_approvals.ask, new, wait))

    @operation
    async def get(self, id: str) -> Approval:
        """Return an approval with its current status."""
        return self._seen(await self._store.read(detached_approvals.get, id, self._scope.tenant))

    @operation
    async def list(
        self,
        *,
        pending: bool | None = None,
        topic: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[Approval]:
        """Return a page of the approvals, the newest first. A tenant's run gets its tenant's.

        Args:
            pending: True for only open approvals, False for only closed ones, None for all.
            cursor: The `next_cursor` of the previous page.
        """
        page = await self._store.read(
            detached_approvals.search, pending, topic, self._scope.tenant, cursor, limit, self._now
        )
        data: builtins.list[Approval] = [Approval.of(wait, self._now) for wait in page.data]
        return Page(data=data, next_cursor=page.next_cursor)

    @write_operation
    async def cancel(self, id: str) -> Approval:
        """Withdraw a request that is still open. Its `on_decide` workflow does not start."""
        await self._store.read(detached_approvals.get, id, self._scope.tenant)
        return self._seen(await self._store.write(detached_approvals.withdraw, id, NAME, self._now))

    def tool(
        self,
        function: Callable[P, Coroutine[Any, Any, R]] | Callable[P, R],
        *,
        topic: str | None = None,
        timeout: Duration | None = None,
        conversation: str | None = None,
    ) -> Callable[P, Coroutine[Any, Any, Result[Gated[R]]]]:
        """Wrap a function so that it needs approval. Use this in your own model loop.

        The first call requests approval and returns the status `pending`. After a person has
        approved, a call with the same arguments runs the function. Each approval allows one call.

        Args:
            topic: The topic of the approvals. By default, the function's name.
            timeout: How long until an approval expires. By default it never does.
            conversation: An id for the conversation. An approval is valid only in the conversation
                that requested it. By default, the session's id, or else the run's id.
        """
        signature = Signature(function, f"function '{function.__name__}'")
        signature.require_named_parameters()

        async def ask_first(arguments: dict[str, Json]) -> Gated[R]:
            await self._enter("Approvals.tool")
            name, title = topic or function.__name__, f"Approve {function.__name__}"
            stored = signature.store(signature.validate(dict(arguments)), shows_all=True)
            step, asked = current_step(), stored.json
            # One conversation's approval must not let the same call through in another.
            asker = conversation or (step and (step.origin.session_id or step.origin.run_id))
            token = digest(self._owner, asker, name, fingerprint(asked))
            edits = _Edits(True, signature.schema())  # The function runs with the edited arguments.
            spent = digest(token, step.step.idempotency_key) if step else None
            if (
                step
                and step.repeated
                and await self._store.read(detached_approvals.was_approved, spent)
            ):
                raise OutcomeUnknown(
                    f"An earlier attempt of this step used the approval of '{name}'. The call may "
                    "have had its effect, and was not repeated."
                )
            new, wait = self._asking(new_id("run"), name, title, asked, edits, timeout, None, token)
            approval = self._seen(
                await self._store.write(detached_approvals.ask_or_use, new, wait, spent)
            )
            if approval.status != "approved":
                return Gated("pending" if approval.status == "pending" else "rejected", approval)
            values = signature.restore(signature.revise(stored, approval.payload))
            return Gated("done", approval, await signature.call(values))

        @functools.wraps(function)
        async def gated(*args: P.args, **kwargs: P.kwargs) -> Result[Gated[R]]:
            return await as_result(
                "Approvals.tool", ask_first(signature.by_name(signature.bind(args, kwargs)))
            )

        return gated

    def _asking(
        self,
        run_id: str,
        topic: str,
        title: str | None,
        payload: object,
        edits: _Edits,
        timeout: Duration | None,
        on_decide: str | None,
        token: str | None = None,
    ) -> tuple[NewRun, Wait]:
        now = self._now
        shown: dict[str, Json] = {
            "topic": checked_label("A topic", topic, "request_invalid"),
            "title": str(title or topic),
            "payload": _PAYLOAD.encode(payload),
        }
        refuse_revealed(shown, "The approval")
        asked: dict[str, Json] = shown | {
            "editable": edits.editable,
            "payload_schema": edits.schema,
        }
        asked["expires_at"] = None if timeout is None else self._after(timeout)
        request = digest(fingerprint([topic, payload, on_decide]))
        input = asked | {"on_decide": on_decide}
        new = NewRun(id=run_id, kind="workflow", name=NAME, input=input, request=request)
        new = replace(new, caller=self._scope.caller, tenant=self._scope.tenant)
        command = detached_wait(**asked)
        command.token = token
        return new, wait_for(command, wait_id(run_id, CALL_ID), run_id, new.tenant, now)

    @property
    def _owner(self) -> str:
        """What makes the keys that code chooses an agent's own, and a tenant's."""
        return self._scope.levels[-1]

    def _seen(self, wait: Wait) -> Approval:
        self._platform.wake_workers()
        return Approval.of(wait, self._now)
