"""`ambient.approval`: the inbox, for code that goes on while a person decides."""

import builtins
import functools
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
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
from outlast.engine.store.runs import NewRun
from outlast.engine.wait_tracker import wait_for
from outlast.services.approvals import store as detached_approvals
from outlast.services.approvals.approval import Approval
from outlast.services.approvals.workflow import CALL_ID, NAME, detached_wait
from outlast.services.service import Service, as_result, operation, write_operation

P = ParamSpec("P")
R = TypeVar("R")

_PAYLOAD = Codec[Json](Json, "The payload of an approval")


class _Edits(NamedTuple):
    editable: Editable
    schema: Json


@dataclass(frozen=True)
class Gated(Generic[R]):
    """What became of a call to a function that asks first."""

    status: Literal["pending", "done", "rejected"]
    approval: Approval
    result: R | None = None

    def __str__(self) -> str:
        """For a model to read."""
        if self.status == "pending":
            return "A person has been asked. Make the same call again once they have decided."
        if self.status == "rejected":
            return f"It was not approved, so it did not run. {self.approval.reason or ''}".strip()
        return str(self.result)


class Approvals(Service):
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
        """Ask a person, and go on at once.

        Args:
            editable: The payload's keys that the person may change, or True for all of it.
            schema: The payload's type, whose JSON Schema checks an edit.
            idempotency_key: Asking again with it gives the same approval. A step needs none.
            on_decide: A workflow with the parameter `approval`. It starts when the approval is
                approved, rejected or expires.
        """
        if idempotency_key is not None:
            run_id = derived_id("run", NAME, self._scope.owner, idempotency_key)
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
        return self._seen(await self._store.read(detached_approvals.get, id))

    @operation
    async def list(
        self,
        *,
        pending: bool | None = None,
        topic: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[Approval]:
        """Every approval in the inbox, the newest first: the open ones, the closed ones or all."""
        page = await self._store.read(
            detached_approvals.search, pending, topic, cursor, limit, self._now
        )
        data: builtins.list[Approval] = [Approval.of(wait, self._now) for wait in page.data]
        return Page(data=data, next_cursor=page.next_cursor)

    @write_operation
    async def cancel(self, id: str) -> Approval:
        """Withdraw a request that is still open. Its `on_decide` does not start."""
        return self._seen(await self._store.write(detached_approvals.withdraw, id, NAME, self._now))

    def tool(
        self,
        function: Callable[P, Coroutine[Any, Any, R]] | Callable[P, R],
        *,
        topic: str | None = None,
        timeout: Duration | None = None,
        conversation: str | None = None,
    ) -> Callable[P, Coroutine[Any, Any, Result[Gated[R]]]]:
        """Wrap a function for a model loop of your own, so that it asks first.

        The first call asks and is `pending`. Once a person has approved, the same call runs the
        function, and uses the approval up.

        Args:
            conversation: Whose approvals these are. By default the session's, or else the run's.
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
            token = digest(self._scope.owner, asker, name, fingerprint(asked))
            edits = _Edits(True, signature.schema())  # The edit is what runs.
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
        command = detached_wait(**asked)
        command.token = token
        return new, wait_for(command, wait_id(run_id, CALL_ID), run_id, now)

    def _seen(self, wait: Wait) -> Approval:
        self._platform.wake_workers()
        return Approval.of(wait, self._now)
