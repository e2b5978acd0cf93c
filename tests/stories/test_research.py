"""`examples/research`: a folder that changes, and an answer whose citation opens its page."""

import re

import pytest
from playwright.async_api import expect

from tests.kit import copy_example
from tests.kit.browser import browsing, say
from tests.kit.documents import pdf
from tests.kit.provider import calls, says


def researcher(request):
    """Both the agent and its reader cite the first source that they are given."""
    last, tools = request["messages"][-1], [t["function"]["name"] for t in request["tools"]]
    if last["role"] == "tool":
        source = re.search(r"Source: (.+)|\[(.+)]", last["content"].removeprefix("[1] "))
        return says(f"At 90 degrees [{source[1] or source[2]}].")
    if "reader" in tools:
        return calls("reader", {"task": "How hot is the water for oolong?"})
    return calls("search", {"query": "brew oolong"})


@pytest.mark.process
async def test_the_library_is_kept_in_step_and_a_citation_opens_its_page(serve, provider, tmp_path):
    provider.respond, workspace = researcher, copy_example("research", tmp_path)
    server = serve(workspace, "--no-reload", env=provider.env)

    def synced():
        server.run_when(server.start_run("sync_library"), "completed")
        return [each["id"] for each in server.get("/api/rag/library/documents")["data"]]

    assert synced() == ["library/black-tea.md", "library/green-tea.md"]
    (workspace / "library/black-tea.md").unlink()
    (workspace / "library/oolong.pdf").write_bytes(pdf("Contents", "Brew oolong at 90 degrees"))
    assert synced() == ["library/green-tea.md", "library/oolong.pdf"]

    async with browsing(server.url) as visit:
        page = await visit("/playground/agents/research")
        await say(page, "How do I brew oolong?")
        await expect(page.locator(".assistant").last).to_contain_text("At 90 degrees")
        async with page.expect_popup() as opened:
            await page.get_by_role("link", name="library/oolong.pdf, page 2").last.click()
        cited = (await opened.value).locator("main")
        await expect(cited).to_have_text(
            "library/oolong.pdf Page 2 Brew oolong at 90 degrees", use_inner_text=True
        )
