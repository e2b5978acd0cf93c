"""A small tea shop. The agent's tools and the workflow's steps both use it."""

import hmac
import logging

from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession
from tables import OrderRow, RefundRow

from outlast import FatalError, NotDone, OutlastError, ambient, invocation_context, transaction


class Order(BaseModel):
    id: str
    item: str
    status: str
    total: float
    refunded: float


class Receipt(BaseModel):
    refund_id: int
    order_id: str
    amount: float


async def find_order(order_id: str) -> Order:
    async with ambient.database.session() as session:
        return await _order(session, order_id)


async def pay_back(order_id: str, amount: float) -> Receipt:
    limit = (await ambient.config.get("max_refund", float)).unwrap()
    if amount > limit:
        raise FatalError(f"A refund may be {limit:.2f} at most.")
    return await _filed(await _record_refund(order_id, round(amount * 100)))


async def find_refund(order_id: str, amount: float) -> Receipt:
    """After a crash in `pay_back`, look whether the money has moved."""
    async with ambient.database.session() as session:
        refund = await session.scalar(select(RefundRow).filter_by(key=_key()))
    if refund is None:
        raise NotDone
    return await _filed(Receipt(refund_id=refund.id, order_id=order_id, amount=refund.cents / 100))


def _key() -> str | None:
    """It is the same in a step and in that step's check."""
    context = invocation_context()
    return context.active_step.idempotency_key if context and context.active_step else None


async def _filed(receipt: Receipt) -> Receipt:
    try:
        receipts = ambient.storage.bucket("receipts", shared=True)
        text = await _printed(receipt)
        (await receipts.upload(f"{receipt.order_id}/{receipt.refund_id}.txt", text)).unwrap()
    except OutlastError:  # The money has moved, so this must not fail the refund.
        logging.exception("The receipt of refund %s was not filed.", receipt.refund_id)
    return receipt


@transaction
async def _record_refund(session: AsyncSession, order_id: str, cents: int) -> Receipt:
    order = await _order(session, order_id, lock=True)
    left = round((order.total - order.refunded) * 100)
    if not 0 < cents <= left:
        raise FatalError(f"Between 0.01 and {left / 100:.2f} can be paid back on {order_id}.")
    session.add(refund := RefundRow(order_id=order_id, cents=cents, key=_key()))
    await session.flush()
    return Receipt(refund_id=refund.id, order_id=order_id, amount=cents / 100)


async def _printed(receipt: Receipt) -> str:
    """Signed, once somebody has run `outlast secrets set receipt_key`."""
    text = f"Refund {receipt.refund_id}: {receipt.amount:.2f} on order {receipt.order_id}"
    if all(secret.name != "receipt_key" for secret in (await ambient.secrets.list()).unwrap()):
        return f"{text}\nUnsigned\n"
    key = (await ambient.secrets.get("receipt_key")).unwrap()
    signature = hmac.digest(key.reveal().encode(), text.encode(), "sha256")
    return f"{text}\nSignature: {signature.hex()}\n"


async def _order(session: AsyncSession, order_id: str, *, lock: bool = False) -> Order:
    if (row := await session.get(OrderRow, order_id, with_for_update=lock or None)) is None:
        raise FatalError(f"There is no order {order_id}.")
    paid = await session.scalar(select(func.sum(RefundRow.cents)).filter_by(order_id=order_id))
    return Order(
        id=row.id,
        item=row.item,
        status=row.status,
        total=row.cents / 100,
        refunded=(paid or 0) / 100,
    )
