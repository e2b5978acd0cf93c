"""A small tea shop's own database. Outlast knows nothing of it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import BaseModel

from outlast import FatalError

SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, item TEXT, cents INTEGER, status TEXT);
CREATE TABLE IF NOT EXISTS refunds (id INTEGER PRIMARY KEY, order_id TEXT, cents INTEGER);
INSERT OR IGNORE INTO orders VALUES
    ('A1', 'Cast-iron teapot', 5900, 'delivered'),
    ('A2', 'Sencha, 250 g', 1850, 'delivered'),
    ('A3', 'Six porcelain cups', 4200, 'shipped');
"""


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


def find_order(order_id: str) -> Order:
    with _transaction() as db:
        return _order(db, order_id)


def pay_back(order_id: str, amount: float) -> Receipt:
    cents = round(amount * 100)
    with _transaction() as db:
        order = _order(db, order_id)
        left = round((order.total - order.refunded) * 100)
        if not 0 < cents <= left:
            raise FatalError(f"Between 0.01 and {left / 100:.2f} can be paid back on {order_id}.")
        insert = "INSERT INTO refunds (order_id, cents) VALUES (?, ?) RETURNING id"
        [(refund_id,)] = db.execute(insert, (order_id, cents))
    return Receipt(refund_id=refund_id, order_id=order_id, amount=cents / 100)


def _order(db: sqlite3.Connection, order_id: str) -> Order:
    query = """
        SELECT id, item, status, cents / 100.0 AS total,
               (SELECT total(cents) / 100 FROM refunds WHERE order_id = orders.id) AS refunded
        FROM orders WHERE id = ?
    """
    if (row := db.execute(query, (order_id,)).fetchone()) is None:
        raise FatalError(f"There is no order {order_id}.")
    return Order(**row)


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection]:
    path = Path(os.environ.get("SHOP_DB", Path(__file__).with_name("shop.db")))
    with closing(sqlite3.connect(path)) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript(f"{SCHEMA} BEGIN IMMEDIATE;")
        yield db
