import base64
import logging
import uuid
from urllib.parse import quote

import pytest
import sqlalchemy as sa
from pydantic import TypeAdapter

from outlast import Agent, Ok, ambient, create_client, step, tool, workflow
from outlast.services.environment import Environment
from outlast.services.keyring import Keyring
from outlast.services.secrets.service import rotate_key
from outlast.testing import TestRuntime
from tests.kit import code, deploy, in_step, in_tool, refused
from tests.kit.provider import calls, says


@pytest.fixture
def value():
    return f"sk/{uuid.uuid4().hex}"


async def reveal(name="key"):
    return (await ambient.secrets.get(name)).unwrap().reveal()


async def test_a_secret_prints_masked_and_the_journal_refuses_it(runtime, value):
    await ambient.secrets.set("key", value)
    secret = (await ambient.secrets.get_many(["key"])).data["key"]
    assert value not in f"{secret!r} {[secret]}"
    with refused("usage_error", "reveal()"):
        f"Bearer {secret}"

    async def whole():
        return {"auth": (await ambient.secrets.get("key")).data}

    async def revealed():
        return {"url": f"https://pay.example/?key={quote(await reveal(), safe='')}"}

    for leak in (whole, revealed):
        error = (await in_step(runtime, leak)).error
        assert (error.code, "'key'" in error.message) == ("secret_leaked", True)
    assert code(await ambient.secrets.get("other")) == "secrets_not_found"


async def test_no_secret_reaches_the_database_the_log_the_api_or_the_model(
    live, api, provider, value, caplog
):
    class Refusal(Exception):
        def __init__(self, key):
            super().__init__(f"bad key {key}", key.encode())
            self.headers = {"authorization": key}

    @step(retries=0)
    async def fail() -> None:
        key = await reveal()
        logging.getLogger("shop").error("using %s", key, exc_info=ValueError(key))
        for result in (
            await ambient.config.set("copy", key),
            await ambient.prompts.create("copy", key),
            await ambient.approval.request(payload=[key]),
            await ambient.workflows.start("main", {"text": key}),
        ):
            assert code(result) == "secret_leaked"
        raise Refusal(key)

    @workflow
    async def main(text: str = "") -> None:
        await fail()

    @tool
    async def echo() -> dict:
        return {"said": f"the key is {await reveal()}"}

    await deploy(live, main, Agent(name="a", tools=[echo]))
    shown = [(await api.put("/api/secrets/key", json={"value": value})).text]
    provider.script(calls("echo"), says("Done"))
    runs = [
        await live.runs.settle(run.id)
        for run in (await live.start(main), await live.send("a", "Go"))
    ]
    assert "bad key ***" in runs[0].error.message
    assert provider.seen()[-1] == ("tool", '{"said": "the key is ***"}')

    for run in runs:
        shown += [
            (await api.get(f"/api/runs/{run.id}{part}")).text for part in ("", "/events", "/export")
        ]
    shown += [(await api.get(path)).text for path in ("/api/secrets", "/api/secrets/key")]
    files = [
        path.read_bytes().decode("latin-1") for path in (live.directory / ".outlast").glob("*.db*")
    ]
    assert "using ***" in caplog.text
    assert "bad key" in "".join(files)
    assert value[3:] not in "".join([*shown, *files, caplog.text, str(provider.requests)])


async def test_one_agent_cannot_read_another_s_secrets_or_objects(runtime, model, value):
    await ambient.for_agent("a").secrets.set("key", value)
    await ambient.for_agent("a").storage.bucket("files").upload("x", "a's own")
    await ambient.secrets.set("everyone's", value)

    async def pry():
        return [
            code(await attempt)
            for client in (ambient, ambient.for_agent("a"), runtime.client.for_agent("a"))
            for attempt in (client.secrets.get("key"), client.storage.bucket("files").download("x"))
        ] + [code(await ambient.secrets.get("everyone's"))]

    assert (await in_tool(runtime, model, pry))[1] == "[" + ", ".join(["null"] * 7) + "]"
    told = (await in_tool(runtime, model, pry, agent="b"))[1]
    assert told == '["secrets_not_found", "storage_not_found", ' + '"forbidden", ' * 4 + "null]"


async def test_rows_cannot_be_swapped(runtime, value):
    await ambient.for_agent("a").secrets.set("key", value)
    await runtime.platform.store.write(
        lambda tx: tx.execute(sa.text("UPDATE outlast_secrets SET owner = ''"))
    )
    assert code(await ambient.secrets.get("key")) == "secrets_key_mismatch"


async def test_a_wrong_key_destroys_nothing_and_keys_rotate(workspace, database, value):
    old, new = database["OUTLAST_SECRET_KEY"], "another key that is as long"
    async with TestRuntime(workspace, env=database):
        await ambient.secrets.set("key", value)
    async with TestRuntime(workspace, env=database | {"OUTLAST_SECRET_KEY": new}) as runtime:
        results = [
            await ambient.secrets.get("key"),
            await ambient.secrets.set("key", "overwritten"),
        ]
        assert [code(result) for result in results] == ["secrets_key_mismatch"] * 2
        with refused("secrets_key_mismatch", "Nothing was changed"):
            await rotate_key(runtime.platform)
    both = {"OUTLAST_SECRET_KEY": new, "OUTLAST_OLD_SECRET_KEYS": old}
    async with TestRuntime(workspace, env=database | both) as runtime:
        assert [await rotate_key(runtime.platform) for _ in "12"] == [1, 0]
    async with TestRuntime(workspace, env=database | {"OUTLAST_SECRET_KEY": new}):
        assert await reveal() == value


async def test_a_generated_key_rotates_under_a_client_s_feet(live, api, workspace, value):
    await ambient.secrets.set("key", value)
    file = workspace / ".outlast/secret.key"
    async with create_client({"workspace": workspace, "url": str(api.base_url)}) as client:
        await client.secrets.get("key")
        assert (await api.post("/api/secrets/rotate")).json() == {"secrets": 1}
        file.write_text(file.read_text().split()[0])
        assert (await client.secrets.get("key")).data.reveal() == value
        assert await client.secrets.remove("key") == Ok(None)
    assert file.stat().st_mode & 0o777 == 0o600


async def test_neither_bytes_nor_a_clipped_validation_error_carry_a_secret(runtime, model, value):
    await ambient.secrets.set("key", value * 2)

    async def as_bytes() -> bytes:
        return (await reveal()).encode()

    async def as_number():
        TypeAdapter(int).validate_python(await reveal())

    assert base64.b64decode((await in_tool(runtime, model, as_bytes))[1]) == b"***"
    assert value[:12] not in (await in_tool(runtime, model, as_number))[1]


def test_keys_are_long_and_an_empty_entry_is_no_key(workspace):
    for name, text in [("SECRET_KEY", "long enough, but with a comma"), ("OLD_SECRET_KEYS", "ab")]:
        with refused("configuration_invalid", name):
            Environment.of(workspace, **{f"OUTLAST_{name}": text})
    given = {"OUTLAST_SECRET_KEY": "n" * 16, "OUTLAST_OLD_SECRET_KEYS": f"{'o' * 16}, ,"}
    assert Keyring(Environment.of(workspace, **given)).all() == [b"n" * 16, b"o" * 16]
