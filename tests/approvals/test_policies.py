"""Which calls need approval, who may give it, and what the chat does meanwhile."""

from decimal import Decimal

import httpx2
import pytest

from outlast import Agent, Caller, UsageError, request_approval, tool, workflow
from outlast.agents import Gate, Subagent
from outlast.testing import call
from tests.kit import deploy, launch, pending, refused
from tests.kit.people import chat, on_behalf
from tests.kit.servers import serving

pytestmark = pytest.mark.contract

BUYER, COLLEAGUE = Caller("buyer", "acme", ["finance"]), Caller("colleague", "acme")
CLERK, CONTROLLER = Caller("clerk", "acme", ["finance"]), Caller("controller", "acme", ["finance"])
STRANGER = Caller("clerk", "globex", ["finance"])
YES = {"approved": True}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def gated(runtime, paid):
    @tool
    async def refund(amount: Decimal) -> str:
        paid.append(amount)
        return f"Private receipt for {amount}"

    async def gated(gate, *, in_subagent=False):
        helper = Subagent(name="helper", description="Pays", tools=[refund])
        having = {"subagents": [helper]} if in_subagent else {"tools": [refund]}
        await deploy(runtime, Agent(name="a", interrupt_on={"refund": gate}, **having))

    return gated


@pytest.fixture
async def http(runtime):
    async with serving(runtime, require_keys=True) as url, httpx2.AsyncClient(base_url=url) as http:
        yield http


@pytest.fixture
async def as_(runtime):
    key = (await runtime.keys.create("app", scope="chat", on_behalf=True)).key

    def headers(caller):
        roles = {"x-outlast-roles": ",".join(caller.roles)} if caller.roles else {}
        return {"authorization": f"Bearer {key}"} | on_behalf(caller) | roles

    return headers


async def over_100(args):
    return args["amount"] > 100


@pytest.mark.parametrize(
    ("when", "amount", "is_gated"),
    [
        (over_100, "100.00", False),
        (over_100, "100.01", True),
        (lambda args: args["typo"], "1", True),
        (lambda args: None, "1", True),
    ],
)
async def test_when_is_judged_once_and_doubt_gates(
    runtime, model, gated, paid, when, amount, is_gated
):
    judged = []
    await gated(
        Gate(when=lambda args: judged.append(args) or when(args))
        if when is not over_100
        else Gate(when=when)
    )
    model.script(call("refund", amount=amount), "Done")
    run = await runtime.settle(await runtime.send("a", "Go"))
    assert (run.status, paid == []) == ("waiting" if is_gated else "completed", is_gated)
    for wait in await pending(runtime, run):
        await runtime.waits.approve(wait.id)
    await runtime.result(run)
    assert (paid, len(judged)) == ([Decimal(amount)], when is not over_100)


async def test_a_role_holds_on_every_way_to_answer(runtime, model, gated, paid, http, as_):
    await gated(Gate(role="finance", not_requester=True))
    model.script(call("refund", amount=5), "Done")
    run = await runtime.settle(await runtime.send("a", "Go", session="s", caller=BUYER))
    [wait] = await pending(runtime, run)
    operator = {
        "authorization": f"Bearer {(await runtime.keys.create('op', scope='operator')).key}"
    }
    path, form = f"/api/waits/{wait.id}", {"x-outlast-studio": "form"}

    async def statuses(headers):
        posted = await http.post(f"{path}/answer", json=YES, headers=headers)
        page = await http.post(f"/waits/{wait.id}", data={"$choice": "yes"}, headers=headers | form)
        return (
            (await http.get(path, headers=headers)).status_code,
            posted.status_code,
            page.status_code,
        )

    assert await statuses(as_(STRANGER)) == (404, 404, 404)
    assert await statuses(as_(COLLEAGUE)) == (403, 403, 403)
    assert await statuses(as_(BUYER)) == await statuses(operator) == (200, 403, 403)
    ticked = {wait.id: "on", "$choice": "yes"}
    several = await http.post("/inbox/decide?confirmed", data=ticked, headers=operator | form)
    assert "Approved 0 of 1" in several.text
    resume = [{"interruptId": wait.id, "status": "resolved", "payload": YES}]
    body = {"threadId": "s", "runId": "r", "messages": [], "resume": resume}
    assert (
        "somebody else"
        in (await http.post("/agui/v1/agents/a", json=body, headers=as_(BUYER))).text
    )
    asked = {"name": "answer_wait", "arguments": {"wait_id": wait.id, "answer": YES}}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": asked}
    accept = {"accept": "application/json, text/event-stream"}
    assert "needs the role" in (await http.post("/mcp", json=rpc, headers=operator | accept)).text
    with refused("forbidden", "needs the role 'finance'"):
        await runtime.waits.approve(wait.id, by="code")
    with refused("wait_not_found"):
        await runtime.waits.approve(wait.id, caller=STRANGER)
    assert paid == []
    listed = [(await http.get("/api/waits", headers=as_(who))).json() for who in (CLERK, STRANGER)]
    assert [[each["id"] for each in page["data"]] for page in listed] == [[wait.id], []]
    for who, tenant, found in (
        (operator, BUYER.tenant, 1),
        (operator, STRANGER.tenant, 0),
        (as_(STRANGER), BUYER.tenant, 0),
    ):
        page = await http.get("/api/waits", params={"tenant": tenant}, headers=who)
        assert len(page.json()["data"]) == found
    assert (await http.post(f"{path}/answer", json=YES, headers=as_(CLERK))).status_code == 200
    assert (await runtime.result(run), paid) == ("Done", [5])


async def test_a_key_with_the_role_decides_unless_it_has_asked(runtime, http):
    @workflow
    async def review():
        return (await request_approval(role="finance", not_requester=True)).by

    await deploy(runtime, review)
    made = [await runtime.keys.create(name, scope="operator", roles=["finance"]) for name in "ab"]
    asker, other = [{"authorization": f"Bearer {each.key}"} for each in made]
    run = await runtime.settle(
        (await http.post("/api/workflows/review/start", headers=asker)).json()["run_id"]
    )
    path = f"/api/waits/{(await pending(runtime, run))[0].id}/answer"
    assert [(await http.post(path, json=YES, headers=h)).status_code for h in (asker, other)] == [
        403,
        200,
    ]
    assert await runtime.result(run) == "b"


@workflow
async def by_two():
    decision = await request_approval(role="finance", approvals=2, timeout="1d")
    return [decision.status, decision.by, decision.approvers, decision.at.timestamp()]


@pytest.mark.parametrize("second", ["approves", "rejects", "is silent"])
async def test_two_approvals_come_from_two_people(runtime, second):
    await deploy(runtime, by_two)
    run = await runtime.settle(await runtime.start(by_two, caller=COLLEAGUE))
    [wait] = await pending(runtime, run)
    half = await runtime.waits.approve(wait.id, caller=CLERK)
    assert (half.status, half.approved_by) == ("pending", ["clerk"])
    with refused("forbidden", "approved it already"):
        await runtime.waits.approve(wait.id, caller=CLERK)
    assert (await runtime.settle(run)).status == "waiting"
    if second != "is silent":
        await getattr(runtime.waits, second[:-1])(wait.id, caller=CONTROLLER)
    *decided, at = await runtime.result(run)
    assert (
        decided
        == {
            "approves": ["approved", "controller", ["clerk", "controller"]],
            "rejects": ["rejected", "controller", ["clerk"]],
            "is silent": ["rejected", None, []],
        }[second]
    )
    assert at == (await runtime.waits.get(wait.id)).closed_at.timestamp()


async def test_what_several_approve_cannot_be_edited(runtime, model, gated):
    @workflow
    async def main():
        await request_approval(payload={"a": 1}, editable=True, approvals=2)

    assert "cannot be editable" in (await launch(runtime, main)).error.message
    await gated(Gate(approvals=2))
    model.script(call("refund", amount=5))
    [wait] = await pending(runtime, await runtime.settle(await runtime.send("a", "Go")))
    with refused("answer_invalid"):
        await runtime.waits.approve(wait.id, payload={"amount": 500}, by="clerk")
    with pytest.raises(UsageError, match="1 to 20"):
        Gate(approvals=0)


@pytest.mark.parametrize(("fallback", "count"), [("reject", 0), ("approve", 1)])
async def test_a_gate_s_silence_decides_as_it_says(runtime, model, gated, paid, fallback, count):
    await gated(Gate(timeout="2d", fallback=fallback))
    model.script(call("refund", amount=5), "Done")
    await runtime.result(await runtime.send("a", "Go"))
    assert (len(paid), "Nobody approved" in model.prompts[-1].messages[-1].text) == (
        count,
        not count,
    )


@pytest.mark.parametrize("in_subagent", [False, True])
@pytest.mark.parametrize("verb", ["approve", "reject"])
async def test_the_chat_goes_on_and_the_agent_reports_later(
    runtime, model, gated, paid, http, as_, verb, in_subagent
):
    await gated(Gate(role="finance", blocks_chat=False), in_subagent=in_subagent)
    asking = [call("refund", amount=5), "It awaits approval."]
    model.script(*([call("helper", task="Pay"), *asking, asking[1]] if in_subagent else asking))
    first = await chat(http, as_(COLLEAGUE), "Refund me")
    assert first.json()["choices"][0]["message"]["content"] == "It awaits approval."
    assert "has not run yet" in model.prompts[1 + in_subagent].messages[-1].content
    model.script("Nine to five.", "Here is the outcome.", "You are welcome.")
    assert "Nine to five" in (await chat(http, as_(COLLEAGUE), "When are you open?")).text
    await runtime.advance("3d")
    [wait] = (await runtime.waits.list(caller=CLERK)).data
    assert paid == []
    await getattr(runtime.waits, verb)(wait.id, caller=CLERK)
    await runtime.advance(1)
    told = model.prompts[-1].messages[-1].content
    assert ("Private receipt" in told, "rejected" in told) == (verb == "approve", verb == "reject")
    assert paid == ([5] if verb == "approve" else [])
    session = await http.get("/api/sessions/a/s", headers=as_(COLLEAGUE))
    assert "Here is the outcome." in session.text
    shown = ["Refund me", "It awaits approval.", "When are you open?", "Nine to five.", "Thanks"]
    history = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(shown)]
    await chat(http, as_(COLLEAGUE), *history)
    assert [m.text for m in model.prompts[-1].messages[-2:]] == ["Here is the outcome.", "Thanks"]
    assert "Private" not in (await http.get("/api/runs", headers=as_(COLLEAGUE))).text
    staff = {"authorization": f"Bearer {(await runtime.keys.create('op', scope='viewer')).key}"}
    for run in (await runtime.runs.list()).data:
        assert (await http.get(f"/runs/{run.id}", headers=staff)).status_code == 200


async def test_without_a_session_the_call_blocks(runtime, model, gated):
    await gated(Gate(blocks_chat=False))
    model.script(call("refund", amount=5))
    assert (await runtime.settle(await runtime.send("a", "Go"))).status == "waiting"


@pytest.mark.parametrize(("editable", "amount"), [(False, 5), ([], 5), (["amount"], 4)])
async def test_a_gate_says_what_may_be_edited(runtime, model, gated, paid, editable, amount):
    await gated(Gate(editable=editable))
    model.script(call("refund", amount=5), "Done")
    [wait] = await pending(runtime, run := await runtime.settle(await runtime.send("a", "Go")))
    if not editable:
        with refused("answer_invalid", "cannot be edited"):
            await runtime.waits.approve(wait.id, payload={"amount": 4})
    await runtime.waits.approve(wait.id, payload={"amount": 4} if editable else None)
    await runtime.result(run)
    assert paid == [amount]


async def test_a_misspelt_editable_argument_is_refused_on_loading(gated):
    with pytest.raises(UsageError, match="which are: amount"):
        await gated(Gate(editable=["amuont"]))
