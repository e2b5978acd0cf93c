"""Settling an unknown outcome: by a check, or by an operator."""

import asyncio

import httpx2
import pytest
from pydantic import BaseModel

from outlast import (
    Agent,
    NotDone,
    OutcomeUnknown,
    UsageError,
    invocation_context,
    request_approval,
    step,
    tool,
    workflow,
)
from outlast.testing import call
from tests.kit import deploy, launch, pending, refused, write

pytestmark = pytest.mark.contract


class Receipt(BaseModel):
    number: int


def payment(fails=1, **options):
    """A step whose first attempts end in doubt, and the list of the keys that it was run with."""
    keys = []

    @step(effect="once", **options)
    async def pay(amount: int) -> Receipt:
        keys.append(invocation_context().active_step.idempotency_key)
        if len(keys) <= fails:
            raise OutcomeUnknown("The bank hung up.")
        return Receipt(number=100 + amount)

    return pay, keys


def paying(pay):
    @workflow
    async def main() -> int:
        return (await pay(5)).number

    return main


async def test_a_result_is_checked_and_the_run_goes_on_with_it(runtime):
    pay, keys = payment()
    run = await launch(runtime, paying(pay))
    [item] = (await runtime.runs.unknown_outcomes()).data
    assert (run.status, item.call.name, item.call.input) == ("failed", "pay", {"amount": 5})
    assert [item.kind for item in (await runtime.inbox.list()).data] == ["unknown"]
    with refused("value_invalid", "number"):
        await runtime.runs.resolve(run.id, step=1, result={"number": "many"})
    with refused("step_not_found"):
        await runtime.runs.resolve(run.id, step=2, happened=False)
    for wrong in ({}, {"happened": False, "result": 1}):
        with refused("request_invalid"):
            await runtime.runs.resolve(run.id, step=1, **wrong)

    resolved = await runtime.runs.resolve(run.id, step=1, result={"number": 7}, by="ana")
    assert (resolved.status, await runtime.result(run), len(keys)) == ("applied", 7, 1)
    [row] = await runtime.runs.steps(run.id)
    assert [a.error and a.error.type for a in row.attempts] == ["OutcomeUnknown", None]
    assert (await runtime.runs.unknown_outcomes()).data == []
    assert (await runtime.monitor.audit(action="run.resolved")).data[
        0
    ].subject == "pay of main happened"
    with refused("run_state_conflict", "ana"):
        await runtime.runs.resolve(run.id, step=1, happened=False)


async def test_a_step_that_did_not_happen_runs_again_with_its_key_and_may_be_unknown_again(runtime):
    pay, keys = payment(fails=2, retries=0)
    run = await launch(runtime, paying(pay))
    for _ in range(2):
        assert len((await runtime.runs.unknown_outcomes()).data) == 1
        await runtime.runs.resolve(run.id, step=1, happened=False)
        await runtime.settle(run)
    assert (await runtime.result(run), len(keys), len(set(keys))) == (105, 3, 1)


async def test_what_the_code_has_seen_is_only_recorded(runtime):
    pay, keys = payment()

    @workflow
    async def main() -> str:
        try:
            await pay(5)
        except OutcomeUnknown:
            await request_approval()
        return "went on"

    run = await launch(runtime, main)
    before = await runtime.runs.export(run.id)
    assert (await runtime.runs.resolve(run.id, step=1, happened=False)).status == "recorded"
    assert await runtime.runs.export(run.id) == before
    assert (await runtime.runs.unknown_outcomes()).data == []
    with refused("run_state_conflict", "not unknown"):
        await runtime.runs.resolve(run.id, step=2, result=True)
    await runtime.waits.approve((await pending(runtime, run))[0].id)
    assert (await runtime.result(run), len(keys)) == ("went on", 1)


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
async def test_two_unknown_outcomes_are_resolved_in_either_order(runtime, order):
    pay, keys = payment(fails=2)

    @workflow
    async def main() -> list[int]:
        outcomes = await asyncio.gather(pay(1), pay(2), return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return [outcome.number for outcome in outcomes]

    run = await launch(runtime, main)
    for position in order:
        await runtime.runs.resolve(run.id, step=position, result={"number": position})
        await runtime.settle(run)
    await runtime.engine.worker._jobs.apply_resolved()
    assert (await runtime.result(run), len(keys)) == ([1, 2], 2)


async def test_a_parent_that_failed_with_its_child_goes_on_too(runtime):
    main = paying(payment()[0])

    @workflow
    async def parent() -> int:
        return await (await main.start()).result()

    run = await launch(runtime, parent, main)
    [item] = (await runtime.runs.unknown_outcomes()).data
    await runtime.runs.resolve(item.run_id, step=item.step_id, result={"number": 7})
    assert (run.status, await runtime.result(run)) == ("failed", 7)


async def test_a_retry_keeps_the_earlier_attempts_and_closes_the_item(runtime):
    run = await launch(runtime, paying(payment(fails=2)[0]))
    for _ in range(2):
        await runtime.runs.retry(run.id, may_repeat=True)
        await runtime.settle(run)
    [row] = await runtime.runs.steps(run.id)
    assert [(a.number, bool(a.error)) for a in row.attempts] == [(1, True), (2, True), (3, False)]
    assert (await runtime.runs.unknown_outcomes()).data == []


@pytest.mark.parametrize(("has_happened", "output", "runs"), [(True, 7, 1), (False, 105, 2)])
async def test_a_check_needs_no_person(runtime, has_happened, output, runs):
    asked = []

    def find(amount):
        asked.append((amount, invocation_context().active_step.idempotency_key))
        if len(asked) == 1:
            raise ConnectionError("The bank is away.")
        if not has_happened:
            raise NotDone
        return {"number": 7}

    pay, keys = payment(check=find)
    run = await launch(runtime, paying(pay))
    assert (await runtime.result(run), len(keys), asked) == (output, runs, [(5, keys[0])] * 2)
    assert (await runtime.runs.unknown_outcomes(resolved=True)).data == []


async def test_a_check_that_keeps_failing_leaves_it_to_a_person_and_never_runs_the_step(runtime):
    async def find(amount):
        raise ConnectionError("The bank is away.")

    pay, keys = payment(check=find, retries=1)
    run = await launch(runtime, paying(pay))
    assert (run.error.code, len(keys)) == ("outcome_unknown", 1)
    assert "its check failed with ConnectionError: The bank is away" in run.error.message
    assert len((await runtime.runs.unknown_outcomes()).data) == 1


def test_a_check_is_for_once_steps():
    with pytest.raises(UsageError, match='effect="once"'):
        step(check=print)(lambda: None)


async def test_a_tool_is_checked_and_one_without_a_check_is_listed(runtime, model):
    class Bank:
        async def find(self, amount: int) -> Receipt:
            return Receipt(number=amount)

        @tool(check=find)
        async def pay(self, amount: int) -> Receipt:
            raise OutcomeUnknown("The bank hung up.")

        @tool
        async def mail(self) -> str:
            raise OutcomeUnknown("The server hung up.")

    await deploy(runtime, Agent(name="a", tools=[Bank().pay, Bank().mail]))
    model.script(call("pay", amount=5), call("mail"), "Done")
    run = await runtime.settle(await runtime.send("a", "Pay"))
    assert '"number"' in model.prompts[1].messages[-1].content
    [item] = (await runtime.runs.unknown_outcomes()).data
    with refused("value_invalid"):
        await runtime.runs.resolve(run.id, step=item.step_id, result=[])
    assert (
        await runtime.runs.resolve(run.id, step=item.step_id, result="Sent")
    ).status == "recorded"


WIRE = """
    from outlast import OutcomeUnknown, step, workflow

    @step(effect="once")
    async def pay(amount: int) -> int:
        raise OutcomeUnknown("The bank hung up.")

    @workflow
    async def wire() -> int:
        return await pay(5)
"""


def test_by_the_command_the_api_and_the_studio(workspace, serve):
    server = serve(write(workspace, {"workflows/wire.py": WIRE}), "--no-reload")
    ids = [server.run_when(server.start_run("wire"), "failed")["id"] for _ in range(3)]
    assert all(id in server.cli("runs", "unknown").stdout for id in ids)
    assert httpx2.get(f"{server.url}/inbox").text.count("Did pay happen?") == 3

    done = server.cli("runs", "resolve", ids[0], "--step", "1", "--result", "41")
    assert (done.returncode, done.stdout.split()[-1]) == (0, "41")
    assert (
        server.post(f"/api/runs/{ids[1]}/resolve", {"step": 1, "result": 42})["status"] == "applied"
    )
    step_id = server.get(f"/api/unknown-outcomes?run_id={ids[2]}")["data"][0]["step_id"]
    httpx2.post(
        f"{server.url}/runs/{ids[2]}/resolve",
        params={"step": step_id},
        data={"$choice": "yes", ":$value": "43"},
        headers={"x-outlast-studio": "form", "cookie": "outlast_user=ana"},
    ).raise_for_status()
    assert [server.run_when(id, "completed")["output"] for id in ids] == [41, 42, 43]
    assert "It happened" in httpx2.get(f"{server.url}/runs/{ids[2]}").text
    actors = {entry["actor"] for entry in server.get("/api/audit?action=run.resolved")["data"]}
    assert "code" not in actors
