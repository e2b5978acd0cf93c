"""The company's other systems. Here, each only writes what it was asked into one SQLite file."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from outlast import FatalError, invocation_context, step
from outlast.flow import Rate

MAX_SEATS = 100


def query(sql: str, *values: str) -> list[tuple[str, ...]]:
    path = os.environ.get("BILLING_DB", Path(__file__).with_name("billing.db"))
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS effects (key TEXT PRIMARY KEY, what TEXT)")
        return db.execute(sql, values).fetchall()


def _do(what: str) -> None:
    """The idempotency key makes a second attempt harmless."""
    key = invocation_context().active_step.idempotency_key
    query("INSERT OR IGNORE INTO effects VALUES (?, ?)", key, what)


@step(effect="idempotent")
def open_account(customer: str) -> None:
    _do(f"opened {customer}")


@step(effect="idempotent")
def close_account(customer: str) -> None:
    _do(f"closed {customer}")


@step(effect="idempotent")
def issue_licences(customer: str, seats: int) -> None:
    if seats > MAX_SEATS:
        raise FatalError(f"There are not {seats} licences left.")
    _do(f"licensed {seats} for {customer}")


@step(effect="idempotent", rate=Rate("25/s", name="stripe"))
def refund(payment: str) -> None:
    _do(f"refunded {payment}")
