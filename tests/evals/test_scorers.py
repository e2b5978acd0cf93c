"""Each scorer passes what it should, and says why it fails the rest."""

import pytest

from outlast.evals.comparing import is_noise
from tests.evals.conftest import refund_case, results_of, tried
from tests.kit import refused, write
from tests.kit.provider import says

FIVE = {"tool_name": "refund", "expected_arguments": {"amount": 5}}
SCORERS = {
    "Equals": ("Dear customer: Sent.", "Sent."),
    "Contains": ("Sent", "Lost"),
    "Matches": (r"S\w+\.$", r"^Sent"),
    "FitsSchema": ({"schema": {"type": "string"}}, {"schema": {"type": "object"}}),
    "ToolCorrectness": (["refund", "lookup_order"], ["refund", "write_file"]),
    "TrajectoryMatch": (["lookup_order", "refund"], ["refund", "lookup_order"]),
    "ArgumentCorrectness": (FIVE, FIVE | {"expected_arguments": {"amount": 6}}),
    "NotCalled": ("write_file", "refund"),
    "ApprovalAsked": ("refund", "lookup_order"),
    "MaxModelRequests": (3, 2),
    "MaxToolCalls": (2, 1),
    "MaxCost": (0.031, 0.029),
}

OWN = """
    from dataclasses import dataclass
    from pydantic_evals.evaluators import Evaluator

    def is_short(ctx) -> bool:
        return len(ctx.output) < 10

    async def length(ctx) -> int:
        return len(ctx.output)

    def broken(ctx) -> bool:
        return 1 / 0

    def forgetful(ctx) -> bool:
        ctx.output.strip()

    @dataclass
    class StartsWith(Evaluator):
        text: str

        def evaluate(self, ctx):
            return ctx.output.startswith(self.text)
"""


async def test_the_built_in_scorers(shop, live):
    priced = '[models.default]\nmodel = "m"\nprice = { input = 1000, output = 0 }'
    write(live.directory, {"outlast.toml": priced})
    await live.reload()
    await shop.deploy()
    for which, expected in enumerate((True, False)):
        result = await tried(live, refund_case(), *({k: v[which]} for k, v in SCORERS.items()))
        scores = {score.name: score.value for score in result.details.scores}
        assert scores == dict.fromkeys(SCORERS, expected)
        assert len(result.details.findings) == (0 if expected else len(SCORERS))


async def test_an_expected_output_is_compared_exactly(shop, live, provider):
    provider.respond = lambda request: says("Yes")
    cases = [{"name": text, "inputs": "Well?", "expected_output": text} for text in ("Yes", "yes")]
    results = await results_of(live, live.evals.run({"agent": "a", "cases": cases}))
    assert [each.outcome for each in results] == ["passed", "failed"]


async def test_a_judges_verdict_is_model_labelled(shop, live):
    assert (await tried(live, "Hello", {"Judge": "Is it polite?"})).outcome == "passed"
    await shop.deploy("Insult the customer.")
    [finding] = (await tried(live, "Hello", {"Judge": "Is it polite?"})).details.findings
    assert finding.startswith("Judge (model-labelled) failed.")


async def test_an_authors_own_scorers(shop, live):
    write(live.directory, {"evals/scorers.py": OWN})
    result = await tried(live, "Hello", {"StartsWith": "Dear"}, "length")
    assert (result.outcome, [s.value for s in result.details.scores]) == ("passed", [True, 15])
    assert (await tried(live, "Hello", "is_short")).outcome == "failed"
    for name, cause in (("broken", "ZeroDivisionError"), ("forgetful", "it returned None")):
        result = await tried(live, "Hello", name)
        assert (result.outcome, cause in result.details.findings[0]) == ("error", True)
    assert (await tried(live, "Hello", {"MaxCost": 1})).outcome == "error"


@pytest.mark.parametrize(
    "spec",
    ["Nonesuch", {"NotCalled": "refnud"}, {"Matches": "("}, {"Python": "1"}, {"MaxCost": {}}],
)
async def test_a_bad_scorer_is_refused_before_any_model_call(shop, live, provider, spec):
    where = ["the server's evals/scorers.py"] if spec == "Nonesuch" else []
    with refused("dataset_invalid", "The case 'one'", *where):
        await tried(live, "Hello", spec)
    assert provider.requests == []


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((3, 3, 0, 3), True),  # p = 0.1
        ((4, 4, 0, 4), False),  # p = 0.029
        ((1, 10, 11, 14), False),  # p = 0.0028
        ((90, 100, 82, 100), True),  # p = 0.15
        ((5000, 5000, 5000, 5000), True),
    ],
)
def test_noise_is_judged_by_fishers_test(counts, expected):
    assert is_noise(*counts) is expected
