"""What runs in a trial, and what it leaves behind."""

import asyncio

import pytest
import sqlalchemy as sa
from pydantic import BaseModel

from outlast import Agent, Caller, Runtime, ambient, request_approval, sleep, step, tool, workflow
from outlast.agents import Gate, Middleware, Subagent, ask_user
from outlast.engine import tables
from tests.evals.conftest import Shop, clerk, refund_case, results_of, tried
from tests.kit import deploy, eventually, refused, write
from tests.kit.provider import Plain, calls, says
from tests.kit.receiver import SECRET

NOTIFY = """
    [[notify]]
    events = ["wait_opened", "run_failed"]
    url = "{}"
    secret_env = "HOOK_SECRET"
"""


class Asked(BaseModel):
    topic: str


def row_counts(tx):
    return {
        name: tx.scalar(sa.select(sa.func.count()).select_from(table))
        for name, table in tables.runs.metadata.tables.items()
    }


async def test_calls_are_answered_from_the_recording(shop, live, provider):
    result = await tried(live, refund_case(), "SameCalls", {"ApprovalAsked": "refund"})
    assert (result.outcome, result.details.findings) == ("passed", [])
    assert (result.details.output, shop.executed) == ("Dear customer: Sent.", [])
    assert provider.texts()[2] == "A mug."


async def test_a_recorded_rejection_and_a_recorded_error_reach_the_model(shop, live):
    rejected = await tried(live, refund_case(approval="rejected", reason="It is too late."))
    assert "It is too late." in rejected.details.output
    failed = await tried(live, refund_case(error="The bank is closed."))
    assert "The bank is closed." in failed.details.output


@pytest.mark.parametrize(
    ("editable", "problem"),
    [
        (["amount"], None),
        (["order_id"], "amount: it cannot be edited"),
        (False, "cannot be edited"),
    ],
)
async def test_a_recorded_edit_is_held_to_what_the_gate_allows(shop, live, editable, problem):
    await shop.deploy(interrupt_on={"refund": Gate(editable=editable)})
    case = refund_case(approval="approved", edited={"order_id": "A1", "amount": 3})
    result = await tried(live, case)
    assert result.outcome == ("error" if problem else "passed")
    assert (problem or '"amount": 3') in (result.details.error or result.details.output)


async def test_only_a_read_runs_live_and_only_if_the_case_says_so(shop, live):
    result = await tried(live, {"messages": "Please refund A1.", "live": True})
    assert (result.outcome, shop.executed) == ("failed", ["lookup_order"])
    assert result.details.findings == [
        'It called lookup_order(order_id="A1", language="en"), which ran live.',
        'It called refund(order_id="A1", amount=5.0), which is not recorded.',
    ]
    result = await tried(live, "What is A1?")
    assert (result.outcome, shop.executed) == ("passed", ["lookup_order"])
    assert "is not recorded" in result.details.findings[0]


async def test_a_trial_leaves_only_its_result_and_its_cost(
    shop, live, provider, receiver, monkeypatch
):
    class Counting(Middleware):
        async def wrap_model(self, request, proceed):
            (await ambient.analytics.emit(Asked(topic="tea"))).unwrap()
            return await proceed(request)

    monkeypatch.setenv("HOOK_SECRET", SECRET)
    write(live.directory, {"outlast.toml": NOTIFY.format(receiver.url)})
    await live.reload()
    await shop.deploy(middleware=[Counting()], memory=True)
    provider.script(calls("add_memory", {"note": "They like tea."}), Plain(400, {"error": "No."}))
    before = await live.platform.store.read(row_counts)
    inputs = refund_case() | {"caller": {"user": "ada", "tenant": "acme"}}
    assert "add_memory" in (await tried(live, inputs)).details.findings[1]
    assert (
        await tried(live, inputs, {"ApprovalAsked": "refund"}, {"Judge": "Kind?"})
    ).outcome == "passed"

    after = await live.platform.store.read(row_counts)
    assert {name for name in after if after[name] != before[name]} <= {
        *("outlast_evals", "outlast_eval_results", "outlast_usage", "outlast_audit"),
        *("outlast_runs", "outlast_journal", "outlast_events", "outlast_leases"),
    }
    assert {run.name for run in (await live.runs.list()).data} == {"outlast.eval"}
    assert receiver.received == []


async def test_a_trial_that_fails_is_an_error_and_never_in_the_inbox(shop, live, provider):
    provider.script(Plain(400, {"error": {"message": "No such model."}}))
    result = await tried(live, "Hello")
    assert (result.outcome, "No such model." in result.details.error) == ("error", True)
    assert (await live.inbox.list()).data == []


async def test_a_tenants_budget_neither_stops_a_trial_nor_pays_for_it(shop, live, api):
    write(live.directory, {"outlast.toml": "[limits.tenant.day]\ntokens = 1"})
    await live.reload()
    await shop.deploy()
    caller = {"user": "ada", "tenant": "acme"}
    real = [await shop.serve("Hello", caller=Caller(**caller)) for _ in "12"]
    assert [run.status for run in real] == ["completed", "failed"]
    assert (await tried(live, refund_case() | {"caller": caller})).outcome == "passed"
    usage = (await api.get("/api/usage?by=tenant")).json()["data"]
    assert {row["key"]: row["tokens"] for row in usage} == {"acme": 13, None: 39}


async def test_a_handlers_steps_and_waits_are_answered_alike(live, provider):
    executed = []

    @step(effect="once")
    async def pay(amount: int) -> str:
        executed.append(amount)
        return f"receipt {amount}"

    @workflow
    async def audit() -> str:
        executed.append("audit")
        return "audited"

    async def handle(message, ctx):
        decision = await request_approval(title="Pay?")
        await sleep(0.01 if "Pay" in message.text else "30d")
        amount = int(message.text.split()[-1])
        return f"{decision.status}, {await pay(amount)}, {await (await audit.start()).result()}"

    await deploy(live, Agent(name="a", on_message=handle), audit)
    real = await Shop(live).serve("Pay 5")
    [case] = (await live.evals.case_of(real.id)).cases
    executed.clear()

    same = await tried(live, case.inputs, "SameCalls")
    assert (same.outcome, same.details.output) == ("passed", "approved, receipt 5, audited")
    other = await tried(live, case.inputs.model_dump() | {"messages": "Wait, and 9"}, "SameCalls")
    assert "It did not take pay(amount=5). It did take pay(amount=9)." in other.details.findings[0]
    assert executed == []
    unscored = await tried(live, case.inputs.model_dump() | {"messages": "Pay 500"})
    assert unscored.outcome == "failed"


async def test_a_tool_that_is_named_as_a_file_tool_is_scored_as_any_other(shop, live, provider):
    @tool(effect="once")
    async def write_file(path: str) -> None:
        shop.executed.append(path)

    await shop.deploy(tools=[write_file], interrupt_on={})
    provider.script(calls("write_file", {"path": "a"}))
    assert ((await tried(live, "Hello")).outcome, shop.executed) == ("failed", [])


async def test_an_agent_and_its_subagent_each_get_their_own_answer(shop, live, provider):
    inner = Subagent(name="inner", description="Asks.", instructions="Ask.", tools=[ask_user])
    await shop.deploy(tools=[ask_user], interrupt_on={}, subagents=[inner])
    asking = calls("ask_user", {"question": "Which?"})
    provider.script(asking, calls("inner", {"task": "Ask"}, id="2"), asking, says("A"), says("B"))
    waits = [
        {"kind": "question", "answer": {"answers": {"answer": text}}, "subagent": who}
        for text, who in (("Red", None), ("Blue", "inner"))
    ]
    await tried(live, {"messages": "Hello", "waits": waits})
    assert [provider.texts(n)[-1] for n in (1, 3)] == ["Red", "Blue"]


async def test_a_subagent_is_part_of_the_trial(shop, live, provider):
    cashier = Subagent(name="cashier", description="Pays.", instructions="Pay.", tools=shop.tools)
    await shop.deploy(tools=[], interrupt_on={}, subagents=[cashier])

    def respond(request):
        if request["messages"][0]["content"].startswith("Pay."):
            return clerk(request)
        is_first = request["messages"][-1]["role"] == "user"
        return calls("cashier", {"task": "Please refund A1."}) if is_first else says("Done.")

    provider.respond = respond
    [case] = (await live.evals.case_of((await shop.serve("Help")).id)).cases
    assert [call.name for call in case.inputs.tools] == shop.executed == ["lookup_order", "refund"]
    result = await tried(live, case.inputs, "SameCalls")
    assert (result.outcome, result.details.turns, len(shop.executed)) == ("passed", 5, 2)


async def test_two_prompts_are_compared_without_publishing_either(shop, live, provider):
    prompts = live.client.for_agent("a").prompts
    (await prompts.save("a", "Be generous.")).unwrap()
    dataset = {"agent": "a", "cases": [{"name": "one", "inputs": refund_case()}]}

    async def compared(repeat):
        both = await live.evals.run(dataset, prompts=[1, 2], repeat=repeat)
        return await live.evals.compare(*[(await live.evals.finished(e.id)).id for e in both])

    assert (await compared(1)).verdict.endswith("within the noise. More repeats would tell.")
    assert (await compared(4)).verdict.endswith("0%, and the first 100%. The second is worse.")
    await shop.serve("Hello")
    assert provider.requests[-1]["messages"][0]["content"].startswith("Be kind.")
    with refused("prompt_not_found", "version 9"):
        await live.evals.run(dataset, prompts=[9])


PRICED = """
    [models.dear]
    model = "dear-model"
    price = { input = 100000, output = 0 }
"""


async def test_an_eval_stops_at_its_cost(shop, live, provider):
    write(live.directory, {"outlast.toml": PRICED})
    await live.reload()
    await shop.deploy()
    dataset = {"agent": "a", "cases": [{"name": "one", "inputs": "Hello"}]}
    starting = live.evals.run(dataset, models=["dear"], repeat=50, max_cost=3)
    outcomes = [each.outcome for each in await results_of(live, starting)]
    assert (outcomes.count("passed"), outcomes.count(None)) == (3, 47)
    assert [request["model"] for request in provider.requests] == ["dear-model"] * 3


async def test_a_trial_is_hidden_from_its_caller_and_goes_with_its_eval(shop, live, api):
    class Stuck(Middleware):
        async def wrap_model(self, request, proceed):
            await asyncio.Event().wait()

    async def trials():
        return (await live.runs.list(kind="agent")).data

    await shop.deploy(middleware=[Stuck()])
    case = {"name": "one", "inputs": {"messages": "Hello", "caller": {"user": "ada"}}}
    [about] = await live.evals.run({"agent": "a", "cases": [case]})
    [trial], ada = await eventually(trials), {"x-outlast-on-behalf-of": "ada"}
    assert trial.priority == "low"
    assert (await api.get("/api/runs", headers=ada)).json()["data"] == []
    assert (await api.get(f"/api/runs/{trial.id}", headers=ada)).status_code == 404
    await live.runs.cancel(about.id)
    assert ((await live.evals.finished(about.id)).status, await trials()) == ("cancelled", [])


@pytest.mark.contract
async def test_a_backtest_reports_changes_and_erasure_removes_them(workspace, provider, database):
    provider.respond = clerk
    async with Runtime(workspace, env=provider.env | database) as runtime:
        await (shop := Shop(runtime)).deploy()
        await shop.serve("Hello", caller=Caller("ada", "acme"), session="s")
        await shop.serve("Please refund A1.", caller=Caller("ada", "acme"), session="s")
        await shop.serve("Please refund A2.", caller=Caller("bo", "acme"), approved=False)
        same = await results_of(runtime, runtime.evals.backtest("a"))
        assert [each.outcome for each in same] == ["passed"] * 3

        await shop.deploy(interrupt_on={})
        results = await results_of(runtime, runtime.evals.backtest("a"))
        skipped = 'The same approvals failed. It called refund(order_id="A{}", amount=5.0) with no'
        assert sorted(line for each in results for line in each.details.findings) == [
            f"{skipped.format(n)} approval." for n in (1, 2)
        ]
        assert shop.executed.count("refund") == 1

        await runtime.users.erase("ada", tenant="acme")
        for about in (await runtime.evals.list()).data:
            [left] = await runtime.evals.results(about.id)
            assert "A2" in left.details.real_messages[0].content


async def test_an_eval_keeps_to_its_model_s_rate(shop, live, provider):
    write(live.directory, {"outlast.toml": '[models.slow]\nmodel = "m"\nrate = "2/hour"'})
    await live.reload()
    await shop.deploy()
    dataset = {"agent": "a", "cases": [{"name": "one", "inputs": "Hello"}]}
    await live.evals.run(dataset, models=["slow"], repeat=4)

    async def two_wait():
        return [run.status for run in (await live.runs.list(kind="agent")).data] == ["waiting"] * 2

    await eventually(two_wait)
    await eventually(lambda: len(provider.requests) == 2)
