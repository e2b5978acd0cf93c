"""A workspace with something on every page, and the addresses of those pages."""

import asyncio
import shutil

from pydantic import BaseModel

from outlast import Agent, FatalError, RetryableError, request_approval, step, tool, workflow
from outlast.studio.menu import GROUPS
from tests.kit import ROOT, deploy, eventually, write
from tests.kit.provider import Plain, calls, says


class Sale(BaseModel):
    country: str
    amount: float


@step(effect="once", timeout=0.05)
async def pay(order: str) -> str:
    await asyncio.Event().wait()


@step
async def pack(order: str) -> None:
    if order == "A4":
        raise RetryableError("The warehouse is busy.", retry_after="1h")
    if order == "A5":
        raise FatalError("No courier serves this address.")


@workflow(cron="0 9 * * MON")
async def ship(order: str = "A1") -> None:
    """Pack an order, and pay its courier."""
    await pack(order)
    if order == "A6":
        await pay(order)
    payload = {"order": order, "fee": 12.5}
    await request_approval(
        title=f"Ship {order}?", payload=payload, editable=["fee"], timeout="2d", fallback="approve"
    )


@tool
async def refund(order: str, amount: float) -> str:
    """Pay an order back."""
    return "paid"


async def fill(runtime, provider):
    shutil.copytree(ROOT / "examples/spec/workflows", runtime.directory / "workflows")
    model = "from pydantic import BaseModel\nclass Config(BaseModel):\n    max_refund: int = 100"
    write(runtime.directory, {"config.py": model})
    await runtime.reload()
    agent = Agent(
        name="support",
        description="Answers customers.",
        tools=[refund],
        interrupt_on={"refund": True},
    )
    await deploy(runtime, ship, agent, runtime.workspace.workflows["spec"], instruction="Be kind.")

    async def settled(starting):
        id = (await starting).id

        async def has_paused():
            run = await runtime.runs.get(id)
            return run.status not in ("queued", "running") and run

        return await eventually(has_paused)

    provider.script(
        says("Returns take **30 days**."),
        Plain(401, {"error": {"message": "The key is wrong."}}),
        calls("refund", {"order": "A1", "amount": 59}),
    )
    for text in ("How long do returns take?", "Hello?", "Please refund A1."):
        chat = await settled(runtime.send("support", text, session="demo"))
    ships = [await settled(runtime.start(ship, {"order": f"A{n}"})) for n in range(2, 7)]
    [wait] = (await runtime.waits.list(run_id=ships[0].id)).data
    await runtime.waits.reject(wait.id, reason="The fee is too high.", by="ops")
    spec = await settled(runtime.start("spec", {"intent": "A tea timer"}))
    client = runtime.client
    for result in (
        await client.config.set("max_refund", 80),
        await client.config.set("max_refund", 90),
        await client.secrets.set("BANK_KEY", "hunter2hunter2"),
        await client.prompts.save("greeting", "Hello, {{name}}.", publish=True),
        await client.prompts.save("greeting", "Good day, {{name}}.", publish=True),
        await client.rag.ingest(id="returns.md", text="# Returns\nReturns take 30 days."),
        await client.storage.bucket("reports").upload("2027/january.csv", "a,b"),
        await client.analytics.emit(Sale(country="NO", amount=59)),
    ):
        result.unwrap()
    document = (ROOT / "examples/mailer/mail.yaml").read_text()
    await runtime.connections.add(
        "mail", openapi=document, base_url="http://127.0.0.1:9", credential="shop:secret-secret"
    )
    await runtime.keys.create("shop", scope="chat")
    provider.script(says("Within 30 days."), says("No idea."))
    case = {
        "name": "returns",
        "inputs": "When can I return it?",
        "evaluators": [{"Contains": "30"}],
    }
    evals = []
    for _ in "12":
        [about] = await runtime.evals.run({"agent": "support", "name": "policies", "cases": [case]})
        evals.append((await runtime.evals.finished(about.id)).id)
    return [
        *(f"/{page}" for pages in GROUPS.values() for page in pages),
        *(f"/runs/{run.id}" for run in (chat, ships[0], ships[4], spec)),
        f"/runs/{ships[3].id}/steps/1",
        f"/evals/{evals[1]}",
        f"/evals/compare?before={evals[0]}&after={evals[1]}",
        "/inbox/history",
        "/search?q=e",
        "/agents/support",
        "/playground/agents/support?session=demo",
        "/playground/workflows/ship",
        "/documents?q=returns",
        "/documents/chunks?collection=default&id=returns.md",
        "/connections/mail/operations",
        "/nowhere",
    ]
