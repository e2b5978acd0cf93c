"""Who may answer a wait, and what they may change."""

import gzip

import httpx2
import pytest
from pydantic import BaseModel, Field

from outlast import Agent, call_agent, confirm, request_approval, tool, workflow
from outlast.agents import Subagent
from outlast.server import create_app
from outlast.testing import call
from tests.kit import deploy, launch, pending, refused, write
from tests.kit.provider import calls, says
from tests.kit.servers import outlast, serving
from tests.promises.record import HERE, opened

ASKED = {"order": "A1", "amount": 500}


class Refund(BaseModel):
    order: str
    amount: int = Field(default=1, gt=0)


def asking(**options):
    @workflow
    async def main() -> str:
        return repr((await request_approval(payload=ASKED, **options)).payload)

    return main


async def test_an_approval_is_not_editable_unless_its_code_says_so(runtime):
    [wait] = await pending(runtime, run := await launch(runtime, asking()))
    with refused("answer_invalid", "cannot be edited"):
        await runtime.waits.approve(wait.id, payload=ASKED | {"amount": 5})
    await runtime.waits.approve(wait.id, payload=ASKED)
    assert await runtime.result(run) == repr(ASKED)


async def test_only_the_named_keys_can_be_edited(runtime):
    [wait] = await pending(runtime, run := await launch(runtime, asking(editable=["amount"])))
    for edit, words in [
        ({"order": "B2"}, "order: it cannot be edited"),
        ({"amuont": 5}, "no such key"),
        ({"amount": "five"}, "a number"),
    ]:
        with refused("answer_invalid", words):
            await runtime.waits.approve(wait.id, payload=edit)
    await runtime.waits.approve(wait.id, payload={"amount": 5})
    assert await runtime.result(run) == repr({"order": "A1", "amount": 5})


async def test_a_schema_checks_an_edit_while_the_wait_is_open(runtime):
    run = await launch(runtime, asking(editable=True, schema=Refund))
    [wait] = await pending(runtime, run)
    for edit in ({"order": "A1", "amount": 0}, {"order": "A1", "amuont": 5}):
        with refused("answer_invalid"):
            await runtime.waits.approve(wait.id, payload=edit)
    await runtime.waits.approve(wait.id, payload={"order": "A1", "amount": 5})
    assert await runtime.result(run) == "Refund(order='A1', amount=5)"


async def test_adding_the_options_blocks_no_waiting_run(runtime):
    def version(approval, confirmation):
        @workflow
        async def main() -> bool:
            await request_approval(payload=ASKED, **approval)
            return (await confirm("Sure?", **confirmation)).confirmed

        return main

    run = await launch(runtime, version({}, {}))
    await runtime.waits.approve((await pending(runtime, run))[0].id)
    await runtime.settle(run)
    await deploy(runtime, version({"editable": True, "schema": Refund}, {"to": "caller"}))
    await runtime.waits.answer((await pending(runtime, run))[0].id, {"confirmed": True})
    assert await runtime.result(run) is True


@pytest.mark.process
async def test_waits_of_the_release_keep_who_may_answer_and_edit(tmp_path):
    stored = gzip.decompress((HERE / "tables_0010.db.gz").read_bytes())
    (tmp_path / "outlast.db").write_bytes(stored)
    env = {"OUTLAST_DATABASE_URL": f"sqlite:///{tmp_path}/outlast.db"}
    checked = outlast(
        "check",
        HERE / "workspace",
        cwd=tmp_path,
        env=env | {"OUTLAST_DATA_DIR": str(tmp_path / "data")},
    )
    assert checked.returncode == 0, checked.stderr
    async with opened(tmp_path) as runtime:
        seen = await runtime.waits.list(status="pending", audience="caller")
        waits = {wait.title: wait for wait in seen.data}
        assert "Publish it?" in waits
        closed = await runtime.waits.approve(waits["Ship it?"].id, payload={"id": "other"})
        assert closed.answer["payload"] == {"id": "other"}


@pytest.mark.parametrize(("there", "is_gated"), [({}, True), ({"pay": False}, False)])
@pytest.mark.parametrize("through", ["subagent", "workflow"])
async def test_a_gate_holds_in_all_that_its_agent_delegates_to(
    runtime, model, through, there, is_gated
):
    paid = []

    @tool
    async def pay() -> None:
        paid.append(1)

    @workflow
    async def settle() -> str:
        return (await call_agent("b", "Pay")).text

    clerk = Subagent(name="clerk", description="Pays", tools=[pay], interrupt_on=there)
    await deploy(
        runtime,
        settle,
        Agent(name="a", tools=[pay, settle], subagents=[clerk], interrupt_on={"pay": True}),
        Agent(name="b", tools=[pay], interrupt_on=there),
    )
    delegation = call("clerk", task="Pay")
    model.script(delegation if through == "subagent" else call("settle"), call("pay"))
    model.script("Paid", "Done")
    run = await runtime.settle(await runtime.send("a", "Go"))
    if is_gated:
        [wait] = await pending(runtime, run, "approval")
        assert paid == []
        await runtime.waits.approve(wait.id)
    assert (await runtime.result(run), paid) == ("Done", [1])


@pytest.mark.parametrize("to", [{}, {"to": "caller"}])
@pytest.mark.parametrize("path", ["/openai/v1/chat/completions", "/anthropic/v1/messages"])
async def test_a_confirmation_is_for_operators_unless_it_is_addressed(live, provider, path, to):
    @workflow
    async def returns() -> bool:
        return (await confirm("Has the parcel come back?", **to)).confirmed

    await deploy(live, returns, Agent(name="a", tools=[returns]))
    provider.script(calls("returns"), says("Done"))
    key = (await live.keys.create("customer", scope="chat")).key
    headers = {"x-api-key": key, "x-outlast-session": "s"}
    async with (
        serving(live, create_app(live)) as url,
        httpx2.AsyncClient(base_url=url, headers=headers, timeout=30) as customer,
    ):

        async def say(text):
            messages = [{"role": "user", "content": text}]
            body = {"model": "a", "max_tokens": 500, "messages": messages}
            return (await customer.post(path, json=body)).text

        told = await say("Refund me")
        [wait] = (await live.waits.list(kinds=["confirmation"])).data
        pages = ["/api/waits", f"/api/waits/{wait.id}", "/api/sessions/a/s"]
        seen = [told, *[(await customer.get(page)).text for page in pages]]
        assert any("parcel" in each for each in seen) == bool(to)
        await say("yes")
        await customer.post(f"/api/waits/{wait.id}/answer", json={"confirmed": True})
        assert (await live.waits.get(wait.id)).status == ("answered" if to else "pending")


@pytest.mark.process
def test_check_names_the_places_where_a_default_matters(workspace):
    source = """
        from outlast import ambient, request_approval, step, workflow

        @step
        async def send() -> None:
            await ambient.connection("mail").send_mail()

        @workflow
        async def main() -> int:
            return (await request_approval(payload=1)).payload
    """
    said = outlast("check", cwd=write(workspace, {"workflows/main.py": source})).stdout
    assert "workflows/main.py:4: once this step sends" in said
    assert "workflows/main.py:9: nobody can edit" in said
