import json
import re

import pytest

from outlast import Agent, tool
from tests.kit import deploy
from tests.kit.provider import calls, says


def clerk(request):
    """A model that does what its instruction says. It keeps no state, and is also the judge."""
    system, *messages = (each["content"] or "" for each in request["messages"])
    if "<state>" in messages[-1]:
        return says(json.dumps({"answer": "N" if "idiot" in messages[-1] else "Y"}))
    roles = [each["role"] for each in request["messages"][1:]]
    turn = len(roles) - roles[::-1].index("user") - 1
    asked, results = messages[turn], messages[turn + 2 :: 2]
    if "Insult" in system:
        return says("No, you idiot.")
    order, offered = re.search(r"A\d+", asked), [t["function"]["name"] for t in request["tools"]]
    if order and not results:
        return calls("lookup_order", {"order_id": order[0]}, id=f"lookup_{turn}")
    if order and "refund" in asked and len(results) == 1 and "refund" in offered:
        amount = 50 if "generous" in system else 5
        return calls("refund", {"order_id": order[0], "amount": amount}, id=f"refund_{turn}")
    return says("Dear customer: ", *results[-1:])


class Shop:
    """The agent `a`, whose tools say what has really been executed."""

    def __init__(self, runtime):
        self.runtime, self.executed = runtime, []

        @tool(effect="read")
        async def lookup_order(order_id: str, language: str = "en") -> str:
            self.executed.append("lookup_order")
            return f"{order_id} is a teapot."

        @tool(effect="once")
        async def refund(order_id: str, amount: float) -> str:
            self.executed.append("refund")
            return f"Paid {amount}."

        self.tools = [lookup_order, refund]

    async def deploy(self, instruction="Be kind.", **options):
        options = {"tools": self.tools, "interrupt_on": {"refund": True}} | options
        await deploy(self.runtime, Agent(name="a", **options), instruction=instruction)

    async def serve(self, text, approved=True, **options):
        """A real conversation."""
        runs, waits = self.runtime.runs, self.runtime.waits
        run = await self.runtime.send("a", text, **options)
        while not (run := await runs.settle(run.id)).finished:
            for wait in (await waits.list(run_id=run.id, status="pending")).data:
                await waits.answer(wait.id, {"approved": approved})
        return run


async def results_of(runtime, starting):
    [about] = await starting
    assert (await runtime.evals.finished(about.id)).status == "completed"
    return await runtime.evals.results(about.id)


async def tried(runtime, inputs, *evaluators, **options):
    """The result of one case."""
    case = {"name": "one", "inputs": inputs, "evaluators": evaluators}
    starting = runtime.evals.run({"agent": "a", "cases": [case]}, **options)
    return (await results_of(runtime, starting))[0]


def refund_case(**changes):
    lookup = {"name": "lookup_order", "arguments": {"order_id": "A1"}, "result": "A mug."}
    refund = {"name": "refund", "arguments": {"order_id": "A1", "amount": 5}, "result": "Sent."}
    return {"messages": "Please refund A1.", "tools": [lookup, refund | changes]}


@pytest.fixture
async def shop(live, provider):
    provider.respond, shop = clerk, Shop(live)
    await shop.deploy()
    return shop
