import shop

from outlast import Agent, invocation_context, tool
from outlast.agents import Gate, Redact, rag_tool


def own_orders() -> dict[str, shop.Order]:
    """The caller comes from the request, so no message can talk the model into another's order."""
    caller = invocation_context().caller
    asking = (caller.user, caller.tenant) if caller else None
    return {id: o for id, o in shop.ORDERS.items() if (o.buyer.id, o.buyer.company) == asking}


@tool(effect="read")
def list_orders() -> dict[str, int]:
    """The customer's orders, each with its price in dollars."""
    return {id: order.dollars for id, order in own_orders().items()}


@tool
def refund(order_id: str, amount: int, email: str) -> str:
    """Refund dollars of one of the customer's orders, and mail them the receipt."""
    order = own_orders().get(order_id)
    if order is None or order.is_refunded or not 0 < amount <= order.dollars:
        return f"Nothing was refunded: the customer has no open order {order_id} of that amount."
    return shop.pay_back(order, amount, receipt_to=email)


large_refunds = Gate(
    when=lambda args: args["amount"] > 100,
    role="finance",
    not_requester=True,
    timeout="2d",
    blocks_chat=False,
)

agent = Agent(
    name="support",
    tools=[list_orders, refund, rag_tool("handbook", per="tenant")],
    interrupt_on={"refund": large_refunds},
    middleware=[Redact("email", "card")],
    memory=True,
)
