import shop

from outlast import ambient
from outlast.testing import call


async def test_the_agent_refunds_only_after_approval(runtime, model):
    model.script(
        call("lookup_order", order_id="A1"),
        call("refund", order_id="A1", amount=5),
        "5.00 is on its way.",
    )
    run = await runtime.settle(await runtime.send("support", "The lid of my teapot is chipped."))
    assert (await shop.find_order("A1")).refunded == 0

    [wait] = (await runtime.waits.list(run_id=run.id)).data
    await runtime.waits.approve(wait.id)
    assert await runtime.result(run) == "5.00 is on its way."
    assert (await shop.find_order("A1")).refunded == 5


async def test_a_refund_that_nobody_approves_within_a_day_is_not_paid(runtime):
    run = await runtime.start("refund", {"order_id": "A2", "amount": 18.5})
    assert await runtime.result(run) is None
    assert (await shop.find_order("A2")).refunded == 0


async def test_a_refund_obeys_the_limit_and_files_a_signed_receipt(runtime):
    async def refund():
        run = await runtime.settle(await runtime.start("refund", {"order_id": "A1", "amount": 55}))
        [wait] = (await runtime.waits.list(run_id=run.id)).data
        await runtime.waits.approve(wait.id)
        return await runtime.settle(run)

    assert "50.00 at most" in (await refund()).error.message
    (await ambient.config.set("max_refund", 60)).unwrap()
    (await ambient.secrets.set("receipt_key", "a key for this test")).unwrap()
    assert (await refund()).status == "completed"
    receipt = await ambient.storage.bucket("receipts").download("A1/1.txt")
    assert receipt.unwrap().startswith(b"Refund 1: 55.00 on order A1\nSignature: ")
