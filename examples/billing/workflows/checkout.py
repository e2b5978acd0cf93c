"""A saga: if a later step fails or the run is cancelled, the earlier ones are undone in reverse."""

from contextlib import AsyncExitStack
from typing import Any

import services
from pydantic import BaseModel

from outlast import workflow
from outlast.flow import MaxConcurrent
from outlast.webhooks import Stripe


class Order(BaseModel):
    seats: int


class Checkout(BaseModel):
    customer: str
    payment_intent: str
    metadata: Order


def customer_of(event: dict[str, Any]) -> str | None:
    return event["data"]["object"].get("customer")


@workflow(
    webhook=Stripe("STRIPE_WEBHOOK_SECRET"),
    priority="high",
    concurrency=MaxConcurrent(1, key=customer_of),
)
async def checkout(event: dict[str, Any]) -> str:
    """Give a customer what they have paid for, or else their money back."""
    if event["type"] != "checkout.session.completed":
        return "ignored"
    paid = Checkout(**event["data"]["object"])
    try:
        async with AsyncExitStack() as undo:
            undo.push_async_callback(services.refund, paid.payment_intent)
            await services.open_account(paid.customer)
            undo.push_async_callback(services.close_account, paid.customer)
            await services.issue_licences(paid.customer, paid.metadata.seats)
            undo.pop_all()
    except Exception as error:  # The run completes, so that nobody retries what has been undone.
        return f"refunded: {error}"
    return "fulfilled"
