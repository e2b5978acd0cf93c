"""A real server with keys, behind a proxy that loses replies and breaks streams."""

import asyncio

import pytest
from pydantic import BaseModel

from outlast import Agent, FatalError, request_approval, step, wait_for_hook, workflow
from tests.kit import deploy
from tests.kit.provider import says
from tests.kit.servers import serving


class Payment(BaseModel):
    cents: int


@step
async def check(invoice: str) -> None:
    if invoice == "bad":
        raise FatalError("There is no such invoice.")


@workflow
async def dunning(invoice: str) -> dict[str, int]:
    await check(invoice)
    await request_approval(title="Remind them?")
    return {"paid": (await wait_for_hook(f"paid/{invoice}", Payment)).cents}


class Unreliable:
    """Each write arrives and loses its first reply. Each stream breaks after one piece."""

    def __init__(self, port):
        self._port, self._seen, self.losses = port, set(), 0

    async def pass_on(self, reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        theirs, to_them = await asyncio.open_connection("127.0.0.1", self._port)
        to_them.write(request.replace(b"keep-alive", b"close"))

        async def upload():
            while piece := await reader.read(2**16):
                to_them.write(piece)
            to_them.close()

        uploading = asyncio.create_task(upload())
        is_lost = not request.startswith(b"GET") and request not in self._seen
        self._seen.add(request)
        while (line := await theirs.readline()) and not is_lost:
            writer.write(line)
            if is_lost := line == b"\n":
                break
        self.losses += is_lost
        uploading.cancel()
        to_them.close()
        writer.close()


@pytest.fixture
async def remote(live, provider):
    """Gives the proxy's URL, and an operator's key."""
    provider.respond = lambda request: says(f"You sent {len(request['messages'])}.")
    await deploy(live, dunning, Agent(name="a"))
    key = await live.keys.create("billing", scope="operator", on_behalf=True)
    async with serving(live, require_keys=True) as url:
        proxy = Unreliable(int(url.rpartition(":")[2]))
        async with await asyncio.start_server(proxy.pass_on, "127.0.0.1", 0) as server:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", key.key
    assert proxy.losses
