"""Closes waits from outside the run. An answer is validated first, so a bad one closes nothing."""

import contextlib
import dataclasses
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from outlast.core import edits, exact
from outlast.core.codec import Codec, Encoded, Json
from outlast.core.credentials import Credential, Reach
from outlast.core.errors import OutlastError, explain
from outlast.core.ids import checked_label, wait_id
from outlast.core.runs import Wait
from outlast.db.transaction import Tx
from outlast.durable.approvals import ApprovalAnswer
from outlast.durable.commands import OpenWait
from outlast.durable.instance import WorkflowInstance
from outlast.durable.nondeterminism import NondeterminismError
from outlast.durable.questions import Answers, ConfirmationAnswer, Question
from outlast.engine.context import EngineContext
from outlast.engine.handover import on_own_code
from outlast.engine.loaded_run import look_at
from outlast.engine.store import hooks, runs, waits
from outlast.engine.store.hooks import Delivery

M = TypeVar("M", bound=BaseModel)

_ANSWER = Codec[Json](Json, "The answer")


HookStatus = Literal["delivered", "kept", "duplicate"]


async def answer(
    context: EngineContext,
    wait: Wait,
    given: object,
    who: Credential | str | None,
    delivery: Delivery | None = None,
) -> Wait:
    """Every answer comes through here, so an approval's policy holds however it is sent."""
    by = who.name if isinstance(who, Credential) else who
    if wait.policy:
        root = (await context.database.read(runs.lineage, wait.run_id))[-1]
        decider = who if isinstance(who, Credential) else Credential(name=who or "code")
        if objection := decider.objection_to_deciding(wait, root):
            raise OutlastError("forbidden", objection)
    waits.require_open(wait, context.clock.now())
    with _as_answer():
        offered = Encoded(delivery.value, delivery.exact) if delivery else _offered(given)
        value, reason = await _checked(context, wait, offered)

    def close(tx: Tx, now: datetime) -> Wait:
        if delivery:
            hooks.consume(tx, delivery, wait.run_id, now)
        return waits.answer(tx, wait, value.json, by, reason, now, exact=value.exact)

    closed = await context.database.write(close, context.clock.now())
    context.announce()
    return closed


async def resume_hook(
    context: EngineContext,
    token: str,
    given: object,
    by: str | None,
    key: str | None = None,
    *,
    tenant: str | None = None,
    reach: Reach | None = None,
) -> tuple[HookStatus, Wait | None]:
    """Hand a value to the run that waits on a token, or keep it for the next wait."""
    checked_label("A hook's token", token, "request_invalid")
    if tenant is not None:
        checked_label("A tenant's id", tenant, "request_invalid")
    offered = _offered(given)
    delivery = Delivery(token, tenant, offered.json, offered.exact, by, key, reach)
    delivery = dataclasses.replace(delivery, exact=await _checked_early(context, delivery))
    try:
        while wait := await context.database.write(hooks.offer, delivery, context.clock.now()):
            try:
                return "delivered", await answer(context, wait, delivery.value, by, delivery)
            except NondeterminismError:
                await context.database.write(hooks.keep_for, wait, delivery, context.clock.now())
                break
            except OutlastError as error:
                # `wait_closed` means that another value came first, so offer this one again.
                if error.code != "wait_closed":
                    raise
    except hooks.Duplicate:
        return "duplicate", None
    return "kept", None


def _offered(given: object) -> Encoded:
    """Encode an answer. Plain JSON counts as outside data, but a Python object keeps its class."""
    stored = _ANSWER.store(given)
    return stored if stored.exact[1:] else Encoded(stored.json)


@contextlib.contextmanager
def _as_answer() -> Iterator[None]:
    try:
        yield
    except OutlastError as error:
        if error.code != "value_invalid":
            raise
        raise OutlastError("answer_invalid", error.message, faults=error.faults) from None


async def _checked_early(context: EngineContext, delivery: Delivery) -> Json:
    """Validate an early value against the token's last wait, and return the value's exact form."""
    token, offered = delivery.token, Encoded(delivery.value, delivery.exact)
    if run_id := await context.database.read(hooks.between_waits, delivery, context.clock.now()):
        with contextlib.suppress(NondeterminismError), _as_answer():
            if checked := await _checked_by_last_wait(context, run_id, token, offered):
                digest, *form = checked.exact
                return [digest, *(form or [exact.Writer().write(checked.json)])]
    return offered.exact


@on_own_code
async def _checked_by_last_wait(
    context: EngineContext, run_id: str, token: str, value: Encoded
) -> Encoded | None:
    command = await look_at(context, run_id, lambda code: code.last_hooks.get(token))
    return command.check(value) if command else None


async def _checked(
    context: EngineContext, wait: Wait, offered: Encoded
) -> tuple[Encoded, str | None]:
    """The answer as it will be stored, and the reason that came with it."""
    given = offered.json
    match wait.kind:
        case "approval":
            decision = _parsed(ApprovalAnswer, given)
            is_edited = decision.approved and decision.payload not in (None, wait.payload)
            payload = await _edited(context, wait, decision.payload) if is_edited else Encoded(None)
            value = decision.model_dump() | {"payload": payload.json}
            return Encoded(value, payload.exact), decision.reason
        case "question":
            questions = [Question(**question) for question in wait.payload["questions"]]
            answers = _parsed(Answers, given).completed(questions)
            return Encoded(answers.model_dump()), answers.reason
        case "confirmation":
            confirmation = _parsed(ConfirmationAnswer, given)
            return Encoded(confirmation.model_dump()), confirmation.feedback
        case "hook":
            return await _checked_by_code(context, wait.run_id, wait, offered), None
        case "timer":
            return Encoded(None), None
        case "child":
            problem = f"The wait {wait.id} ends with the run {wait.token}. Cancel that instead."
            raise OutlastError("answer_invalid", problem)


async def _edited(context: EngineContext, wait: Wait, given: Json) -> Encoded:
    payload = Encoded(edits.permitted(given, wait.payload, wait.editable, wait.json_schema))
    try:
        # Even without a schema, because the code may have been given one since the wait opened.
        return await _checked_by_code(context, wait.run_id, wait, payload)
    except NondeterminismError:
        if wait.json_schema:
            raise
        return payload


def _parsed(model: type[M], given: Json) -> M:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise OutlastError("answer_invalid", f"The answer is invalid: {explain(error)}") from None


@on_own_code
async def _checked_by_code(
    context: EngineContext, run_id: str, wait: Wait, value: Encoded
) -> Encoded:
    """Validate with the author's own type and its validators."""

    def find(instance: WorkflowInstance) -> OpenWait | None:
        pending = () if instance.finished else instance.pending.values()
        alike = (c for c in pending if isinstance(c, OpenWait) and c.kind == wait.kind)
        return next((c for c in alike if wait_id(wait.run_id, c.id) == wait.id), None)

    if command := await look_at(context, run_id, find):
        return command.check(value)
    waits.require_open(await context.database.read(waits.get, wait.id), context.clock.now())
    raise NondeterminismError(
        f"The code of the run {wait.run_id} no longer reaches the wait {wait.id}."
    )
