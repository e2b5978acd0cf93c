"""Two evals side by side, and whether their difference is more than noise."""

import math
from collections import defaultdict
from collections.abc import Sequence

from outlast.core.codec import Record
from outlast.evals.results import Eval, Result

SIGNIFICANCE = 0.05


class Side(Record):
    passed: int
    trials: int
    result: Result
    """Its worst trial."""

    @property
    def rate(self) -> float:
        return self.passed / self.trials


class CaseChange(Record):
    name: str
    before: Side
    after: Side
    is_noise: bool


class Comparison(Record):
    before: Eval
    after: Eval
    verdict: str
    is_noise: bool
    cases: list[CaseChange]
    """Those that both have tried, the worst change first."""


def compare(before: Eval, old: Sequence[Result], after: Eval, new: Sequence[Result]) -> Comparison:
    first, second = _by_case(old), _by_case(new)
    cases = [_change(name, side, second[name]) for name, side in first.items() if name in second]
    cases.sort(
        key=lambda c: (c.after.rate == c.before.rate, c.after.rate - c.before.rate, c.after.rate)
    )
    a, m = sum(c.before.passed for c in cases), sum(c.before.trials for c in cases)
    b, n = sum(c.after.passed for c in cases), sum(c.after.trials for c in cases)
    noise = not cases or is_noise(a, m, b, n)
    if not cases:
        verdict = "They have tried no case in common."
    elif a * n == b * m:
        verdict = f"Both passed {a / m:.0%}."
    else:
        verdict = f"The second passed {b / n:.0%}, and the first {a / m:.0%}. "
        clear = f"The second is {'better' if b / n > a / m else 'worse'}."
        verdict += "That is within the noise. More repeats would tell." if noise else clear
    return Comparison(before=before, after=after, verdict=verdict, is_noise=noise, cases=cases)


def _change(name: str, before: Side, after: Side) -> CaseChange:
    noise = is_noise(before.passed, before.trials, after.passed, after.trials)
    return CaseChange(name=name, before=before, after=after, is_noise=noise)


def is_noise(passed: int, trials: int, others_passed: int, others: int) -> bool:
    """Fisher's exact test, on both sides."""
    total = passed + others_passed

    def log_chance(k: int) -> float:
        return (
            _log_choose(trials, k)
            + _log_choose(others, total - k)
            - _log_choose(trials + others, total)
        )

    chances = map(log_chance, range(max(0, total - others), min(trials, total) + 1))
    seen = log_chance(passed) + 1e-9
    return sum(math.exp(each) for each in chances if each <= seen) >= SIGNIFICANCE


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _by_case(results: Sequence[Result]) -> dict[str, Side]:
    tried = defaultdict[str, list[Result]](list)
    for result in (each for each in results if each.outcome):
        tried[result.name].append(result)
    return {
        name: Side(
            passed=sum(each.outcome == "passed" for each in some),
            trials=len(some),
            result=min(some, key=lambda each: each.outcome == "passed"),
        )
        for name, some in tried.items()
    }
