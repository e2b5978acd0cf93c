"""Nothing is lost without somebody having asked for that."""

import contextlib
import json
import os
import sqlite3
import time

import httpx2
import pytest

from outlast import Runtime, ambient
from outlast.connect import ConnectionProviderError
from tests.connect.test_broker import authorize, install
from tests.kit import copy_example, refused, until, write
from tests.kit.servers import Server, outlast
from tests.kit.sites import Mail

TABLES = """
    import sqlalchemy as sa

    metadata = sa.MetaData()
    key = sa.Column("id", sa.Integer, primary_key=True)
    sa.Table("notes", metadata, key, sa.Column("{}", sa.Text))
"""


def sql(file, statement):
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


@pytest.mark.process
async def test_dev_leaves_a_migration_that_drops_to_the_author(workspace, caplog):
    file = workspace / ".outlast/app.db"
    for column in ("text", "body"):
        outlast(
            "db",
            "revision",
            "-m",
            column,
            cwd=write(workspace, {"tables.py": TABLES.format(column)}),
        )
        async with Runtime(workspace, dev=True):
            sql(file, "INSERT OR IGNORE INTO notes (id, text) VALUES (1, 'kept')")
    assert (sql(file, "SELECT text FROM notes"), "drops notes.text" in caplog.text) == (
        [("kept",)],
        True,
    )
    said = outlast("db", "upgrade", cwd=workspace).stdout
    [copy] = file.parent.glob("app.db.before-*")
    assert (copy.name in said, sql(copy, "SELECT text FROM notes")) == (True, [("kept",)])
    assert sql(file, "SELECT body FROM notes") == [(None,)]


async def test_a_process_that_cannot_see_the_objects_does_not_start(workspace, postgres, tmp_path):
    def machine(name):
        return env | {"OUTLAST_DATA_DIR": str(tmp_path / name)}

    env = {"OUTLAST_DATABASE_URL": postgres.new_database(postgres.migrated)}
    for _ in range(2):
        async with Runtime(workspace, env=machine("one")):
            pass
    with refused("configuration_invalid", "OUTLAST_STORAGE_URL"):
        await Runtime(workspace, env=machine("two")).__aenter__()
    assert outlast("storage", "adopt", cwd=workspace, env=machine("two")).returncode == 0
    async with Runtime(workspace, env=machine("two")):
        pass


def test_a_restore_holds_keys_until_they_are_released(tmp_path, serve, provider):
    shop, copy = copy_example("support", tmp_path), copy_example("support", tmp_path / "new")
    made = outlast("keys", "create", "old", "--scope", "operator", "--json", cwd=shop)
    headers = {"x-api-key": json.loads(made.stdout)["key"]}
    outlast("backup", archive := tmp_path / "shop.tar.gz", cwd=shop)
    assert "Held keys: old" in outlast("restore", archive, cwd=copy).stdout
    url = serve(copy, kind=Server, env=provider.env).url
    assert httpx2.get(f"{url}/api/runs", headers=headers).status_code == 401
    outlast("release", "old", cwd=copy)
    assert httpx2.get(f"{url}/api/runs", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "refusal",
    [
        (200, {"ok": False, "error": "internal_error"}),
        (400, {"error": "temporarily_unavailable"}),
        (403, "<h1>Blocked</h1>"),
    ],
)
async def test_a_passing_refusal_keeps_the_refresh_token(live, refusal):
    with Mail() as mail:
        await install(live, mail, client_id="shop")
        await authorize(live)
        mail.access.clear()
        usual = mail.respond
        mail.respond = lambda seen: refusal if seen.path == "/token" else usual(seen)
        with pytest.raises(ConnectionProviderError):
            await ambient.connection("mail").list_messages()
        mail.respond = usual
        assert await ambient.connection("mail").list_messages() == []


def test_housekeeping_removes_what_a_kill_has_left_of_an_upload(workspace, serve):
    server, objects = serve(workspace, "--no-reload"), workspace / ".outlast/objects"

    def body():
        yield b"x" * 20_000_000
        until(lambda: [*objects.glob("*/*")])
        server.kill()
        yield b"x" * 1_000_000

    with pytest.raises(httpx2.TransportError):
        httpx2.put(f"{server.url}/api/storage/b/big", content=body(), timeout=30)
    [partial] = objects.glob("*/*")
    os.utime(partial, (time.time() - 7_200,) * 2)
    server.start()
    until(lambda: not partial.exists())
