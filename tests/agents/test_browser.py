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
from outlast.agents import browser_subagent, browser_tools
from outlast.agents.toolsets.browser import CHANGED
from outlast.agents.toolsets.browser_visit import RESET
from outlast.browser.chromium import Chromium
from outlast.testing import TestRuntime, call
from tests.kit import copy_example, deploy, eventually, missing, pending, refused, until, write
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
        assert "Cookie: None" in await use(runtime, "observe", session="other")
        page = await use(runtime, "goto", url=shop.url)
        assert "who=ada" in page
        await use(runtime, "act", action="click", ref=ref(page, "Order"))
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):  # A closed page's renderer is ending.
                is_piped = "--remote-debugging-pipe" in process.cmdline()
                if is_piped and "node" in process.parent().name():
                    process.kill()
                    break
        await eventually(lambda: not runtime.platform.resource(Chromium)._browser.is_connected())
        assert f"{RESET} Go to a URL first" in await use(runtime, "observe")
        assert [seen.method for seen in shop.seen].count("POST") == 2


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
                page = await use(runtime, "goto", url=shop.url)
                await use(runtime, "act", action="fill", ref=ref(page, "Name"), value="Ada")
                await eventually(lambda: not runtime.platform.resource(Chromium)._windows)
                assert "'Ada'" in await use(runtime, "act", action="click", ref=ref(page, "Order"))
        finally:
            browser.kill()


async def test_the_subagent_has_only_the_browser_and_the_example_needs_chromium(
    tmp_path, runtime, model
):
    example = copy_example("browser", tmp_path)
    with refused("browser_unavailable", "agent 'claims'", "OUTLAST_CHROMIUM"):
        await Runtime(example, env={"OUTLAST_CHROMIUM": "no-such-browser"}).__aenter__()
    await deploy(runtime, Agent(name="a", subagents=[browser_subagent()]))
    model.script(call("browser", task="Look"), "Nothing", "Done")
    await runtime.result(await runtime.send("a", "Go"))
    assert {tool.name.partition("_")[0] for tool in model.prompts[1].tools} == {"browser"}


@pytest.mark.process
@pytest.mark.parametrize("is_changed", [False, True])
async def test_an_approval_shows_the_page_and_holds_only_for_that_page(
    workspace, model, use, is_changed
):
    page = ["<form method=post><p>Total: 5</p><button>Pay</button></form>"]
    with Site(lambda seen: (200, page[0])) as site:
        async with TestRuntime(workspace, model=model) as runtime:
            gates = {"browser_act": True}
            await deploy(
                runtime, Agent(name="a", tools=browser_tools([site.host]), interrupt_on=gates)
            )
            button = ref(await use(runtime, "goto", url=site.url), "Pay")
            assert "no e99" in await use(runtime, "act", action="click", ref="e99")
            model.script(call("browser_act", action="click", ref=button), "Done")
            run = await runtime.settle(await runtime.send("a", "Pay", session="s"))
            [wait] = await pending(runtime, run)
            assert wait.preview.facts == {"Page": f"{site.url}/", "Element": 'button "Pay"'}
            async with serving(runtime) as url, httpx2.AsyncClient(base_url=url) as studio:
                shown = (await studio.get(f"/waits/{wait.id}")).text
                source = re.search(r'class="screenshot"[^>]*src="(.*?)"', shown)[1]
                assert (await studio.get(source)).content.startswith(b"\x89PNG")

            chromium = runtime.platform.resource(Chromium)
            chromium._discard(*chromium._windows)
            page[0] = page[0].replace("5", "500") if is_changed else page[0]
            await runtime.waits.approve(wait.id)
            await runtime.result(run)
        assert (CHANGED in model.prompts[-1].messages[-1].content) == is_changed
        assert [seen.method for seen in site.seen].count("POST") == (not is_changed)


@pytest.mark.process
async def test_a_password_goes_to_its_site_alone_and_cookies_are_encrypted(
    workspace, model, use, outside, tmp_path
):
    password, cookie = "correct horse battery", "a-cookie-that-is-a-login"
    fields = "<input aria-label=Password type=password><input aria-label=Comment>"
    outside.respond = lambda seen: (200, fields.replace("Password", "Framed"))
    framed = f"{fields}<iframe src={outside.url}></iframe>"
    env = {"OUTLAST_DATA_DIR": str(data := tmp_path / "data")}
    with Site(lambda seen: (200, framed, {"set-cookie": f"s={cookie}"})) as site:
        async with TestRuntime(workspace, model=model, env=env) as runtime:
            tools = browser_tools([site.host, outside.host], secrets={"pw": site.url})
            await deploy(runtime, Agent(name="a", tools=tools))
            for name in ("pw", "other"):
                (await runtime.client.secrets.set(name, password)).unwrap()
            page = await use(runtime, "goto", url=site.url)
            for field, name, words in (
                ("Framed", "pw", "is only for"),
                ("Comment", "pw", "no password field"),
                ("Password", "other", "The secrets are: pw"),
                ("Password", "pw", "***"),
            ):
                asked = {"action": "fill_secret", "ref": ref(page, field), "value": name}
                assert words in await use(runtime, "act", **asked)
    assert "horse" not in repr(model.prompts)
    stored = b"".join(file.read_bytes() for file in data.rglob("*") if file.is_file())
    assert (b"horse" in stored, cookie.encode() in stored) == (False, False)


@pytest.mark.process
async def test_downloads_dialogs_and_a_button_that_asks_for_a_file(runtime, use):
    page = """<a href=/report>Report</a><input type=file hidden id=f
        onchange="f.files[0].text().then(text => out.textContent = text)"><p id=out></p>
        <button onclick="f.click()">Attach</button>
        <button onclick="out.textContent = 'Hello ' + prompt('Who?')">Greet</button>"""
    reports = iter(["first", "second"])
    file = {"content-disposition": 'attachment; filename="../r.txt"'}
    with Site(lambda s: (200, next(reports), file) if s.path == "/report" else (200, page)) as site:
        await deploy(runtime, Agent(name="a", tools=browser_tools([site.host])))
        shown = await use(runtime, "goto", url=site.url)
        greet = {"action": "click", "ref": ref(shown, "Greet")}
        assert "dismissed: Who?" in await use(runtime, "act", **greet)
        assert "Hello you" in await use(runtime, "act", **greet, dialog="you")
        told = await use(runtime, "act", action="click", ref=ref(shown, "Report"))
        [path] = re.findall(r"Downloaded (/downloads/[^/\s]+)\n", told)
        assert "-2.txt" in await use(runtime, "goto", url=f"{site.url}/report")
        upload = {"action": "upload", "ref": ref(shown, "Attach"), "value": path}
        assert ": first" in await use(runtime, "act", **upload)


@pytest.mark.process
async def test_chromium_calls_nowhere_by_itself(workspace, model, use, chromium, tmp_path):
    logging = f'#!/bin/sh\nexec {chromium} --log-net-log={tmp_path}/net.json "$@"\n'
    (program := write(tmp_path, {"chromium": logging}) / "chromium").chmod(0o755)
    with Site(lambda seen: (200, f"{FORM}<form><input type=password name=p></form>")) as site:
        env = {"OUTLAST_CHROMIUM": str(program)}
        async with TestRuntime(workspace, model=model, env=env) as runtime:
            await deploy(runtime, Agent(name="a", tools=browser_tools([site.host])))
            page = await use(runtime, "goto", url=site.url)
            await use(runtime, "act", action="fill", ref=ref(page, "Name"), value="Ada")
            assert "Not loaded" not in await use(
                runtime, "act", action="click", ref=ref(page, "Order")
            )
    log = (tmp_path / "net.json").read_text()
    assert set(re.findall(r'"url":"https?://([^/"]+)', log)) - {"none.invalid:1"} == {site.host}
