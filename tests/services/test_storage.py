"""One suite, on a local folder and on S3."""

import hashlib
import io
import random
from urllib.parse import urlsplit

import httpx2
import pytest
from pydantic import ByteSize

from outlast import Ok, ambient
from outlast.testing import TestRuntime
from tests.kit import code, configure, free_port, in_tool
from tests.kit.s3 import KEYS
from tests.kit.servers import serving

bucket = ambient.storage.bucket("files")


@pytest.fixture(params=["folder", "s3"])
async def runtime(request, workspace, model, tmp_path):
    """A folder goes with SQLite, and S3 with Postgres."""
    env = {"OUTLAST_STORAGE_URL": f"file://{tmp_path}/objects"}
    if request.param == "s3":
        s3, url = request.getfixturevalue("s3"), request.getfixturevalue("postgres").new_database()
        env = s3.env() | {"OUTLAST_DATABASE_URL": url, "OUTLAST_SECRET_KEY": "a key for the tests"}
    async with TestRuntime(workspace, model=model, env=env) as opened:
        files = (tmp_path / "objects").glob
        opened.blobs = lambda: len(s3.blobs(env) if request.param == "s3" else list(files("*/*")))
        yield opened


@pytest.mark.process
async def test_an_object_from_upload_to_removal(runtime):
    await bucket.upload("a/b.txt", b"first")
    stored = (await bucket.upload("a/b.txt", "zweite Größe", metadata={"Order": "A1"})).unwrap()
    assert (stored.size, stored.content_type, stored.metadata) == (
        14,
        "text/plain",
        {"Order": "A1"},
    )
    assert await bucket.stat("a/b.txt") == Ok(stored)
    assert await bucket.download("a/b.txt") == Ok("zweite Größe".encode())
    assert (runtime.blobs(), await ambient.storage.list_buckets()) == (1, Ok(["files"]))
    assert [await bucket.remove("a/b.txt") for _ in "12"] == [Ok(True), Ok(False)]
    assert (runtime.blobs(), code(await bucket.download("a/b.txt"))) == (0, "storage_not_found")
    await bucket.upload("empty", b"")
    assert await bucket.download("empty") == Ok(b"")


async def test_streams_appear_whole_or_not_at_all(runtime):
    data = random.Random(1).randbytes(12 * 2**20)
    stored = (await bucket.upload_stream("big", io.BytesIO(data))).unwrap()
    assert stored.sha256 == hashlib.sha256(data).hexdigest()

    async def broken():
        yield data
        raise ConnectionError("the source went away")

    with pytest.raises(ConnectionError):
        await bucket.upload_stream("big", broken())
    configure(runtime, max_upload=ByteSize(5))
    assert code(await bucket.upload("big", b"too long")) == "value_too_large"
    assert (
        b"".join([chunk async for chunk in (await bucket.download_stream("big")).unwrap()]) == data
    )


async def test_listing_pages_by_prefix_in_one_order(runtime):
    keys = ["f", "f/B", "f/a", "f/a b", "f/é", "f0", "g", "f%", "f_"]
    for key in keys:
        (await bucket.upload(key, key)).unwrap()
    first = (await bucket.list("f/", limit=3)).data
    rest = (await bucket.list("f/", cursor=first.next_cursor, limit=3)).data
    assert ([o.key for o in first.data + rest.data], rest.next_cursor) == (keys[1:5], None)
    assert [o.key for o in (await bucket.list("f%")).data.data] == ["f%"]
    assert [o.key for o in (await bucket.list()).data.data] == sorted(keys)


async def test_keys_cannot_leave_their_owner(runtime, model):
    for key in ("../a/x", "/x", "a//b", "a\\..\\b", "", "x\0", "x" * 1025):
        assert code(await bucket.upload(key, b"")) == "storage_key_invalid"
    assert code(await ambient.storage.bucket("../a").list()) == "storage_key_invalid"
    await bucket.upload("x", "the workspace's")

    async def use():
        await bucket.upload("x", "the agent's")
        return (await ambient.storage.bucket("files", shared=True).download("x")).data.decode()

    assert (await in_tool(runtime, model, use))[1] == "the workspace's"
    assert await ambient.for_agent("a").storage.bucket("files").download("x") == Ok(b"the agent's")


async def test_signed_urls_allow_one_thing_for_a_while(runtime):
    def path(result):
        return "?".join(urlsplit(result.unwrap())[2:4])

    outside = {"host": "files.example"}
    async with (
        serving(runtime) as url,
        httpx2.AsyncClient(base_url=url, headers=outside, timeout=60) as http,
    ):
        up = path(await bucket.signed_upload_url("in/ü &.html", expires_in="10m"))
        page = b"<script>" * 3_000_000  # Over the limit of a JSON body.
        assert (
            await http.put(up, content=page, headers={"content-type": "text/html"})
        ).status_code == 200
        down = path(await bucket.signed_download_url("in/ü &.html"))
        response = await http.get(down)
        assert response.content == page
        assert response.headers["content-disposition"].startswith("attachment")
        await runtime.advance("11m")
        for method, target in [("PUT", up), ("PUT", down), ("GET", down.replace("files", "other"))]:
            assert (await http.request(method, target)).json()["error"][
                "code"
            ] == "signature_invalid"
        assert (await http.get(down)).status_code == 200


async def test_a_store_that_is_away_is_an_err(workspace):
    env = KEYS | {
        "OUTLAST_STORAGE_URL": "s3://b",
        "OUTLAST_S3_ENDPOINT": f"http://127.0.0.1:{free_port()}",
    }
    async with TestRuntime(workspace, env=env):
        assert code(await bucket.upload("x", b"x")) == "storage_unavailable"
        assert (await bucket.list()).data.data == []
