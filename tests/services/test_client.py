import asyncio
import subprocess
import sys

import pytest

from outlast import Err, Ok, ambient, create_client, is_error_code, workflow
from outlast.core.contract import SERVED
from outlast.testing import TestRuntime
from tests.kit import ROOT, code, deploy, events, free_port, in_step, launch, refused, write
from tests.kit.provider import Plain
from tests.kit.servers import serving


async def test_members_and_the_pool_are_kept(runtime):
    assert ambient.config is ambient.config
    assert ambient.database.engine is ambient.for_agent("a").database.engine


async def test_a_result_is_ok_or_err(runtime):
    await ambient.config.set("a", 1)
    assert await ambient.config.get("a") == Ok(1)
    missing = await ambient.config.get("b")
    assert (type(missing), missing.data) == (Err, None)
    assert is_error_code(missing.error.code)
    assert not is_error_code("oops")
    with refused("config_not_found", "outlast config set"):
        missing.unwrap()


async def test_an_ignored_failure_shows_on_the_timeline(runtime):
    async def careless():
        await ambient.config.get("missing")

    run = await in_step(runtime, careless)
    [row] = await runtime.runs.steps(run.id)
    assert (run.status, row.warnings[0].startswith("config.get gave config_not_found")) == (
        "completed",
        True,
    )
    assert [(n.code, n.step_id) for n in await events(runtime, run, "notice")] == [
        ("config_not_found", row.id)
    ]


@pytest.mark.parametrize("use", [lambda: ambient.config.get("a"), lambda: ambient.database.engine])
async def test_a_body_is_told_to_use_a_step(runtime, use):
    @workflow
    async def main() -> None:
        await use()

    assert "Move this into a step" in (await launch(runtime, main)).error.message


async def test_a_script_reaches_the_runtime_s_data_and_workflows(live, api, workspace):
    @workflow
    async def double(n: int) -> int:
        return n * 2

    await deploy(live, double)
    await live.client.secrets.set("token", "from the runtime")
    async with create_client({"workspace": workspace, "url": str(api.base_url)}) as client:
        assert client.contract is None
        assert (await client.secrets.get("token")).data.reveal() == "from the runtime"
        assert (client.contract.build.name, client.contract.version) == ("outlast", 1)
        assert await client.workflows.start_and_wait("double", {"n": 2}, id="mine") == Ok(4)
        assert await client.workflows.start("double", {"n": 2}, id="mine") == Ok("mine")
        assert code(await client.workflows.start("double", {})) == "workflow_input_invalid"
        schedule = (await client.workflows.schedule("double", {"n": 1}, "0 0 * * *")).data
        assert await client.workflows.list_schedules() == Ok([schedule])
        assert [(await client.workflows.unschedule(schedule.name)).data for _ in "12"] == [
            True,
            False,
        ]
    async with create_client({"workspace": workspace.parent, "url": str(api.base_url)}) as lost:
        assert code(await lost.config.get_all()) == "configuration_invalid"


SCRIPT = """
import asyncio, sqlalchemy
from outlast import ambient

async def main():
    async with ambient.database.session() as session:
        one = await session.scalar(sqlalchemy.text("SELECT 1"))
    print(one, (await ambient.settings.get("name")).data)

asyncio.run(main())
asyncio.run(main())
"""


def test_ambient_needs_no_wiring_in_a_script(workspace, serve):
    env = {"OUTLAST_URL": serve(workspace).url, "OUTLAST_DEBUG": "1"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=workspace,
        env=env,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.stdout == "1 workspace\n" * 2, done.stderr
    [line] = done.stderr.splitlines()
    assert line.startswith("outlast: contract 1 from outlast")


async def test_a_capability_can_be_switched_off(workspace, capsys):
    write(
        workspace,
        {"outlast.toml": "[capabilities]\nconfig.read_write = false\n'database.direct' = false"},
    )
    async with TestRuntime(workspace) as runtime, serving(runtime) as url:
        assert code(await ambient.settings.get_all()) == "capability_unavailable"
        assert len(ambient.contract.capabilities) == len(SERVED) - 2
        with refused("capability_unavailable"):
            await ambient.database.engine.connect()
        config = {
            "workspace": workspace,
            "url": url,
            "data_dir": runtime.platform.environment.data_dir,
        }
        async with create_client(config) as client:
            assert code(await client.config.get_all()) == "capability_unavailable"
            assert await client.secrets.list() == Ok([])
        async with create_client(config | {"min_contract": 2}) as client:
            assert code(await client.config.get_all()) == "contract_version_unsupported"
        async with create_client(config | {"min_contract": 2, "require_contract": False}) as client:
            assert [await client.config.get_all() for _ in "12"] == [Ok({})] * 2
    assert capsys.readouterr().err.count("warning") == 1


CONTRACT = {
    "version": 1,
    "min_supported": 1,
    "capabilities": ["config.read_write"],
    "build": {"name": "x", "version": "1"},
}


@pytest.fixture
async def connect(live, provider, workspace):
    """Clients whose contract comes from a server that the test scripts."""
    url, clients = provider.env["MODEL_PROVIDER_BASE_URL"], []
    yield (
        lambda **more: (
            clients.append(create_client({"workspace": workspace, "url": url, **more}))
            or clients[-1]
        )
    )
    for client in clients:
        await client.close()


async def test_first_calls_share_one_fetch_and_a_failure_is_not_cached(connect, provider):
    provider.script(Plain(503, {}), Plain(200, {"hello": 1}), Plain(200, CONTRACT))
    client = connect(require_contract=False)
    for expected in ("contract_unreachable", "contract_malformed", None, None):
        results = await asyncio.gather(*(client.config.get_all() for _ in range(5)))
        assert {code(result) for result in results} == {expected}
    assert len(provider.requests) == 3
    assert (
        code(await connect(url=f"http://127.0.0.1:{free_port()}").config.get_all())
        == "contract_unreachable"
    )


async def test_a_ttl_refetches_and_the_version_is_judged_before_the_capability(connect, provider):
    newer = CONTRACT | {"version": 3, "min_supported": 2, "capabilities": []}
    provider.script(Plain(200, CONTRACT), Plain(200, newer))
    client = connect(contract_ttl_ms=0)
    assert [code(await client.config.get_all()) for _ in "12"] == [
        None,
        "contract_version_unsupported",
    ]


TYPED = """
from typing import assert_never, assert_type
from outlast import Err, ErrorCode, Ok, Secret, ambient, is_error_code, step, transaction, workflow
from sqlalchemy.ext.asyncio import AsyncSession

@step
def size(text: str) -> int: return len(text)

@transaction
async def save(session: AsyncSession, n: int) -> str: return ""

@workflow
async def flow(n: int) -> str: return await save(n)

async def main(text: str) -> None:
    result = await ambient.config.get("limit", int)
    if result.error is None:
        assert_type(result.data, int)
    match await ambient.secrets.get("key"):
        case Ok(secret):
            assert_type(secret, Secret)
        case Err(error):
            if error.code == "secret_not_found": pass  # wrong
            match error.code:
                case "secrets_not_found": pass
                case other: assert_never(other)  # wrong
    if is_error_code(text):
        assert_type(text, ErrorCode)
    assert_type(await (await flow.options(id="a").start(1)).result(), str)
    (await ambient.config.get("limit", int)).data + 1  # wrong
    ambient.confg  # wrong
    key: str = (await ambient.secrets.get("key")).unwrap()  # wrong
    await size(5)  # wrong
    size("forgotten await")  # wrong
    await save("5")  # wrong
    await flow.start(n="1")  # wrong

from pydantic import BaseModel
from outlast.blueprints import Access, ToolAccess, agent_access

class Draft(BaseModel):
    text: str

async def rights(code: Access[Draft], tool: ToolAccess[Draft]) -> None:
    await code.storage.commit([])
    assert_type(tool.state.value, Draft)
    await tool.storage.commit([])  # wrong
    await agent_access().storage.commit([])  # wrong
    await tool.interaction.confirm("Sure?")  # wrong
    tool.state.update("text")  # wrong
"""


@pytest.mark.ci
def test_wrong_code_fails_the_type_checker(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", tmp_path / "typed.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    faulted = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    assert faulted == {n for n, line in enumerate(TYPED.splitlines(), 1) if "# wrong" in line}, (
        output
    )
