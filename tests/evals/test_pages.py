"""Evals in the Studio."""

import pytest

from outlast.evals import dataset_files
from tests.evals.conftest import refund_case
from tests.kit import eventually
from tests.kit.browser import browsing
from tests.studio.conftest import text_of


async def test_two_evals_side_by_side_with_the_worst_change_first(shop, live, api):
    (await live.client.for_agent("a").prompts.save("a", "Be generous.")).unwrap()
    cases = [{"name": "<b>hi", "inputs": "Hello"}, {"name": "a refund", "inputs": refund_case()}]
    both = await live.evals.run({"agent": "a", "name": "mine", "cases": cases}, prompts=[1, 2])
    before, after = [(await live.evals.finished(each.id)).id for each in both]

    assert "prompt 2" in await text_of(api, "/evals?name=mine")
    assert "amount=50.0), which is not recorded" in await text_of(api, f"/evals/{after}")
    page = await text_of(api, f"/evals/compare?before={before}&after={after}")
    assert page.index("within the noise") < page.index("a refund") < page.index("<b>hi")
    assert page.index("Dear customer: Sent.") < page.index("Dear customer: The tool failed")


@pytest.mark.process
async def test_from_a_thumb_to_a_case_and_from_a_draft_to_its_backtest(shop, live, api):
    run = await shop.serve("Please refund A1.", session="s")
    (await live.client.for_agent("a").prompts.save("a", "Be generous.")).unwrap()
    async with browsing(str(api.base_url)) as visit:
        page = await visit()
        await page.goto("/playground/agents/a?session=s")
        await page.get_by_role("button", name="Rate this reply negative").click()

        async def is_rated():
            return (await live.runs.list(feedback="negative")).data

        await eventually(is_rated)
        await page.goto(f"/runs/{run.id}")
        async with page.expect_download() as download:
            await page.get_by_role("link", name="Download as a case").click()
        [case] = dataset_files.read(await (await download.value).path()).cases
        assert case.inputs.tools[1].approval == "approved"

        await page.goto("/agents/a")
        page.once("dialog", lambda dialog: dialog.accept())
        await page.get_by_role("button", name="Backtest version 2").click()
        await page.get_by_role("link", name="0 of 1 the same").wait_for()
        asked = []
        page.once("dialog", lambda dialog: asked.append(dialog.message) or dialog.dismiss())
        await page.get_by_role("button", name="Publish version 2").click()
        assert (
            "Its backtest: 0 of 1 went as they really did" in (await eventually(lambda: asked))[0]
        )
    assert shop.executed.count("refund") == 1
