"""Credentials and other people's data stay where they are."""

import asyncio
import logging
import re
import stat
from urllib.parse import urlsplit

import httpx2
import pytest

from outlast import Agent, Runtime, ambient, tool
from outlast.server import create_app
from outlast.testing import call
from tests.kit import deploy, events, refused, until, write
from tests.kit.provider import calls, says
from tests.kit.servers import Server, outlast, serving
from tests.kit.sites import Site


async def test_a_key_in_a_library_s_error_reaches_nobody(live, provider, monkeypatch, caplog):
    monkeypatch.setenv("RATES_TOKEN", "in-the-environment")
    caplog.set_level(logging.INFO, "outlast")

    @tool
    async def rates() -> None:
        url = site.url.replace("//", "//me:in-the-url@")
        url += "/in-the-environment?api_key=in-the-query"
        async with httpx2.AsyncClient() as client:
            (await client.get(url)).raise_for_status()

    await deploy(live, Agent(name="a", tools=[rates]))
    provider.script(calls("rates"), says("Sorry"))
    headers = {"x-api-key": (await live.keys.create("c", scope="chat")).key}
    with Site(lambda seen: (400, {})) as site:
        async with (
            serving(live, create_app(live)) as url,
            httpx2.AsyncClient(base_url=url, headers=headers) as customer,
        ):
            body = {"model": "a", "messages": [{"role": "user", "content": "Go"}]}
            await customer.post("/openai/v1/chat/completions", json=body)
            [run] = (await live.runs.list()).data
            seen = (await customer.get(f"/api/runs/{run.id}/events")).text
    told = provider.texts()[-1]
    assert ("400 Bad Request" in told, "Sorry" in seen, "Bad Request" in seen) == (
        True,
        True,
        False,
    )
    stored = await live.runs.export(run.id)
    everything = f"{told} {stored} {await events(live, run)} {caplog.text}"
    assert re.findall(r".{0,80}in-the-\w+", everything) == []


def test_dev_needs_a_key_on_a_database_that_serve_has_used(workspace, serve, provider):
    serve(workspace, kind=Server, env=provider.env).kill()
    server = serve(workspace, "--no-reload")
    made = httpx2.post(f"{server.url}/api/keys", json={"name": "mine", "scope": "operator"})
    assert (made.status_code, "It needs a key" in until(lambda: server.output)) == (401, True)


async def test_revoking_a_key_ends_its_stream(live, provider):
    @tool
    async def slow() -> None:
        await asyncio.Event().wait()

    await deploy(live, Agent(name="a", tools=[slow]))
    provider.script(calls("slow"))
    headers = {"x-api-key": (await live.keys.create("c", scope="chat")).key}
    body = {"model": "a", "stream": True, "messages": [{"role": "user", "content": "Go"}]}
    async with (
        serving(live, create_app(live)) as url,
        httpx2.AsyncClient(base_url=url, headers=headers, timeout=30) as customer,
        customer.stream("POST", "/openai/v1/chat/completions", json=body) as stream,
    ):
        await live.keys.revoke("c")
        assert b"[DONE]" not in await asyncio.wait_for(stream.aread(), 20)
    await live.runs.cancel((await live.runs.list()).data[0].id)


async def test_a_fork_has_the_files_as_they_were_or_is_refused(runtime, model):
    async def say(session, *turns):
        model.script(*turns, "Done")
        await runtime.result(await runtime.send("a", "Go", session=session))
        await runtime.advance("1s")
        return (await runtime.sessions.get("a", session)).messages[-1].id

    await deploy(runtime, Agent(name="a"))
    early = await say("s", call("write_file", path="early", content="1"))
    await say("s", call("write_file", path="late", content="2"))
    await runtime.sessions.fork("a", "s", at=early, to="t")
    await say("t", call("ls"))
    assert model.prompts[-1].messages[-1].content == "/early (1 bytes)"
    await say("s", call("edit_file", path="early", old="1", new="3"))
    with refused("run_state_conflict", "/early", "skip_changed_files"):
        await runtime.sessions.fork("a", "s", at=early)


async def test_a_signed_upload_url_works_once(api):
    bucket = ambient.storage.bucket("b")
    for content in (b"checked", b"with a new URL"):
        path = "?".join(urlsplit((await bucket.signed_upload_url("f")).unwrap())[2:4])
        statuses = [(await api.put(path, content=c)).status_code for c in (content, b"replaced")]
        assert (statuses, (await bucket.download("f")).data) == ([200, 403], content)


@pytest.mark.process
async def test_only_the_owner_can_read_the_data_and_the_env_file(tmp_path):
    outlast("init", "mine", cwd=tmp_path)
    (data := tmp_path / "mine/.outlast").mkdir(0o755)
    async with Runtime(data.parent, dev=True):
        modes = [stat.S_IMODE(each.stat().st_mode) for each in (data, data.parent / ".env")]
    assert modes == [0o700, 0o600]


def test_a_step_cannot_forge_a_line_of_the_log(workspace, serve):
    source = r"""
        import logging
        from outlast import step, workflow

        @step(retries=0)
        async def forge(text: str) -> None:
            logging.getLogger(__name__).warning(text)
            raise ValueError(text)

        @workflow
        async def main(text: str) -> None:
            await forge(text)
    """
    server = serve(write(workspace, {"workflows/main.py": source}), "--no-reload")
    server.run_when(server.start_run("main", text="x \x1b[2J\nforged"), "failed")
    until(lambda: server.output.count("forged") > 1)
    assert ("\x1b" in server.output, "\nforged" in server.output) == (False, False)


def test_dev_needs_a_key_off_loopback(workspace, serve):
    server = serve(workspace, "--no-reload", "--host", "0.0.0.0")
    assert httpx2.get(f"{server.url}/api/runs").status_code == 401
