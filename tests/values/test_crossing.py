"""A value comes back equal and of the same class, or is refused."""

import contextvars
import datetime as dt
import threading
from collections.abc import Iterable
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy
import pytest
from hypothesis import given, settings
from pydantic import BaseModel, SecretStr, create_model

from outlast import ambient, request_approval, sleep, step, wait_for_hook, workflow
from outlast.core.codec import Codec, Encoded, dumps, loads
from outlast.core.fingerprints import fingerprint
from outlast.core.journal import Call, Completed, History, Origin
from outlast.db import markers
from outlast.durable.replay import replay
from tests.kit import deploy, launch, pending, refused
from tests.values.samples import Approved, Card, Cents, Payment, Rejected, hinted_values, same


def stored(hint, value):
    codec = Codec(hint, "It")
    encoded = codec.store(codec.conform(value))
    return Encoded(*loads(dumps([encoded.json, encoded.exact])))


@settings(max_examples=400)
@given(hinted_values)
def test_any_value_of_any_hint_comes_back_the_same(hinted):
    hint, value = hinted
    assert same(Codec(hint, "It").restore(stored(hint, value)), value)


def samples():
    found = []

    @settings(max_examples=40)
    @given(hinted_values)
    def collect(hinted):
        found.append(hinted)

    collect()
    return found


def echoing(number, hint, value, seen):
    async def echo(it):
        seen.append(same(it, value))
        return it

    echo.__annotations__ = {"it": hint, "return": hint}
    return step(name=f"s{number}")(echo), workflow(name=f"w{number}")(echo), value


async def test_so_it_does_through_steps_children_and_hooks_and_on_replay(runtime):
    seen = []
    cases = [echoing(n, *hinted, seen) for n, hinted in enumerate(samples())]

    @workflow
    async def main() -> None:
        for as_step, as_child, value in cases:
            seen.append(same(await as_step(value), value))
            seen.append(same(await (await as_child.start(value)).result(), value))
        seen.append(same(await wait_for_hook("h", Approved | Rejected), Rejected(reason="x")))
        await sleep("1d")

    await runtime.waits.resume_hook("h", Rejected(reason="x"))
    assert await runtime.result(await launch(runtime, main, *[case[1] for case in cases])) is None
    assert (all(seen), len(seen) > 8 * len(cases)) == (True, True)


async def test_outside_data_is_validated_once(runtime):
    @step
    async def pay(cents: Cents, payment: Payment) -> list[int]:
        return [cents, payment.cents]

    @workflow
    async def main(cents: Cents, payment: Payment) -> list[int]:
        early, late = [await wait_for_hook("h", Payment) for _ in range(2)]
        return [*await pay(cents, payment), early.cents, late.cents]

    await runtime.waits.resume_hook("h", {"cents": 3})
    run = await launch(runtime, main, cents=1, payment={"cents": 2})
    await runtime.waits.resume_hook("h", {"cents": 4})
    assert await runtime.result(run) == [100, 200, 300, 400]
    await runtime.schedules.set(
        "s", workflow="main", cron="@daily", input={"cents": 1, "payment": {"cents": 2}}
    )
    assert (await runtime.schedules.run("s")).input == run.input


async def test_a_typed_approval_keeps_what_was_not_edited(runtime):
    @workflow
    async def main() -> list:
        asked = Payment(cents=5)
        paid = (await request_approval(payload=asked, schema=Payment, editable=True)).payload
        return [paid.cents, paid.note]

    [wait] = await pending(runtime, run := await launch(runtime, main))
    await runtime.waits.approve(wait.id, payload=wait.payload | {"note": "ok"})
    assert await runtime.result(run) == [500, "ok"]


async def test_plain_python_goes_on_working_after_a_step(runtime):
    tenant = contextvars.ContextVar("tenant", default="nobody")

    @step
    def unhinted():
        return Decimal("10.50"), dt.datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Paris"))

    @step
    def twice(numbers: Iterable[int], more: int, name: str = None) -> list:  # noqa: RUF013
        return [sum(numbers), sum(numbers), type(more).__name__, name, tenant.get()]

    @step
    def large() -> int:
        return numpy.int64(2**53 + 1)

    @workflow
    async def main() -> list:
        tenant.set("shop")
        price, opens = await unhinted()
        sums = await twice([1, 2], numpy.int64(3))
        return [price * 2, opens + dt.timedelta(days=1), sums, await large()]

    assert (await launch(runtime, main)).output == [
        "21.00",
        "2027-03-28T09:00:00+02:00",
        [3, 3, "int", None, "shop"],
        2**53 + 1,
    ]


def test_what_cannot_be_stored_is_named():
    class Login(BaseModel):
        password: SecretStr

    with refused("value_invalid", "jobs.1.lock is a lock"):
        stored(Any, {"jobs": [1, {"lock": threading.Lock()}]})
    with refused("usage_error", "password is a secret"):
        Codec(list[Login], "It").check()


def test_a_class_that_has_changed_or_gone():
    def order(**fields):
        return create_model("Order", **fields)

    old = order(id=int, note=(str, ""))
    kept = stored(old, old(id=1))
    new = order(id=Decimal, rush=(bool, True))
    assert same(Codec(new, "It").restore(kept), new(id=1))
    with refused("value_invalid", "size: Field required"):
        Codec(order(id=int, size=int), "It").restore(kept)
    renamed = create_model("Purchase", id=int)
    assert Codec(renamed, "It").restore(kept) == renamed(id=1)
    assert Codec(Any, "It").restore(kept) == {"id": 1, "note": ""}


async def test_the_exact_form_is_checked_for_secrets_and_never_shown(live, api):
    await ambient.secrets.set("cvc", "a-secret-in-a-hidden-field")

    @step
    async def card(cvc: str) -> Card:
        secret = (await ambient.secrets.get("cvc")).unwrap().reveal()
        return Card(cents=1, last4="4242", cvc=secret if cvc else "hidden" + "987")

    @workflow
    async def main(cvc: str = "") -> Card:
        return await card(cvc)

    await deploy(live, main)
    run, leak = [await live.runs.settle((await live.start(main, {"cvc": c})).id) for c in ("", "x")]
    assert (run.status, leak.error.code) == ("completed", "secret_leaked")
    for path in ("", "/steps", "/events", "/export"):
        shown = (await api.get(f"/api/runs/{run.id}{path}")).text
        assert ("4242" in shown, "hidden987" in shown, "exact" in shown) == (True, False, False)
    forged = {"$": "Decimal", "parts": ["1"]}
    assert (await api.post("/api/workflows/main/start", json={"cvc": forged})).status_code >= 400


async def test_a_call_is_known_by_its_bound_arguments(runtime):
    @step
    async def add(a: int, b: int, c: int = 0) -> int:
        return a + b + c

    def version(call):
        @workflow
        async def main() -> int:
            total = await call()
            await sleep("1d")
            return total

        return main

    run = await launch(runtime, version(lambda: add(1, 1)))
    await deploy(runtime, version(lambda: add(1, c=0, b=1)))
    assert await runtime.result(run) == 2


@pytest.mark.parametrize("keyword", [False, True])
async def test_a_run_of_the_first_format_replays_as_it_did(keyword):
    got = []

    @step
    async def judge(order: int, why: str) -> Approved | Rejected: ...

    @workflow
    async def main() -> None:
        got.append(await (judge(1, why="x") if keyword else judge(1, "x")))

    now = dt.datetime.now(dt.UTC)
    call = Call(id=f"judge:{fingerprint([[1, 'x'], {}])}:1", kind="step", name="judge")
    origin = Origin(run_id="r", kind="workflow", name="main", input={}, seed="0", started_at=now)
    entry = Completed(at=now, call=call, value={"reason": "fraud"})
    await replay(main, History(origin=origin, journal=[entry]))
    assert got == [Approved(reason="fraud")]


async def test_a_nul_in_a_name_is_refused(runtime):
    with refused("request_invalid"):
        await runtime.keys.create("a\0b", scope="chat")
    with refused("request_invalid", "NUL"):
        await runtime.platform.store.write(markers.put, "a\0b")
