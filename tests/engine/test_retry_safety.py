"""Whatever a retry does, it repeats no finished step."""

import asyncio

import pytest

from outlast import FatalError, request_approval, step, workflow
from outlast.engine.store import runs
from tests.kit import deploy, launch, refused


class Bank:
    def __init__(self):
        self.down, self.done = set(), []

        @step(effect="once")
        async def do(what: str) -> str:
            if what in self.down:
                raise FatalError(what)
            self.done.append(what)
            return what

        self.do = do


@pytest.fixture
def bank():
    return Bank()


async def retried(runtime, run, bank):
    assert (await runtime.settle(run)).status == "failed"
    bank.down.clear()
    await runtime.runs.retry(run.id)
    return await runtime.settle(run)


async def test_steps_that_queued_behind_the_failure_keep_their_results(runtime, bank):
    @workflow
    async def main() -> list[str]:
        slot = asyncio.Semaphore(1)

        async def refund(n):
            async with slot:
                return await bank.do(str(n))

        results = await asyncio.gather(*map(refund, range(4)), return_exceptions=True)
        if errors := [result for result in results if isinstance(result, Exception)]:
            raise errors[0]
        return results

    bank.down = {"0"}
    run = await retried(runtime, await launch(runtime, main), bank)
    assert (run.output, bank.done) == (["0", "1", "2", "3"], ["1", "2", "3", "0"])


async def test_code_that_would_ask_for_a_finished_step_in_other_words_is_refused(runtime, bank):
    def version(pay):
        @workflow
        async def main() -> None:
            try:
                await bank.do("ship")
            finally:
                await pay()

        return main

    bank.down = {"ship"}
    run = await launch(runtime, version(lambda: bank.do("pay")))
    await deploy(runtime, version(lambda: bank.do("pay now")))
    with refused("run_blocked"):
        await runtime.runs.retry(run.id)
    await deploy(runtime, version(lambda: bank.do("pay")))
    assert (await retried(runtime, run, bank)).status == "completed"
    assert bank.done == ["pay", "ship"]


async def test_a_failure_that_the_body_made_up_for_stays_failed(runtime, bank):
    @workflow
    async def main() -> None:
        try:
            await bank.do("card")
        except FatalError:
            await bank.do("transfer")
            await bank.do("mail")

    bank.down = {"card", "mail"}
    await retried(runtime, await launch(runtime, main), bank)
    assert bank.done == ["transfer", "mail"]


async def test_a_cancelled_run_stays_cancelled_and_its_clean_up_is_retried(runtime, bank):
    @workflow
    async def main() -> None:
        try:
            await request_approval()
        except asyncio.CancelledError:
            await bank.do("clean up")
            raise
        await bank.do("refund")

    bank.down = {"clean up"}
    run = await runtime.runs.cancel((await launch(runtime, main)).id)
    assert ((await retried(runtime, run, bank)).status, bank.done) == ("cancelled", ["clean up"])


async def test_a_step_s_children_are_found_again_in_any_order_and_retried(runtime, bank):
    order = ["ann", "bob"]

    @workflow
    async def pay(who: str) -> str:
        return await bank.do(who)

    @step(retries=0)
    async def pay_all() -> dict[str, str]:
        handles = {who: await pay.start(who) for who in order}
        order.reverse()
        return {who: await handle.result() for who, handle in handles.items()}

    @workflow
    async def main() -> dict[str, str]:
        return await pay_all()

    bank.down = {"bob"}
    run = await retried(runtime, await launch(runtime, main, pay), bank)
    assert (run.output, bank.done) == ({"ann": "ann", "bob": "bob"}, ["ann", "bob"])


async def test_no_once_step_begins_after_a_cancel_from_another_process(runtime, bank):
    @step
    async def prepare() -> None:
        await runtime.engine.context.database.write(runs.cancel, "r", runtime.now())

    @workflow
    async def main() -> None:
        await prepare()
        await bank.do("refund")

    await deploy(runtime, main)
    run = await runtime.settle(await runtime.start(main, id="r"))
    assert (run.status, bank.done) == ("cancelled", [])
