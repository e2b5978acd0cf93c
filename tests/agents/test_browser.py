"""An agent in real Chromium, on sites of the test's own."""

import contextlib
import json
import re
import shutil
import subprocess

import httpx2
import psutil
import pytest

from outlast import Agent, Runtime
from outlast.agents import browser_tools
from outlast.agents.toolsets.browser import RESET
from outlast.browser.chromium import Chromium
from outlast.testing import TestRuntime, call
from tests.kit import copy_example, deploy, eventually, missing, refused, until
from tests.kit.browser import FLAGS
from tests.kit.servers import serving
from tests.kit.sites import Site

FORM = """<form action=/thanks method=post><input aria-label=Name name=name>
<select aria-label=Tea name=tea><option>Black<option>Green</select><button>Order</button></form>"""


@pytest.fixture(autouse=True)
def chromium():
    return shutil.which("chromium") or missing("Chromium")


@pytest.fixture
def outside():
    with Site() as server:
        yield server


@pytest.fixture
def shop(outside):
    leaks = f"""<img src={outside.url}/i><iframe src=/away></iframe>
        <script>new WebSocket("ws://{outside.host}/s")</script>"""

    def respond(seen):
        if seen.path == "/away":
            return 302, "", {"location": outside.url}
        if seen.path == "/thanks":
            return 200, f"<p>Thanks, {seen.fields}</p>", {"set-cookie": "who=ada"}
        return 200, f"<p>Cookie: {seen.headers.get('cookie')}</p>{FORM}{leaks}"

    with Site(respond) as server:
        yield server


@pytest.fixture
def use(model):
    async def use(runtime, tool, *more, session="s", **arguments):
        model.script(call(f"browser_{tool}", **arguments), *more, "Done")
        await runtime.result(await runtime.send("a", "Go", session=session))
        return model.prompts[-1].messages[-1].content

    return use


def ref(page, name):
    return re.search(rf'"{name}".*?\[ref=(\w+)', page)[1]


@pytest.mark.process
async def test_a_form_the_allow_list_and_a_crash(workspace, model, use, shop, outside):
    async with TestRuntime(
        workspace, model=model, env={"OUTLAST_BROWSER_CONTEXTS": "2"}
    ) as runtime:
        await deploy(runtime, Agent(name="a", tools=[browser_tools([shop.host])]))
        page = await use(runtime, "goto", url=shop.url)
        assert f"{outside.host} is not among the allowed" in page
        await use(runtime, "act", action="fill", ref=ref(page, "Name"), value="Ada")
        await use(runtime, "act", action="select", ref=ref(page, "Tea"), value="Green")
        thanks = await use(runtime, "act", action="click", ref=ref(page, "Order"))
        assert "'name': 'Ada', 'tea': 'Green'" in thanks
        assert "Observe it again" in await use(runtime, "act", action="press", ref="e99", value="a")
        assert await use(runtime, "extract", '{"a": 1}', schema={"type": "object"}) == '{"a": 1}'
        assert "Thanks" in model.prompts[-2].messages[0].content

        await use(runtime, "screenshot")
        result, picture = model.prompts[-1].messages[-2:]
        assert picture.images[0].startswith("data:image/png")
        shot = json.JSONDecoder().raw_decode(result.content)[0]
        async with serving(runtime) as url, httpx2.AsyncClient(base_url=url) as studio:
            shown = (await studio.get("/playground/agents/a?session=s")).text
            source = re.search(r'class="screenshot"[^>]*src="(.*?)"', shown)[1].replace(
                "&amp;", "&"
            )
            assert (await studio.get(source)).content.startswith(b"\x89PNG")
            assert shot["screenshot"].startswith("sessions/s/screenshots/")

        assert "who=ada" in await use(runtime, "goto", url=shop.url)
        assert "Cookie: None" in await use(runtime, "goto", url=shop.url, session="other")
        for url in (f"{shop.url}/away", outside.url):
            assert "is not among the allowed" in await use(runtime, "goto", url=url)
        assert "Only http" in await use(runtime, "goto", url=f"file://{workspace}/outlast.toml")
        (await runtime.client.config.set("browser_allowed_domains", ["*"])).unwrap()
        assert "is a private address" in await use(runtime, "goto", url=outside.url)
        assert outside.seen == []
        (await runtime.client.config.unset("browser_allowed_domains")).unwrap()

        await use(runtime, "goto", url=shop.url, session="third")
        assert RESET in await use(runtime, "observe", session="other")
        await use(runtime, "goto", url=shop.url)
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):  # A closed page's renderer is ending.
                is_piped = "--remote-debugging-pipe" in process.cmdline()
                if is_piped and "node" in process.parent().name():
                    process.kill()
                    break
        await eventually(lambda: not runtime.platform.resource(Chromium)._browser.is_connected())
        assert f"{RESET} Go to a URL first" in await use(runtime, "observe")


@pytest.mark.process
async def test_over_cdp_with_an_idle_context_closed(
    workspace, model, use, shop, chromium, tmp_path
):
    flags = ["--headless", "--no-sandbox", "--remote-debugging-port=0", *FLAGS.split()]
    command = [chromium, *flags, f"--user-data-dir={tmp_path}/profile", "about:blank"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
        try:
            announced = tmp_path / "profile/DevToolsActivePort"
            port = until(lambda: announced.exists() and announced.read_text().split())[0]
            env = {
                "OUTLAST_BROWSER_CDP_URL": f"http://127.0.0.1:{port}",
                "OUTLAST_BROWSER_IDLE": "0.1",
            }
            async with TestRuntime(workspace, model=model, env=env) as runtime:
                await deploy(runtime, Agent(name="a", tools=browser_tools([shop.host])))
                assert "is not among the allowed" in await use(
                    runtime, "goto", url=f"{shop.url}/away"
                )
                await eventually(lambda: not runtime.platform.resource(Chromium)._windows)
                assert (await use(runtime, "goto", url=shop.url)).startswith(RESET)
        finally:
            browser.kill()


async def test_the_example_s_subagent_has_only_the_browser_and_needs_chromium(tmp_path, model):
    example = copy_example("browser", tmp_path)
    with refused("browser_unavailable", "subagent 'browser'", "OUTLAST_CHROMIUM"):
        await Runtime(example, env={"OUTLAST_CHROMIUM": "no-such-browser"}).__aenter__()
    async with TestRuntime(example, model=model) as runtime:
        model.script(call("browser", task="Look"), "Nothing", "Done")
        await runtime.result(await runtime.send("scout", "Go"))
    assert {tool.name.partition("_")[0] for tool in model.prompts[1].tools} == {"browser"}
