"""The application as it was before it had an agent: accounts, orders, and signing in."""

import secrets
from dataclasses import dataclass

from fastapi import APIRouter, HTTPException, Request, Response


@dataclass(frozen=True)
class Account:
    id: str
    company: str
    roles: tuple[str, ...] = ()


@dataclass
class Order:
    buyer: Account
    dollars: int
    is_refunded: bool = False


ACCOUNTS = {
    account.id: account
    for account in (
        Account("buyer-1", "acme"),
        Account("buyer-2", "acme"),
        Account("buyer-3", "globex"),
        Account("accountant-1", "acme", roles=("finance",)),
    )
}
ORDERS = {
    "A1": Order(ACCOUNTS["buyer-1"], 40),
    "A2": Order(ACCOUNTS["buyer-1"], 250),
    "G1": Order(ACCOUNTS["buyer-3"], 90),
}

_sessions: dict[str, Account] = {}

routes = APIRouter()


@routes.post("/login/{account_id}", status_code=204)
async def log_in(account_id: str, response: Response) -> None:
    """This asks for no password, so serve the example on your own machine only."""
    if account_id not in ACCOUNTS:
        raise HTTPException(404, "There is no such account.")
    _sessions[token := secrets.token_urlsafe()] = ACCOUNTS[account_id]
    response.set_cookie("shop_session", token, httponly=True)


def pay_back(order: Order, dollars: int, receipt_to: str) -> str:
    order.is_refunded = True
    return f"Refunded ${dollars}. The receipt goes to {receipt_to}."


def signed_in(request: Request) -> Account | None:
    return _sessions.get(request.cookies.get("shop_session", ""))
