"""Usage, exporting, and erasing without a trace."""

import asyncio
import contextlib
import json
import shutil

import httpx2
import pytest
import sqlalchemy as sa

from outlast import Agent, Caller, File, Runtime, request_approval, workflow
from outlast.agents import Limits
from outlast.db.database import Database
from outlast.engine.store import run_search
from outlast.testing import TestRuntime, call
from outlast.users import eraser, holdings
from tests.kit import deploy, pending, refused, write
from tests.kit.people import ADA, COLLEAGUE, NAMESAKE, chat, on_behalf
from tests.kit.processes import KILLED, play
from tests.kit.provider import calls, says
from tests.kit.schema import metadata
from tests.kit.servers import serving

MARK, KEPT = "zqxmarkqz", "zqxkeptqz"

AGENT = """
    from pydantic import BaseModel

    from outlast import Agent, ambient, invocation_context, tool
    from outlast.agents import ask_user, session_state


    class Asked(BaseModel):
        text: str


    @tool
    async def plant(text: str, per: str) -> str:
        (await ambient.storage.bucket("b", per=per).upload(text, text)).unwrap()
        (await ambient.rag.ingest(id=text, text=text, metadata={"k": text}, per=per)).unwrap()
        (await ambient.analytics.emit(Asked(text=text))).unwrap()
        (await ambient.approval.request(title=text)).unwrap()
        (await ambient.workflows.schedule("order", {"text": text}, "0 0 1 1 *")).unwrap()
        await session_state.set("k", text)
        if per == "tenant":
            (await ambient.config.set(text, text)).unwrap()
            (await ambient.secrets.set(text, "a value of no interest")).unwrap()
        return text * 5_000


    agent = Agent(
        name="a", tools=[plant, ask_user], interrupt_on={"plant": True}, memory=True, files="shared"
    )
"""
ORDER = """
    from outlast import call_agent, wait_for_hook, workflow


    @workflow
    async def order(text: str) -> None:
        await call_agent("a", text)
        await wait_for_hook(text)
        await wait_for_hook(text)
"""
FILES = {"agents/a/agent.py": AGENT, "workflows/order.py": ORDER}


async def plant(runtime, model, caller, text, per="user"):
    """Leave the text, and the caller's ids, in every place where a person's data can be."""
    model.script(call("plant", text=text, per=per), call("add_memory", note=text))
    model.script(call("ask_user", question=text), text)
    file = File(name=f"{text}.txt", data=text.encode())
    run = await runtime.settle(
        await runtime.send("a", text, session=text, files=[file], caller=caller)
    )
    await runtime.waits.approve((await pending(runtime, run))[0].id, reason=text)
    [asked] = await pending(runtime, await runtime.settle(run))
    async with (
        serving(runtime) as url,
        httpx2.AsyncClient(base_url=url, headers=on_behalf(caller)) as api,
    ):
        await api.post(f"/api/waits/{asked.id}/answer", json={"answers": {"answer": text}})
        await runtime.result(run)
        for to in (f"{text}-fork", f"{text}-deleted"):
            (await api.post(f"/api/sessions/a/{text}/fork", json={"to": to})).raise_for_status()
        (await api.delete(f"/api/sessions/a/{text}-deleted")).raise_for_status()
        (await api.post(f"/api/hooks/{text}-early/resume", json=text)).raise_for_status()
        await runtime.sessions.import_(
            await runtime.sessions.export("a", run.session_id), to=f"{text}-copy"
        )
        model.script(
            call("write_file", path=f"/{text}", content=text) if per == "tenant" else call("ls"),
            text,
        )
        await runtime.settle(await runtime.start("order", {"text": text}, id=text, caller=caller))
        (await api.post(f"/api/hooks/{text}/resume", json=text)).raise_for_status()
    await runtime.advance("2m")
    await runtime.platform.store.write(run_search.index_some, runtime.now())


def dump(tx):
    """Every row of every table, those of the full-text indexes too, by table."""
    tables = sa.inspect(tx).get_table_names()
    return {name: repr(tx.exec_driver_sql(f"SELECT * FROM {name}").all()) for name in tables}


async def places(store, data_dir, text):
    found = {name for name, rows in (await store.read(dump)).items() if text in rows}
    blobs = [path for path in (data_dir / "objects").rglob("*") if path.is_file()]
    return found | {"bucket" for path in blobs if text.encode() in path.read_bytes()}


@pytest.mark.contract
@pytest.mark.parametrize("per", ["user", "tenant"])
async def test_an_export_has_it_all_and_an_erasure_leaves_nothing(tmp_path, database, model, per):
    person = Caller(
        f"{MARK}@example.test", MARK if per == "tenant" else "acme", [MARK], {"k": MARK}
    )
    whom = {"tenant": person.tenant, "user": None if per == "tenant" else person.user}
    async with TestRuntime(write(tmp_path / "shop", FILES), model=model, env=database) as runtime:
        store, folder = runtime.platform.store, runtime.platform.environment.data_dir
        await plant(runtime, model, person, MARK, per)
        await plant(runtime, model, Caller("u2", "acme"), KEPT)
        kept, marked = [await places(store, folder, text) for text in (KEPT, MARK)]
        assert len(marked) >= 19

        lines = [json.loads(line) async for line in runtime.users.export(**whom)]
        assert KEPT not in json.dumps(lines)
        assert {line["type"] for line in lines if MARK in json.dumps(line)} >= {
            *("message", "state", "file", "run", "document", "memories", "analytics"),
            *("schedules", "hook_values", "usage", "audit"),
        }
        held = await runtime.users.holdings(**whom)
        assert (held.sessions, held.runs, held.unfinished_runs) == (3, 4, 2)
        assert held.files == sum(line["type"] == "file" for line in lines)
        assert await places(store, folder, MARK) == marked

        calls = sum(row.calls for row in await runtime.users.usage("model"))
        erased = await runtime.users.erase(**whom)
        assert erased.model_dump(exclude={"status", "run_id"}) == dict(held)
        assert await places(store, folder, MARK) == set()
        assert await places(store, folder, person.partition.id) == set()
        assert await places(store, folder, KEPT) == kept
        assert sum(row.calls for row in await runtime.users.usage("model")) == calls
        audited = (await runtime.monitor.audit(action="wait.answered")).data
        assert [entry.actor for entry in audited] == ["u2", "(erased)"]


def test_every_table_that_says_whose_a_row_is_gets_erased():
    whose = {table.name for table in metadata.tables.values() if "user_id" in table.c}
    special = {f"outlast_{name}" for name in ("runs", "sessions", "audit", "usage")}
    assert whose - special == {plain.table.name for plain in holdings.PLAIN if not plain.owned_by}


async def erase_once(runtime):
    started = (await runtime.runs.list(name="outlast.erasure")).data
    run = started[0] if started else await runtime.users.start_erasing(MARK, tenant="acme")
    await runtime.users.erasure(run.id)


@pytest.mark.process
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_an_erasure_goes_on_after_a_kill_at_any_commit(tmp_path, database, model):
    shop = write(tmp_path / "shop", FILES)
    async with TestRuntime(shop, model=model, env=database) as runtime:
        await plant(runtime, model, Caller(MARK, "acme"), MARK)
        folder = shutil.copytree(runtime.platform.environment.data_dir, tmp_path / "data")
    env, kills = database | {"OUTLAST_DATA_DIR": str(folder)}, 0
    # Each process gets one commit further than the one before.
    while (
        await asyncio.to_thread(play, shop, env, erase_once, kill_at=("after", kills + 1)) == KILLED
    ):
        kills += 1
    store = Database(database["OUTLAST_DATABASE_URL"])
    assert (kills > 10, await places(store, folder, MARK)) == (True, set())
    await store.close()


async def test_a_run_that_will_not_end_is_erased_and_frees_its_queue(runtime, monkeypatch):
    @workflow(concurrency="serial")
    async def stubborn(is_stubborn: bool) -> None:
        while is_stubborn:
            with contextlib.suppress(asyncio.CancelledError):
                await request_approval()

    monkeypatch.setattr(eraser, "GRACE", 0.1)
    await deploy(runtime, stubborn)
    await runtime.settle(await runtime.start(stubborn, {"is_stubborn": True}, caller=ADA))
    behind = await runtime.start(stubborn, {"is_stubborn": False}, caller=COLLEAGUE)
    with refused("request_invalid", "Give the tenant: acme"):
        await runtime.users.erase("u1")
    assert (await runtime.users.erase("u1", tenant="acme")).unfinished_runs == 1
    assert await runtime.result(behind) is None


@pytest.mark.contract
async def test_usage_is_by_anything_has_side_requests_and_outlives_sessions(
    workspace, provider, database
):
    toml = f"""
        [models.default]
        base_url = "{provider.url}/v1"
        model = "m"
        price = {{ input = 1000, output = 10000 }}
    """
    provider.respond = lambda request: says("Hello")
    async with (
        Runtime(write(workspace, {"outlast.toml": toml}), env=database) as runtime,
        serving(runtime) as url,
        httpx2.AsyncClient(base_url=url) as api,
    ):
        await deploy(runtime, Agent(name="a"), Agent(name="b", limits=Limits(tokens=50)))
        side = on_behalf(ADA) | {"x-openwebui-task": "title"}
        for headers in (on_behalf(ADA), side, on_behalf(COLLEAGUE), on_behalf(NAMESAKE), {}):
            (await chat(api, headers, "Hi")).raise_for_status()
        assert "token_limit_exceeded" in (await chat(api, side, "Long " * 99, model="b")).text
        (await api.delete("/api/sessions/a/s", headers=on_behalf(ADA))).raise_for_status()

        async def rows(query):
            found = (await api.get(f"/api/usage?{query}")).json()["data"]
            return [(row["key"], row["tokens"], row["cost"]) for row in found]

        assert await rows("by=tenant") == [
            ("acme", 39, 0.12),
            (None, 13, 0.04),
            ("globex", 13, 0.04),
        ]
        assert await rows("by=user&tenant=acme") == [("u1", 26, 0.08), ("u2", 13, 0.04)]
        today = runtime.platform.clock.now().date().isoformat()
        for by, key in (("agent", "a"), ("model", "m"), ("day", today)):
            assert await rows(f"by={by}") == [(key, 65, 0.2)]
        assert (await api.delete("/api/users/u1?tenant=acme&dryrun=true")).status_code == 400
        assert (await api.delete("/api/users/u1?tenant=acme")).json()["status"] == "erased"
        assert await rows("by=user&tenant=acme") == [(None, 26, 0.08), ("u2", 13, 0.04)]


def test_the_commands(tmp_path, serve, provider):
    provider.script(calls("add_memory", {"note": "Likes tea"}), says("Noted"), says("Hello"))
    server = serve(write(tmp_path / "shop", {**FILES, "terms.txt": "Own terms"}), env=provider.env)

    def out(line, input=None):
        done = server.cli(*line.split(), input=input)
        assert done.returncode == 0, done.stderr
        return done.stdout

    whom = "--user auth0|a/b --tenant acme"
    assert "Noted" in out(f"chat a Hi {whom}")
    assert "Hello" in out(f"send a Hi {whom}")
    out("rag ingest terms.txt --tenant acme")
    out("secrets set bank --tenant acme", input="a long enough secret")
    out("config set limit 5 --tenant acme")
    out(f"storage upload b k terms.txt {whom}")
    for command, own in {
        "rag list": "default",
        "secrets list": "bank",
        "config list": "limit",
    }.items():
        assert (own in out(f"{command} --tenant acme"), own in out(command)) == (True, False)
    assert "Own terms" in out("rag search terms --tenant acme")
    assert len(json.loads(out(f"runs list {whom} --json"))["data"]) == 2
    assert "auth0|a/b" in out("usage --by user")
    assert "Likes tea" in out("users memories auth0|a/b --tenant acme")
    out("users export auth0|a/b --tenant acme -o person.jsonl")
    assert '"text":"Own terms"' in (server.workspace / "person.jsonl").read_text()
    assert "a long enough" not in out("users export --tenant acme")
    assert "Would erase" in out("users erase auth0|a/b --tenant acme --dry-run")
    assert "memories 1" in out("users erase auth0|a/b --tenant acme")
    assert "runs 1, documents 1, config 1, secrets 1" in out("users erase --tenant acme")
    assert "nothing" in out("users erase --tenant acme --dry-run")
    assert server.cli("users", "erase", "", "--tenant", "acme").returncode == 1
    made = out("keys create k --scope workflow --workflow order --role r --expires-in 1d --json")
    assert (json.loads(made)["workflows"], "order" in out("keys list")) == (["order"], True)
