"""Somebody is told when a run needs them."""

import asyncio
import json

import httpx2
import pytest

from outlast import (
    Caller,
    Notification,
    Runtime,
    ambient,
    request_approval,
    sleep,
    step,
    workflow,
)
from outlast.server import create_app
from outlast.testing import TestRuntime
from tests.kit import deploy, launch, pending, refused, until, write
from tests.kit.browser import browsing, button, serious_findings
from tests.kit.receiver import SECRET
from tests.kit.servers import serving

ALL = 'events = ["wait_opened", "run_failed", "run_blocked", "outcome_unknown"]'

SOURCE = """
from outlast import request_approval, workflow

@workflow
async def asking():
    return (await request_approval(role="finance")).by
"""


@pytest.fixture
def opened(workspace, database, receiver):
    def open(table=ALL, **env):
        target = f'url = "{receiver.url}"\nsecret_env = "HOOK_SECRET"'
        toml = f"[[notify]]\n{table}\n{target * ('apprise' not in table)}"
        write(workspace, {"outlast.toml": toml, "workflows/asking.py": SOURCE})
        return TestRuntime(workspace, env=database | {"HOOK_SECRET": SECRET} | env)

    return open


@workflow
async def asking(topic: str = "refund", role: str | None = None, title: str = "Refund?"):
    payload = {"card": "private"}
    return (await request_approval(topic=topic, role=role, title=title, payload=payload)).by


@workflow
async def failing():
    raise ValueError("Out of tea")


async def states(runtime):
    return [(each.event.type, each.state) for each in (await runtime.notifications.list()).data]


@pytest.mark.contract
async def test_each_event_is_sent_once_with_a_link(opened, receiver):
    @step(effect="once", timeout=0.01)
    async def pay():
        await asyncio.sleep(1)

    @workflow
    async def main():
        await sleep("1h")
        for part in (pay(), (await failing.start()).result()):
            await asyncio.gather(part, return_exceptions=True)
        await request_approval(title="Refund?", payload={"card": "private"}, role="finance")

    @workflow(name="main")
    async def changed():
        await sleep("1d")

    async with opened() as runtime:
        await deploy(runtime, main, failing)
        run = await runtime.start(main, caller=Caller("u1", "acme"))
        await runtime.advance("2h")
        [wait] = await pending(runtime, run)
        await deploy(runtime, changed, failing)
        await runtime.waits.approve(wait.id, caller=Caller("u2", "acme", ["finance"]))
        for _ in range(2):
            await runtime.advance(1)
            await deploy(runtime, changed, failing)
        failed = await runtime.start(failing)
        await runtime.advance(1)
    sent = {each["type"]: each for each in receiver.events if each["run_id"] in (run.id, failed.id)}
    assert len(sent) == 4 == sum(each["run_id"] in (run.id, failed.id) for each in receiver.events)
    assert sent["outcome_unknown"]["step"] == "pay"
    assert "Out of tea" in sent["run_failed"]["error"]
    opening = sent["wait_opened"]
    assert (opening["tenant"], opening["user"], opening["wait"]["role"]) == (
        "acme",
        "u1",
        "finance",
    )
    assert opening["url"].endswith(f"/waits/{wait.id}")
    assert "private" not in json.dumps(receiver.received)


@pytest.mark.contract
async def test_a_delivery_is_retried_for_a_day_under_one_id_and_then_listed(opened, receiver):
    receiver.failures = 1_000
    async with opened() as runtime:
        await launch(runtime, asking)
        await runtime.advance("23h")
        [delivery] = (await runtime.notifications.list()).data
        assert (delivery.state, "503" in delivery.last_error) == ("retrying", True)
        await runtime.advance("1d")
        assert await states(runtime) == [("wait_opened", "failed")]
        assert (await runtime.inbox.counts())["failed"] == 1
        receiver.failures = 0
        await runtime.runs.retry(delivery.id)
        assert await runtime.result(delivery.id) == "delivered"
        assert SECRET not in (await runtime.runs.export(delivery.id)).model_dump_json()
    assert {id for id, _ in receiver.received} == {delivery.id}


@pytest.mark.parametrize(
    ("filter", "count"),
    [('topic = "refund"', 2), ('role = ["finance"]', 1), ('workflow = "asking"', 3), ("", 4)],
)
async def test_filters(opened, receiver, filter, count):
    @step
    async def request():
        (await ambient.approval.request(topic="other", title="Later?")).unwrap()

    @workflow
    async def detached():
        await request()

    async with opened(f"{ALL}\n{filter}") as runtime:
        await deploy(runtime, asking, detached)
        await runtime.start_many(asking, [{}, {"role": "finance"}, {"topic": "access"}])
        await runtime.start(detached)
        await runtime.advance(1)
    assert len(receiver.received) == count


async def test_a_reminder_follows_only_while_the_wait_is_open(opened, receiver):
    async with opened(f'{ALL}\nremind_after = "4h"') as runtime:
        answered, forgotten = [await launch(runtime, asking) for _ in range(2)]
        assert (await states(runtime)).count(("wait_reminder", "scheduled")) == 2
        await runtime.waits.approve((await pending(runtime, answered))[0].id)
        await runtime.advance("3h")
        assert len(receiver.received) == 2
        await runtime.advance("9h")
    assert [(e["type"], e["run_id"]) for e in receiver.events[2:]] == [
        ("wait_reminder", forgotten.id)
    ]


async def test_apprise_gets_a_message_in_which_a_title_stays_text(opened, receiver):
    table = f'{ALL}\napprise_env = "CHAT_URL"'
    async with opened(table, CHAT_URL=f"json://{receiver.address}/chat") as runtime:
        run = await launch(runtime, asking, title="<!channel> [pay](http://evil) @all")
        [wait] = await pending(runtime, run)
        await runtime.advance(1)
    [(_, sent)] = receiver.received
    assert sent["message"].endswith(f"/waits/{wait.id}")
    assert not any(markup in sent["title"] for markup in ("<!", "](", "@all"))
    assert "'asking' waits for a person" in sent["title"]


async def test_a_test_runtime_sends_nothing_to_a_real_target(workspace, monkeypatch):
    monkeypatch.setenv("CHAT_URL", "unknown://chat.invalid")
    write(workspace, {"outlast.toml": f'[[notify]]\n{ALL}\napprise_env = "CHAT_URL"'})
    async with TestRuntime(workspace) as runtime:
        await launch(runtime, asking)
        assert await states(runtime) == [("wait_opened", "skipped")]


@pytest.mark.contract
async def test_a_workflow_can_react_and_nothing_that_it_leads_to_starts_another(runtime):
    seen = []

    @step
    async def note(event):
        seen.append((event.type, event.name))
        (await ambient.approval.request(topic="follow-up", title="Look?")).unwrap()

    @workflow(on=["run_failed", "wait_opened"])
    async def react(event: Notification):
        await note(event)
        await failing.options(detached=True).start()
        raise ValueError("The handler fails too")

    await launch(runtime, failing, react)
    await runtime.advance("1h")
    assert seen == [("run_failed", "failing")]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('events = ["typo"]\napprise_env = "A"', "wait_opened"),
        (f'{ALL}\nurl = "https://a.invalid"', "url with secret_env"),
        (f'{ALL}\napprise_env = "A"\nagent = "typo"', "'typo', which is not here"),
    ],
)
async def test_a_mistake_in_the_table_stops_the_workspace(workspace, table, words):
    with refused("workspace_invalid", words):
        await Runtime(write(workspace, {"outlast.toml": f"[[notify]]\n{table}"})).__aenter__()


@pytest.mark.process
async def test_the_link_opens_on_a_phone_for_a_person_and_decides_nothing_by_itself(live):
    people = {"clerk": Caller("clerk", "acme", ["finance"]), "other": Caller("other", "acme")}
    app = create_app(
        live, require_keys=True, authenticate=lambda r: people.get(r.cookies.get("who"))
    )
    await deploy(live, asking)
    run = await live.start(asking, {"role": "finance"}, caller=people["other"])
    [wait] = await pending(live, await live.runs.settle(run.id))
    async with serving(live, app) as url, browsing(url) as visit:
        page = await visit(
            link := f"/waits/{wait.id}?$choice=yes", viewport={"width": 360, "height": 640}
        )
        assert "/sign-in" in page.url
        for who, text in (("other", "needs the role"), ("clerk", "with the role finance")):
            await page.context.add_cookies([{"name": "who", "value": who, "url": url}])
            await page.goto(link)
            assert (text in (shown := await page.inner_text("body")), "Runs" in shown) == (
                True,
                False,
            )
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360
        assert await serious_findings(page) == []
        assert (await live.waits.get(wait.id)).status == "pending"
        await button(page, "Approve").click()
        await page.locator(f"#closed-{wait.id}").wait_for()
    assert await live.runs.result(run.id) == "clerk"


def test_the_commands_and_the_list(serve, workspace, receiver):
    toml = f'[[notify]]\n{ALL}\nname = "desk"\nurl = "{receiver.url}"\nsecret_env = "HOOK_SECRET"'
    write(workspace, {"outlast.toml": toml, "workflows/asking.py": SOURCE})
    server = serve(workspace, env={"HOOK_SECRET": SECRET})
    run_id = server.start_run("asking")
    [event] = until(lambda: receiver.events)
    until(lambda: "delivered" in server.cli("notifications", "list").stdout)
    assert "desk" in httpx2.get(f"{server.url}/inbox/notifications").text
    assert httpx2.get(event["url"]).status_code == 200
    approve = "waits", "approve", event["wait"]["id"]
    assert "needs the role" in server.cli(*approve).stderr
    assert server.cli(*approve, "--user", "clerk", "--role", "finance").returncode == 0
    assert server.run_when(run_id, "completed")["output"] == "clerk"
