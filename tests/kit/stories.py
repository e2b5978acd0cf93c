"""What a client does in the crash tests. Each story can be begun again from any point."""

import contextlib

from outlast import OutlastError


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
