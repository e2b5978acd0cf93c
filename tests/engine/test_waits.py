import asyncio
import contextlib
from datetime import timedelta

import pytest
from pydantic import BaseModel, field_validator

from outlast import (
    OutlastError,
    Question,
    ask,
    confirm,
    hook_url,
    now,
    request_approval,
    sleep,
    step,
    wait_for_hook,
    workflow,
)
from outlast.engine.store import hooks
from tests.kit import deploy, eventually, launch, pending, refused

pytestmark = pytest.mark.contract


@workflow
async def approval(timeout: str | None = None, fallback: str = "reject") -> list:
    decision = await request_approval(
        topic="refund",
        token="t1",
        payload={"amount": 5},
        editable=["amount"],
        timeout=timeout,
        fallback=fallback,
    )
    return [decision.status, decision.payload, decision.reason, decision.timed_out]


async def test_a_waiting_run_holds_no_driver_and_has_no_deadline(runtime):
    run = await launch(runtime, approval)
    await runtime.advance("520w")
    assert (run.status, run.wake_at) == ("waiting", None)
    assert runtime.engine.worker.executors == {}
    [wait] = (await runtime.waits.list(topic="refund", token="t1", status="pending")).data
    closed = await runtime.waits.approve(wait.id, payload={"amount": 3}, reason="less", by="dana")
    assert (closed.answered_by, closed.reason, bool(closed.closed_at)) == ("dana", "less", True)
    assert await runtime.result(run) == ["approved", {"amount": 3}, "less", False]


@pytest.mark.parametrize(("fallback", "status"), [("reject", "rejected"), ("approve", "approved")])
async def test_the_fallback_decides_when_time_runs_out(runtime, fallback, status):
    run = await launch(runtime, approval, timeout="24h", fallback=fallback)
    [wait] = await pending(runtime, run)
    await runtime.advance("23h59m")
    assert (await runtime.runs.get(run.id)).status == "waiting"
    assert await runtime.result(run) == [status, {"amount": 5}, None, True]
    with refused("wait_closed", f"was {status} by silence"):
        await runtime.waits.approve(wait.id)


async def test_of_many_answers_at_once_exactly_one_wins(runtime):
    run = await launch(runtime, approval)
    [wait] = await pending(runtime, run)
    answers = [
        runtime.waits.answer(wait.id, {"approved": n % 2 == 0, "reason": str(n)}) for n in range(8)
    ]
    results = await asyncio.gather(*answers, return_exceptions=True)
    [winner] = [result for result in results if not isinstance(result, Exception)]
    assert {result.code for result in results if result is not winner} == {"wait_closed"}
    assert (await runtime.result(run))[2] == winner.reason


@pytest.mark.parametrize("answer", [None, {}, {"approved": "yes"}, {"approved": True, "paylod": 1}])
async def test_an_invalid_answer_leaves_the_wait_open(runtime, answer):
    run = await launch(runtime, approval)
    [wait] = await pending(runtime, run)
    with refused("answer_invalid"):
        await runtime.waits.answer(wait.id, answer)
    assert await pending(runtime, run) == [wait]


async def test_a_step_cannot_ask_for_approval(runtime):
    @step
    async def pay() -> None:
        await request_approval()

    @workflow
    async def main() -> None:
        await pay()

    run = await launch(runtime, main)
    assert run.error.code == "usage_error"
    assert "inside the step 'pay'" in run.error.message
    assert len((await runtime.runs.steps(run.id))[0].attempts) == 1


async def test_an_answer_is_delivered_while_another_step_is_running(runtime):
    answered = asyncio.Event()

    @step
    async def long() -> None:
        await answered.wait()

    @step
    async def after_approval() -> None:
        answered.set()

    @workflow
    async def main() -> None:
        async def branch():
            await request_approval()
            await after_approval()

        await asyncio.gather(long(), branch())

    await deploy(runtime, main)
    run = await runtime.start(main)
    [wait] = await eventually(lambda: pending(runtime, run))
    await runtime.waits.approve(wait.id)
    assert (await runtime.settle(run)).status == "completed"


async def test_an_answer_in_time_beats_a_deadline_that_passes_before_the_run_wakes(runtime):
    @workflow
    async def main() -> str:
        try:
            async with asyncio.timeout(3600):
                return (await request_approval()).status
        except TimeoutError:
            return "late"

    run = await launch(runtime, main)
    [wait] = await pending(runtime, run)
    async with runtime.engine.worker._claiming:  # As if no worker were running.
        await runtime.waits.approve(wait.id)
        runtime._clock.advance_to(runtime.now() + timedelta(days=1))
    assert await runtime.result(run) == "approved"

    late = await launch(runtime, main)
    assert await runtime.result(late) == "late"
    assert [w.status for w in (await runtime.waits.list(run_id=late.id)).data] == ["cancelled"]


async def test_a_timeout_after_an_overdue_sleep_counts_from_when_the_run_woke(runtime):
    @step
    async def work() -> str:
        return "done"

    @workflow
    async def main() -> str:
        await sleep("1d")
        async with asyncio.timeout(60):
            return await work()

    run = await launch(runtime, main)
    runtime._clock.advance_to(runtime.now() + timedelta(days=7))
    assert await runtime.result(run) == "done"


async def test_a_sleep_can_be_ended_early(runtime):
    @workflow
    async def main() -> float:
        began = now()
        await sleep("30d")
        return (now() - began).total_seconds()

    run = await launch(runtime, main)
    await runtime.runs.wake(run.id)
    assert (await runtime.settle(run)).output < 3600
    with refused("run_state_conflict", "no sleep"):
        await runtime.runs.wake(run.id)


class Payment(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def is_positive(cls, cents):
        if cents <= 0:
            raise ValueError("must be positive")
        return cents


@workflow
async def collect(count: int, timeout: str | None = None) -> list[int]:
    return [(await wait_for_hook("paid/1", Payment, timeout=timeout)).cents for _ in range(count)]


async def test_hook_values_arrive_once_and_in_order_however_early(runtime):
    for cents in (1, -1, 2):
        assert await runtime.waits.resume_hook("paid/1", {"cents": cents}) is None
    run = await launch(runtime, collect, count=6)
    assert (await runtime.waits.resume_hook("paid/1", {"cents": 3})).run_id == run.id
    for cents in (4, 5, 6, 7):
        await runtime.waits.resume_hook("paid/1", {"cents": cents})
    assert await runtime.result(run) == [1, 2, 3, 4, 5, 6]


async def test_an_invalid_hook_value_leaves_the_wait_open(runtime):
    run = await launch(runtime, collect, count=1)
    with refused("answer_invalid", "must be positive"):
        await runtime.waits.resume_hook("paid/1", {"cents": 0})
    await runtime.waits.resume_hook("paid/1", {"cents": "8"})
    assert await runtime.result(run) == [8]


async def test_a_hook_raises_timeout_error(runtime):
    run = await launch(runtime, collect, count=1, timeout="1h")
    with refused("run_failed", "Nothing was posted"):
        await runtime.result(run)
    assert (await runtime.runs.get(run.id)).error.type == "TimeoutError"


async def test_a_token_has_one_owner_until_that_run_ends(runtime):
    first = await launch(runtime, collect, count=1)
    second = await launch(runtime, collect, count=1)
    assert second.error.code == "hook_taken"
    assert first.id in second.error.message
    await runtime.waits.resume_hook("paid/1", {"cents": 1})
    assert await runtime.result(first) == [1]
    assert (await launch(runtime, collect, count=1)).status == "waiting"


async def test_unread_values_end_with_their_run_and_early_ones_expire(runtime):
    for cents in (1, 2):
        await runtime.waits.resume_hook("paid/1", {"cents": cents})
    assert (await launch(runtime, collect, count=1)).output == [1]
    await runtime.waits.resume_hook("paid/1", {"cents": 3})
    await runtime.advance("8d")
    assert (await launch(runtime, collect, count=1)).status == "waiting"


async def test_a_token_keeps_only_so_many_values(runtime, monkeypatch):
    monkeypatch.setattr(hooks, "MAX_KEPT", 2)
    for value in range(2):
        await runtime.waits.resume_hook("flood", value)
    with refused("hook_backlog_full"):
        await runtime.waits.resume_hook("flood", 3)


async def test_a_value_for_a_blocked_run_is_kept_until_its_code_is_back(runtime):
    @workflow
    async def main() -> int:
        payment, _ = await asyncio.gather(wait_for_hook("paid/1", Payment), sleep("1d"))
        return payment.cents

    run = await launch(runtime, main)
    await deploy(runtime)
    assert await runtime.waits.resume_hook("paid/1", {"cents": 9}) is None
    assert (await runtime.settle(run)).status == "blocked"
    await deploy(runtime, main)
    await runtime.runs.wake(run.id)
    assert await runtime.result(run) == 9


async def test_a_hook_never_answers_an_approval(runtime):
    run = await launch(runtime, approval)
    assert await runtime.waits.resume_hook("t1", {"approved": True}) is None
    assert len(await pending(runtime, await runtime.settle(run))) == 1


async def test_a_body_cannot_sign_a_url(runtime):
    @workflow
    async def main() -> str:
        return hook_url("t")

    assert (await launch(runtime, main)).error.code == "usage_error"


@workflow
async def survey() -> dict[str, str | None]:
    return await ask(
        [
            Question(id="size", question="Which size?", options=["S", "M"]),
            Question(id="note", question="Anything else?", skippable=True),
        ],
        timeout="1d",
    )


async def test_answers_must_be_complete_and_among_the_options(runtime):
    run = await launch(runtime, survey)
    [wait] = await pending(runtime, run, "question")
    for answers, fault in [
        ({"note": "hi"}, "'size' needs an answer"),
        ({"size": " "}, "'size' needs an answer"),
        ({"size": "XL"}, "must be one of"),
        ({"size": "S", "colour": "red"}, "no question 'colour'"),
    ]:
        with refused("answer_invalid", fault):
            await runtime.waits.answer(wait.id, {"answers": answers})
    with refused("answer_invalid", "not an approval"):
        await runtime.waits.approve(wait.id)
    closed = await runtime.waits.answer(
        wait.id, {"answers": {"size": "M"}, "reason": "r"}, by="kim"
    )
    assert (closed.answered_by, closed.reason) == ("kim", "r")
    assert await runtime.result(run) == {"size": "M", "note": None}


async def test_questions_time_out_and_need_distinct_ids(runtime):
    @workflow
    async def twice() -> None:
        await ask([Question(id="a", question="?"), Question(id="a", question="??")])

    with pytest.raises(OutlastError, match="Nobody answered"):
        await runtime.result(await launch(runtime, survey))
    assert "Two questions have the id 'a'" in (await launch(runtime, twice)).error.message


async def test_a_confirmation_gives_feedback_and_is_a_no_when_late(runtime):
    @workflow
    async def main() -> list:
        replies = [await confirm("Ship it?"), await confirm("Really?", timeout="1h")]
        return [[reply.confirmed, reply.feedback, reply.timed_out] for reply in replies]

    run = await launch(runtime, main)
    [wait] = await pending(runtime, run, "confirmation")
    await runtime.waits.answer(wait.id, {"confirmed": True, "feedback": "go"})
    assert await runtime.result(run) == [[True, "go", False], [False, None, True]]


async def test_a_value_that_misses_a_timeout_goes_to_the_next_wait(runtime):
    @workflow
    async def main() -> int:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(3600):
                    return await wait_for_hook("t", int)

    run = await launch(runtime, main)
    async with runtime.engine.worker._claiming:  # As if no worker were running.
        runtime._clock.advance_to(runtime.now() + timedelta(days=1))
        await runtime.waits.resume_hook("t", 5)
    assert (await runtime.settle(run)).output == 5


async def test_values_that_two_runs_give_back_keep_their_places(runtime):
    @workflow
    async def main(token: str, patience: int) -> list[int]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience * 3600):
                await wait_for_hook(token, int)
        await sleep("1d")
        return [await wait_for_hook(token, int) for _ in range(2)]

    older = await launch(runtime, main, token="a", patience=3)
    newer = await launch(runtime, main, token="b", patience=1)
    for run, token in ((newer, "b"), (older, "a")):
        async with runtime.engine.worker._claiming:
            runtime._clock.advance_to(runtime.now() + timedelta(hours=2))
            await runtime.waits.resume_hook(token, 1)
        await runtime.settle(run)
        await runtime.waits.resume_hook(token, 2)
    assert [await runtime.result(run) for run in (older, newer)] == [[1, 2], [1, 2]]
