import pytest
import shop

from outlast.testing import call


@pytest.fixture(autouse=True)
def empty_shop(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DB", str(tmp_path / "shop.db"))


async def test_the_agent_refunds_only_after_approval(runtime, model):
    model.script(
        call("lookup_order", order_id="A1"),
        call("refund", order_id="A1", amount=5),
        "5.00 is on its way.",
    )
    run = await runtime.settle(await runtime.send("support", "The lid of my teapot is chipped."))
    assert shop.find_order("A1").refunded == 0

    [wait] = (await runtime.waits.list(run_id=run.id)).data
    await runtime.waits.approve(wait.id)
    assert await runtime.result(run) == "5.00 is on its way."
    assert shop.find_order("A1").refunded == 5


async def test_a_refund_that_nobody_approves_within_a_day_is_not_paid(runtime):
    run = await runtime.start("refund", {"order_id": "A2", "amount": 18.5})
    assert await runtime.result(run) is None
    assert shop.find_order("A2").refunded == 0
