import asyncio
import subprocess
import sys

import pytest

from outlast import File
from outlast.client import AsyncClient, Client
from tests.client.conftest import Payment
from tests.kit import eventually, free_port, refused, until


async def test_a_workflow_runs_once_although_replies_are_lost(remote, live):
    def story():
        client = Client(*remote)
        handle = client.start("dunning", {"invoice": "7"})
        [wait] = until(handle.waits)
        with pytest.raises(TimeoutError):
            handle.result(timeout=0.1)
        assert client.approve(wait.id, reason="It is due.").outcome == "approved"
        with refused("wait_closed"):
            client.reject(wait.id)
        client.resume_hook("paid/7", Payment(cents=500))
        assert client.handle(handle.id).result(timeout="1m") == {"paid": 500}
        return handle.id, [*handle.events(after=5)]

    id, events = await asyncio.to_thread(story)
    assert [run.id for run in (await live.runs.list()).data] == [id]
    assert events == [event async for event in live.runs.events(id, after=5)]


async def test_ids_failures_and_cancelling(remote):
    client = AsyncClient(*remote)
    handle = await client.start("dunning", {"invoice": "7"}, id="d-7")
    assert (await client.start("dunning", {"invoice": "7"}, id="d-7")).id == handle.id == "d-7"
    with refused("idempotency_conflict"):
        await client.start("dunning", {"invoice": "8"}, id="d-7")
    await eventually(handle.waits)
    await handle.cancel()
    with refused("run_cancelled"):
        await handle.result()
    assert [event async for event in handle.events(after=10**6)] == []
    with refused("run_failed", "There is no such invoice."):
        await (await client.start("dunning", {"invoice": "bad"})).result()
    with refused("unauthorized"):
        await AsyncClient(remote[0]).runs()


async def test_a_persons_conversation(remote, provider):
    client = AsyncClient(*remote)
    ada, bo = (client.on_behalf_of(user, "acme") for user in ("Adá", "bo"))
    file = File(name="a.txt", data=b"Earl Grey")
    handle = await ada.send("a", "Hi", session="s/1", files=[file])
    assert (await handle.result(), len(provider.requests)) == ("You sent 1.", 1)
    assert "Earl Grey" in provider.texts()[0]
    assert (await handle.give_feedback("positive")).caller.user == "Adá"
    assert [message.role for message in (await ada.session("a", "s/1")).messages] == [
        "user",
        "assistant",
    ]
    assert [len((await each.sessions()).data) for each in (ada, bo)] == [1, 0]
    with refused("run_not_found"):
        await bo.handle(handle.id).get()
    await ada.delete_session("a", "s/1")
    assert (await client.sessions()).data == []


def test_it_gives_up_on_a_server_that_is_away():
    with refused("runtime_unreachable"):
        Client(f"http://127.0.0.1:{free_port()}", retries=1).runs()


@pytest.mark.process
def test_it_imports_only_core():
    listing = "import outlast.client, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("outlast.")} == {
        "client",
        "core",
    }
    assert not {"sqlalchemy", "fastapi", "openai"} & {*loaded}
