"""Runs that a signed request starts, or a commit in the author's database."""

import hmac
import json
import os
import signal
import time
from datetime import UTC, datetime
from urllib.parse import urlencode

import httpx2
import pytest
import sqlalchemy as sa
import standardwebhooks
from sqlalchemy.orm import Session

from outlast import Caller, Runtime, UsageError, invocation_context, workflow
from outlast.services.app_database.outbox import Outbox
from outlast.webhooks import GitHub, Slack, StandardWebhook, Stripe
from tests.kit import deploy, eventually, refused, write
from tests.kit.processes import KILLED, play
from tests.kit.servers import serving

SECRET = "whsec_c2VjcmV0IGZvciB0aGUgdGVzdHM="
EVENT = json.dumps({"id": "evt_1", "event_id": "Ev1", "name": "Zoë"}, ensure_ascii=False, indent=1)


def signature(text):
    return hmac.digest(SECRET.encode(), text.encode(), "sha256").hex()


def standard(body, at):
    signed = standardwebhooks.Webhook(SECRET).sign("m1", datetime.fromtimestamp(at, UTC), body)
    return {"webhook-id": "m1", "webhook-timestamp": str(at), "webhook-signature": signed}


SIGNERS = {
    StandardWebhook: standard,
    Stripe: lambda body, at: {"stripe-signature": f"t={at},v1=00,v1={signature(f'{at}.{body}')}"},
    GitHub: lambda body, at: {"x-hub-signature-256": f"sha256={signature(body)}"},
    Slack: lambda body, at: {
        "x-slack-request-timestamp": str(at),
        "x-slack-signature": f"v0={signature(f'v0:{at}:{body}')}",
    },
}


@pytest.fixture
async def served(workspace, with_tables):
    """Gives a function that serves a webhook, where all else needs a key."""
    async with (
        Runtime(with_tables(workspace), env={"HOOK_SECRET": SECRET}) as runtime,
        serving(runtime, require_keys=True) as url,
        httpx2.AsyncClient(base_url=url) as http,
    ):

        async def serve(sender):
            @workflow(webhook=sender)
            async def hook(event: dict):
                return event

            await deploy(runtime, hook, welcome)
            return runtime, lambda body, headers, name="hook": http.post(
                f"/api/webhooks/{name}", content=body, headers=headers
            )

        yield serve


@pytest.mark.parametrize("sender", SIGNERS)
async def test_only_a_fresh_signed_request_starts_a_run_and_only_once(served, sender):
    (runtime, post), sign, now = (
        await served(sender("HOOK_SECRET")),
        SIGNERS[sender],
        int(time.time()),
    )
    garbled = {name: "é,=".encode() for name in sign(EVENT, now)}
    forged = [
        (EVENT, {}),
        (EVENT + " ", sign(EVENT, now)),
        (EVENT, garbled),
        (b"\xff", sign(EVENT, now)),
    ]
    forged += [(EVENT, sign(EVENT, now + off)) for off in (-400, 400) if sender is not GitHub]
    assert {(await post(*each)).status_code for each in forged} == {403}
    assert not (await runtime.runs.list()).data
    first, again = [await post(EVENT, sign(EVENT, now - ago)) for ago in (60, 0)]
    assert (first.status_code, first.json()["run_id"]) == (200, again.json()["run_id"])
    assert await runtime.runs.result(first.json()["run_id"]) == json.loads(EVENT)
    assert (await post(EVENT, sign(EVENT, now), "welcome")).status_code == 404


async def test_slack_gets_its_challenge_back_and_may_send_forms(served):
    runtime, post = await served(Slack("HOOK_SECRET"))
    test = json.dumps({"type": "url_verification", "challenge": "abc"})
    assert (await post(test, SIGNERS[Slack](test, int(time.time())))).json() == {"challenge": "abc"}
    form, kind = urlencode({"text": "a b"}), {"content-type": "application/x-www-form-urlencoded"}
    started = await post(form, SIGNERS[Slack](form, int(time.time())) | kind)
    assert await runtime.runs.result(started.json()["run_id"]) == {"text": "a b"}


async def test_a_function_can_judge_and_a_missing_secret_lets_nobody_in(served):
    _, post = await served(lambda request: request.headers.get("x-pass") == "yes")
    assert [(await post("{}", {"x-pass": word})).status_code for word in ("no", "yes")] == [
        403,
        200,
    ]
    _, post = await served(GitHub("UNSET"))
    empty = hmac.digest(b"", b"{}", "sha256").hex()
    assert (await post("{}", {"x-hub-signature-256": f"sha256={empty}"})).status_code == 503


@workflow
async def welcome(name: str):
    return [name, (caller := invocation_context().caller) and caller.user]


@pytest.mark.contract
@pytest.mark.parametrize("ending", ["commit", "rollback", "savepoint"])
async def test_a_run_starts_if_and_only_if_the_transaction_commits(runtime, ending):
    await deploy(runtime, welcome)
    async with runtime.client.database.session() as session:
        await session.execute(sa.text("create table people (name text)"))
        nested = await session.begin_nested()
        run = await runtime.start(welcome, {"name": "A"}, caller=Caller("u1"), transaction=session)
        await (nested.rollback() if ending == "savepoint" else nested.commit())
        await runtime.advance("1m")
        assert not (await runtime.runs.list()).data
        await (session.rollback() if ending == "rollback" else session.commit())
    if ending == "commit":
        assert await runtime.result(run) == ["A", "u1"]
    else:
        await runtime.platform.resource(Outbox).relay()
        with refused("run_not_found"):
            await runtime.runs.get(run.id)


async def test_a_sync_session_on_another_database_works_and_an_unknown_one_is_refused(
    workspace, database, tmp_path
):
    url = f"sqlite:///{tmp_path}/shop.db"
    async with Runtime(workspace, env=database | {"OUTLAST_APP_DATABASE_URL": url}) as runtime:
        await deploy(runtime, welcome)
        with Session(sa.create_engine(url, poolclass=sa.NullPool)) as session, session.begin():
            run = await runtime.start(welcome, {"name": "A"}, transaction=session)
        await eventually(lambda: listed(runtime))
        assert await runtime.runs.result(run.id) == ["A", None]
        with pytest.raises(UsageError, match="OUTLAST_APP_DATABASE_URL"):
            await runtime.start(
                welcome, {"name": "B"}, transaction=Session(sa.create_engine("sqlite://"))
            )


async def listed(runtime):
    return (await runtime.runs.list()).data


async def _die_after_the_commit(runtime):
    async with runtime.client.database.session() as session:
        await runtime.start("job", id="once", transaction=session)
        sa.event.listen(
            session.sync_session, "after_commit", lambda _: os.kill(os.getpid(), signal.SIGKILL)
        )
        await session.commit()


@pytest.mark.process
@pytest.mark.contract
async def test_a_worker_starts_what_a_dead_process_had_committed(workspace, database):
    source = "from outlast import workflow\n@workflow\nasync def job():\n    return 1"
    write(workspace, {"workflows/job.py": source})
    assert play(workspace, database, _die_after_the_commit) == KILLED
    async with Runtime(workspace, env=database) as runtime:
        assert [run.id for run in await eventually(lambda: listed(runtime))] == ["once"]
        assert await runtime.runs.result("once") == 1
