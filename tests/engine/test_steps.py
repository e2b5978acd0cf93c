import asyncio
import dataclasses
import logging
import math
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, SecretStr

import outlast
from outlast import (
    FatalError,
    OutcomeUnknown,
    RetryableError,
    invocation_context,
    request_approval,
    sleep,
    step,
    workflow,
)
from outlast.durable import instance
from outlast.engine import active_run
from tests.kit import deploy, events, launch, pending, refused


class Line(BaseModel):
    price: Decimal
    due: date


@dataclasses.dataclass
class Invoice:
    lines: list[Line]
    tags: set[str]
    scan: bytes


class Declined(Exception):
    due: date

    def __init__(self, *, code, due):
        super().__init__(f"declined with {code}")
        self.code, self.due = code, due


async def test_a_result_has_its_hinted_type_on_the_first_run_and_on_replay(runtime):
    invoice = Invoice([Line(price=Decimal("1.10"), due=date(2027, 1, 2))], {"a", "b"}, b"\xff\0")
    made, seen = [], []

    @step
    def make() -> Invoice:
        made.append(1)
        return invoice

    @workflow
    async def main() -> Invoice:
        seen.append(result := await make())
        await sleep("1d")
        return result

    assert (await runtime.result(await launch(runtime, main)))["lines"][0]["price"] == "1.10"
    assert made == [1]
    assert len(seen) > 1
    assert all(result == invoice and result is not invoice for result in seen)


async def test_an_exception_comes_back_as_its_own_class_with_its_fields(runtime):
    @step(retries=0)
    async def charge() -> None:
        raise Declined(code=51, due=date(2027, 1, 2))

    @workflow
    async def main() -> list:
        try:
            await charge()
        except Declined as error:
            await sleep("1d")
            return [str(error), error.code, error.due.year]

    assert await runtime.result(await launch(runtime, main)) == ["declined with 51", 51, 2027]


async def test_attempts_back_off_and_share_one_idempotency_key(runtime):
    tries = []

    @step
    def flaky(n: int) -> str:
        context = invocation_context()
        tries.append((context.active_step, runtime.now(), context.run_id))
        if context.active_step.attempt < 4:
            raise ConnectionError
        return "ok"

    @workflow
    async def main() -> None:
        assert invocation_context().active_step is None
        await flaky(1)
        await flaky(1)

    run = await launch(runtime, main)
    assert run.status == "completed"
    assert [active.attempt for active, _, _ in tries] == [1, 2, 3, 4] * 2
    keys = [active.idempotency_key for active, _, _ in tries]
    assert keys == [keys[0]] * 4 + [keys[4]] * 4
    assert keys[0] != keys[4]
    assert all(tries[n + 1][1] - tries[n][1] >= timedelta(seconds=0.4 * 2**n) for n in range(3))
    assert {run_id for _, _, run_id in tries} == {run.id}


@pytest.mark.parametrize(("backoff", "minutes"), [("1m", [1, 2, 4]), (["1m", "1h"], [1, 60, 60])])
async def test_backoff_sets_the_pace_of_retries_and_each_pause_varies(runtime, backoff, minutes):
    @step(backoff=backoff)
    async def down() -> None:
        raise ConnectionError

    @workflow
    async def main() -> None:
        await down()

    run = await launch(runtime, main)
    await runtime.advance("1d")
    ends = (await events(runtime, run, "step_ended"))[:3]
    factors = [
        (end.retry_at - end.at).total_seconds() / 60 / m
        for end, m in zip(ends, minutes, strict=True)
    ]
    assert all(0.79 < factor < 1.21 for factor in factors)
    assert max(factors) - min(factors) > 0.001


@pytest.mark.parametrize("backoff", ["soon", [], -1, None])
def test_a_backoff_that_is_no_duration_is_refused(backoff):
    with pytest.raises(outlast.UsageError, match="backoff="):
        step(backoff=backoff)(lambda: None)


@pytest.mark.parametrize(
    ("effect", "error", "attempts"),
    [
        ("idempotent", ValueError("no"), 3),
        ("idempotent", FatalError("no"), 1),
        ("idempotent", SystemExit("no"), 3),
        ("idempotent", asyncio.CancelledError("no"), 3),
        ("once", ValueError("no"), 1),
        ("once", RetryableError("no"), 3),
    ],
)
async def test_which_failures_are_retried(runtime, effect, error, attempts):
    @step(effect=effect, retries=2)
    async def work() -> None:
        raise error

    @workflow
    async def main() -> None:
        await work()

    run = await launch(runtime, main)
    assert (run.status, run.error.message) == ("failed", "no")
    [row] = await runtime.runs.steps(run.id)
    assert len(row.attempts) == attempts


async def test_retry_after_parks_the_run_for_that_long(runtime):
    @step
    async def limited() -> datetime:
        if invocation_context().active_step.attempt == 1:
            raise RetryableError("later", retry_after="6h")
        return runtime.now()

    @workflow
    async def main() -> float:
        return -(outlast.now() - await limited()).total_seconds()

    assert 6 * 3600 <= await runtime.result(await launch(runtime, main)) < 6 * 3600 + 60


@pytest.mark.parametrize(
    ("effect", "raised", "attempts"), [("read", TimeoutError, 2), ("once", OutcomeUnknown, 1)]
)
async def test_a_timeout_is_retried_unless_the_step_may_have_had_its_effect(
    runtime, effect, raised, attempts
):
    began = []

    @step(effect=effect, timeout="10ms", retries=1)
    async def hang() -> None:
        began.append(1)
        await asyncio.Event().wait()

    @workflow
    async def main() -> str:
        with pytest.raises(raised):
            await hang()
        return "handled"

    assert (await launch(runtime, main)).output == "handled"
    assert len(began) == attempts


async def test_a_step_that_loses_a_race_is_dropped_and_never_runs_again(runtime):
    began, stopped = [], asyncio.Event()

    @step
    async def slow() -> None:
        began.append(1)
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    @step
    async def quick() -> None: ...

    @workflow
    async def main() -> None:
        tasks = [asyncio.create_task(slow()), asyncio.create_task(quick())]
        _, [loser] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await sleep("1d")

    run = await launch(runtime, main)
    await runtime.result(run)
    assert began == [1]
    assert stopped.is_set()
    assert {row.name: row.status for row in await runtime.runs.steps(run.id)}["slow"] == "dropped"


async def test_arguments_are_copied_at_the_call(runtime):
    @step
    async def count(items: list[int]) -> int:
        items.append(0)
        return len(items)

    @workflow
    async def main() -> list:
        items = [1]
        call = count(items)
        items.append(2)
        return [await call, items]

    assert (await launch(runtime, main)).output == [2, [1, 2]]


@pytest.mark.parametrize("text", ["nul\0", "lone \ud800", "😀\u2028", "'; DROP TABLE x; --%s"])
async def test_any_python_string_round_trips_and_can_be_listed(runtime, text):
    @step
    async def echo(value: dict[str, str]) -> dict[str, str]:
        logging.getLogger("shop").warning("%s", ascii(text))
        return value

    @workflow
    async def main(given: str) -> dict[str, str]:
        echoed = await echo({given: given})
        await request_approval(title=given, payload=echoed, timeout="1h")
        return echoed

    run = await launch(runtime, main, given=text)
    assert [(wait.title, wait.payload) for wait in await pending(runtime, run)] == [
        (text, {text: text})
    ]
    assert await runtime.result(run) == {text: text}
    assert (await runtime.runs.list()).data[0].input == {"given": text}
    assert (await events(runtime, run))[-1].output == {text: text}
    assert (await runtime.runs.list(name=text)).data == []


async def test_floats_that_json_lacks_round_trip(runtime):
    @step
    async def odd() -> list[float]:
        return [math.inf, math.nan]

    @workflow
    async def main() -> bool:
        infinite, nan = await odd()
        await sleep("1d")
        return math.isinf(infinite) and math.isnan(nan)

    assert await runtime.result(await launch(runtime, main)) is True


@pytest.mark.parametrize(("megabytes", "code"), [(10, None), (17, "value_too_large")])
async def test_a_large_result_is_stored_or_fails_once(runtime, megabytes, code):
    made = []

    @step
    async def big() -> str:
        made.append(1)
        return "x" * megabytes * 2**20

    @workflow
    async def main() -> int:
        return len(await big())

    run = await launch(runtime, main)
    assert (run.error and run.error.code) == code
    assert run.output == (None if code else megabytes * 2**20)
    assert made == [1]


async def test_a_run_with_too_many_steps_fails_clearly(runtime, monkeypatch):
    monkeypatch.setattr(instance, "MAX_CALLS", 20)

    @step
    async def tick() -> None: ...

    @workflow
    async def main() -> None:
        while True:
            try:
                await tick()
            except outlast.OutlastError:
                return

    assert (await launch(runtime, main)).error.code == "step_limit_exceeded"


async def test_input_and_output_are_validated(runtime):
    @workflow
    async def main(when: date, count: int = 1) -> int:
        return "many" if count > 1 else when.year

    await deploy(runtime, main)
    with refused("workflow_input_invalid", "when", "extra"):
        await runtime.start("main", {"when": "soon", "extra": 1})
    assert (await runtime.runs.list()).data == []
    assert await runtime.result(await runtime.start("main", {"when": "2027-01-02"})) == 2027
    with refused("run_failed", "The result of the workflow 'main'"):
        await runtime.result(await runtime.start("main", {"when": "2027-01-02", "count": 2}))


async def test_time_and_chance_are_the_same_on_every_replay(runtime):
    drawn = []

    @workflow
    async def main() -> None:
        drawn.append((outlast.now(), outlast.uuid(), outlast.uuid(), outlast.random()))
        await sleep("1d")
        assert outlast.now() - drawn[-1][0] >= timedelta(days=1)

    await runtime.result(await launch(runtime, main))
    [first] = set(drawn)
    assert len(drawn) > 1
    assert first[1] != first[2]
    await runtime.result(await launch(runtime, main))
    assert drawn[-1][1] != first[1]


async def test_log_lines_are_attached_to_the_run_and_not_repeated(runtime, caplog):
    log = logging.getLogger("shop")

    @step
    def work() -> None:
        log.warning("in a %s", "thread")

    @workflow
    async def main() -> None:
        log.warning("before")
        await work()
        await sleep("1d")
        log.error("after")

    run = await launch(runtime, main)
    await runtime.result(run)
    notices = await events(runtime, run, "notice")
    assert [(n.message, n.level, bool(n.step_id)) for n in notices] == [
        ("before", "warning", False),
        ("in a thread", "warning", True),
        ("after", "error", False),
    ]
    assert caplog.messages == ["before", "in a thread", "after"]


async def test_outside_a_run_everything_is_plain_python():
    @step(effect="once")
    def double(n: int) -> int:
        assert invocation_context() is None
        return n * 2

    assert await double(2) == 4
    assert abs(outlast.now() - datetime.now(UTC)) < timedelta(seconds=5)
    assert outlast.patched("anything")
    with refused("usage_error", "outside a run"):
        await request_approval()


async def test_a_body_that_changes_a_result_does_not_change_the_journal(runtime):
    @step
    async def order():
        return {"amounts": [100]}

    @workflow
    async def main(extras: dict) -> int:
        amounts = (await order())["amounts"]
        amounts.append(extras["fees"].pop())
        await sleep("1d")
        return sum(amounts)

    assert await runtime.result(await launch(runtime, main, extras={"fees": [5]})) == 105


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("error", [StopIteration(), Unprintable(), BaseException("odd")])
async def test_no_exception_leaves_a_step_hanging(runtime, error):
    @step(retries=0)
    def work() -> None:
        raise error

    @workflow
    async def main() -> None:
        await work()

    assert (await launch(runtime, main)).status == "failed"


async def test_what_could_not_be_read_back_is_stored_otherwise_or_refused(runtime):
    class Receipt(BaseModel):
        refund_id: int = Field(serialization_alias="refundId")

    class Login(BaseModel):
        token: SecretStr

    @step
    async def pay() -> Receipt:
        return Receipt(refund_id=7)

    @step
    async def log_in() -> Login:
        return Login(token="hunter2")

    @workflow
    async def main() -> None:
        assert (await pay()).refund_id == 7
        await log_in()

    error = (await launch(runtime, main)).error
    assert "SecretStr" in error.message
    assert "did run" in error.message


async def test_sync_steps_do_not_queue_for_a_thread_while_their_time_runs(runtime, monkeypatch):
    monkeypatch.setattr(active_run, "MAX_IN_FLIGHT", 50)
    together = threading.Barrier(50, timeout=20)

    @step(effect="once")
    def meet(n: int) -> int:
        together.wait()
        return n

    @workflow
    async def main() -> int:
        return sum(await asyncio.gather(*map(meet, range(100))))

    assert (await launch(runtime, main)).output == 4950


async def test_a_failure_names_its_class_its_step_and_the_author_s_line(runtime):
    @step(retries=0)
    def look_up() -> int:
        return {}["x"]

    @workflow
    async def main() -> int:
        return await look_up()

    run = await launch(runtime, main)
    with refused("run_failed", "KeyError in look_up: 'x'"):
        run.result()
    [row] = await runtime.runs.steps(run.id)
    assert row.error.traceback.count("File ") == 1
