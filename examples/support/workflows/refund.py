import shop
from pydantic import BaseModel, PositiveFloat

from outlast import request_approval, step, workflow


class Refund(BaseModel):
    order_id: str
    amount: PositiveFloat


@step(effect="read")
async def find_order(order_id: str) -> shop.Order:
    return await shop.find_order(order_id)


@step(effect="once", check=shop.find_refund)
async def pay_back(order_id: str, amount: float) -> shop.Receipt:
    return await shop.pay_back(order_id, amount)


@workflow
async def refund(order_id: str, amount: float) -> shop.Receipt | None:
    """Pay back an order if somebody approves within a day."""
    order = await find_order(order_id)
    decision = await request_approval(
        topic="refund",
        title=f"Approve refund: {order.item}",
        payload=Refund(order_id=order_id, amount=amount),
        schema=Refund,
        editable=["amount"],
        timeout="24h",
        fallback="reject",
    )
    if decision.status == "rejected":
        return None
    return await pay_back(order_id, decision.payload.amount)
