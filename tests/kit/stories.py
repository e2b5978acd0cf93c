"""What a client does in the crash tests. Each story can be begun again from any point."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime, timedelta

from outlast import Caller, OutlastError


async def _approve_all(runtime, run):
    while not (run := await runtime.runs.settle(run.id)).finished:
        assert run.status != "blocked", run.error
        for wait in (await runtime.waits.list(run_id=run.id, status="pending")).data:
            with contextlib.suppress(OutlastError):
                await runtime.waits.approve(wait.id)


async def refund_by_agent(runtime):
    earlier = (await runtime.runs.list()).data
    run = earlier[0] if earlier else await runtime.send("support", "Refund A1", session="s")
    await _approve_all(runtime, run)


async def refund_by_workflow(runtime):
    await _approve_all(
        runtime, await runtime.start("refund", {"order_id": "A1", "amount": 5}, id="r")
    )


async def run_main(runtime):
    await _approve_all(runtime, await runtime.start("main", id="r"))


async def run_main_and_bystander(runtime):
    bystander = await runtime.start("bystander", id="b")
    await run_main(runtime)
    await _approve_all(runtime, bystander)


async def run_program(runtime):
    """Runs `program.json`, approving what it asks and ending its sleeps."""
    program = json.loads((runtime.directory / "program.json").read_text())
    run = await runtime.start("main", {"program": program}, id="r")
    while not (run := await runtime.runs.settle(run.id)).finished:
        assert run.status != "blocked", run.error
        for wait in (await runtime.waits.list(run_id=run.id, status="pending")).data:
            with contextlib.suppress(OutlastError):
                await runtime.waits.answer(wait.id, {"approved": True})


async def triage(runtime):
    """A ticket and, with the clock a week on, its follow-up."""

    async def roots():
        return (await runtime.runs.list(children=False)).data

    run = (await roots() or [await runtime.send("triage", "Charged twice", session="s")])[-1]
    await runtime.runs.result(run.id)
    runtime.platform.clock.advance_to(datetime.now(UTC) + timedelta(days=7))
    while len(await roots()) < 2:
        await asyncio.sleep(0.01)
    await runtime.runs.result((await roots())[0].id)


async def large_refund(runtime):
    """A buyer asks, finance approves, and everything that follows from that ends."""
    if not (await runtime.runs.list()).data:
        text = "Refund A2, and write to buyer@example.com"
        await runtime.send("support", text, session="s", caller=Caller("buyer-1", "acme"))
    while runs := [run for run in (await runtime.runs.list()).data if not run.finished]:
        assert all(run.status != "blocked" for run in runs), runs
        for wait in (await runtime.waits.list(kinds=["approval"], status="pending")).data:
            await runtime.waits.approve(wait.id, caller=Caller("accountant-1", "acme", ["finance"]))
        await asyncio.sleep(0.02)


async def steered(runtime):
    run = await runtime.send("a", "Go", session="s", idempotency_key="go")
    await runtime.runs.settle(run.id)
    steer = await runtime.send("a", "Blue", session="s", steer=True, idempotency_key="blue")
    await _approve_all(runtime, run)
    await runtime.runs.result(steer.id)
