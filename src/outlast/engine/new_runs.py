"""Makes a `NewRun` of a request to start a program: its id, parent, caller and limits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

from outlast.core.callers import Caller, Partition, own_id, partition_of
from outlast.core.codec import Encoded
from outlast.core.errors import OutlastError
from outlast.core.fingerprints import fingerprint
from outlast.core.ids import derived_id, digest, new_id
from outlast.core.runs import Link, Priority
from outlast.core.secrets import refuse_revealed
from outlast.durable.instance import Program
from outlast.durable.scope import StepScope
from outlast.engine.store.admission import NewRun
from outlast.engine.store.concurrency import key_for

MAX_BATCH = 10_000


class StartOptions(TypedDict, total=False):
    as_root: bool
    in_session: bool
    detached: bool
    priority: Priority | None
    key_id: str | None
    caller: Caller | None
    tenant: str | None


def new_run(
    program: Program, input: object, id: str | None, step: StepScope | None, options: StartOptions
) -> NewRun:
    """A run that a step starts is its child, unless it is for somebody else or is debounced."""
    kind, name, policy = program.kind, program.name, program.policy
    stored = input if isinstance(input, Encoded) else program.validate(input)
    caller, asked_for = (
        options.get("caller"),
        partition_of(options.get("caller"), options.get("tenant")),
    )
    is_for_the_same = step is not None and asked_for in (None, step.origin.partition)
    caller, whose = (
        (step.origin.caller, step.origin.partition)
        if step and is_for_the_same
        else (caller, asked_for)
    )
    tenant = whose.tenant if whose else None
    is_child = is_for_the_same and not (options.get("as_root") or policy.flow.debounce)
    asked = digest(kind, name, fingerprint(stored.json if stored is input else input))
    if step:
        refuse_revealed([stored.json, stored.exact], f"The input of the {kind} '{name}'")
    is_id_random = id is None and step is None
    if id is None:
        occasion = asked if is_for_the_same else own_id(asked, whose)
        id = derived_id("run", step.key_for(occasion)) if step else new_id("run")
    elif "~" not in id:  # An id that came in a request is its sender's own already.
        id = own_id(id, Partition.of(tenant))
    return NewRun(
        id=id,
        kind=kind,
        name=name,
        input=stored.json,
        exact_input=stored.exact,
        request=asked,
        is_id_random=is_id_random,
        parent_id=step.origin.run_id if step and is_child else None,
        link=_link(step, options) if step and is_child else None,
        key_id=options.get("key_id"),
        caller=caller,
        tenant=tenant,
        session_id=step.origin.session_id if step and options.get("in_session") else None,
        concurrency_key=None if is_child else key_for(name, program.concurrency, None),
        priority=options.get("priority") or policy.priority,
        limits=policy.limits(stored, whose),
        burst=policy.burst(stored, whose),
    )


def new_runs(
    program: Program, inputs: Sequence[object], key: str | None, options: StartOptions
) -> list[NewRun]:
    if len(inputs) > MAX_BATCH:
        raise OutlastError("request_invalid", f"One request starts {MAX_BATCH:,} runs at most.")
    batch: list[NewRun] = []
    for number, input in enumerate(inputs):
        id = key and derived_id("run", "start many", program.name, key, number)
        try:
            batch.append(new_run(program, input, id, None, options))
        except OutlastError as error:
            problem = (
                f"Nothing was started, because of the input at index {number}. {error.message}"
            )
            raise OutlastError(error.code, problem) from None
    # The first run stands for the whole request, when it is sent again.
    whole = digest(*(new.request for new in batch))
    return [replace(new, request=whole) for new in batch[:1]] + batch[1:]


def _link(step: StepScope, options: StartOptions) -> Link | None:
    return "detached" if options.get("detached") else None if step.is_tool else "attached"
