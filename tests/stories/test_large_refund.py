"""The example `saas`: a redacted request, a notification, an approval by finance, and a reply."""

import asyncio
import json
import re
from collections import Counter

import pytest

from outlast import Runtime
from tests.kit import copy_example, stories
from tests.kit.processes import KILLED, kill_points, play
from tests.kit.provider import calls, says
from tests.kit.receiver import SECRET

PAYMENTS = """

def pay_back(order, dollars, receipt_to, pay=pay_back):
    with open(f"{__file__}.payments", "a") as payments:
        print(dollars, receipt_to, file=payments)
    return pay(order, dollars, receipt_to)
"""


def support(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return says("I have asked finance.")
    if "has been decided" in last["content"]:
        return says("Decided: ", last["content"])
    [email] = re.findall(r"EMAIL_\w+", last["content"])
    return calls("refund", {"order_id": "A2", "amount": 250, "email": email})


async def _inspect(shop, env):
    async with Runtime(shop, env=env) as runtime:
        approvals = await runtime.waits.list(kinds=["approval"])
        return (await runtime.runs.list()).data, approvals.data


@pytest.mark.ci
@pytest.mark.parametrize(
    ("side", "database"), [("after", "sqlite"), ("before", "postgres")], indirect=["database"]
)
@pytest.mark.timeout(500)
def test_a_kill_at_any_commit_loses_no_notification_and_repeats_no_refund(
    side, provider, receiver, database, request, tmp_path, with_tables
):
    provider.respond, endings = support, Counter()
    for commit, point in enumerate(kill_points(side)):
        with_tables(shop := copy_example("saas", tmp_path / str(commit)))
        toml, source, payments = (shop / n for n in ("outlast.toml", "shop.py", "shop.py.payments"))
        toml.write_text(re.sub(r"http://127[^\"]*", receiver.url, toml.read_text()))
        source.write_text(source.read_text() + PAYMENTS)
        payments.touch()
        env = provider.env | {"OUTLAST_LEASE": "1h", "FINANCE_HOOK_SECRET": SECRET}
        if database["OUTLAST_DATABASE_URL"].startswith("postgres"):
            env |= database
            env["OUTLAST_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
        provider.requests.clear()
        receiver.received.clear()
        if play(shop, env, stories.large_refund, kill_at=point) != KILLED:
            break
        assert play(shop, env, stories.large_refund) == 0

        runs, [wait] = asyncio.run(_inspect(shop, env))
        assert {run.status for run in runs} == {"completed"}
        assert (wait.answered_by, wait.payload["email"]) == ("accountant-1", "buyer@example.com")
        assert "buyer@" not in json.dumps(provider.requests)
        [told] = [run.output for run in runs if str(run.output).startswith("Decided")]
        sent = Counter({id: body["type"] for id, body in receiver.received}.values())
        paid, is_known = payments.read_text().splitlines(), "goes to buyer@example.com" in told
        assert sent == Counter(wait_opened=1, outcome_unknown=not is_known)
        assert paid == ["250 buyer@example.com"] or (paid, is_known) == ([], False)
        endings[is_known] += 1

    assert endings[True] >= 15
    assert endings[False] >= 1
