import hmac
import json
import time

import httpx2
import pytest

from outlast.server import create_app
from outlast.testing import TestRuntime


@pytest.mark.parametrize(
    ("seats", "effects"),
    [
        (5, ["opened c1", "licensed 5 for c1"]),
        (500, ["opened c1", "closed c1", "refunded pi_1"]),
    ],
)
async def test_a_payment_is_fulfilled_or_refunded_once(seats, effects, tmp_path, monkeypatch):
    monkeypatch.setenv("BILLING_DB", str(tmp_path / "billing.db"))
    paid = {"customer": "c1", "payment_intent": "pi_1", "metadata": {"seats": str(seats)}}
    body = json.dumps(
        {"id": "evt_1", "type": "checkout.session.completed", "data": {"object": paid}}
    )
    signature = hmac.digest(b"whsec_1", f"{(now := int(time.time()))}.{body}".encode(), "sha256")
    headers = {"stripe-signature": f"t={now},v1={signature.hex()}"}
    async with TestRuntime(env={"STRIPE_WEBHOOK_SECRET": "whsec_1"}) as runtime:
        import services

        transport = httpx2.ASGITransport(create_app(runtime))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as stripe:
            for _ in range(2):
                sent = await stripe.post("/api/webhooks/checkout", content=body, headers=headers)
                await runtime.result(sent.json()["run_id"])
    assert [
        what for (what,) in services.query("SELECT what FROM effects ORDER BY rowid")
    ] == effects


async def test_tickets_are_counted_by_kind(model):
    model.script(*["Billing.", "bug", "No idea"] * 40)
    env = {"OUTLAST_PROVIDER": "openai", "OUTLAST_MODEL": "any"}  # The scripted model stands in.
    async with TestRuntime(model=model, env=env) as runtime:
        run = await runtime.start("classify", {"count": 120})
        assert await runtime.result(run) == {"billing": 40, "bug": 40, "unclear": 40}
        assert (await runtime.runs.get(run.id)).progress.done == 120
