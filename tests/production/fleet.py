"""The stack of `deploy/compose.yaml` as local processes, with the refund story run through it."""

import argparse
import contextlib
import json
import os
import re
import signal
import tempfile
from pathlib import Path

import openai
import psycopg

from tests.kit import copy_example, until
from tests.kit.postgres import Postgres, find_binaries
from tests.kit.processes import Command
from tests.kit.provider import Provider, refund_story
from tests.kit.s3 import SeaweedFS, find_weed
from tests.kit.servers import Server, outlast
from tests.kit.temporal import Temporal, find_temporal

WORKERS = 3


class Fleet:
    def __init__(self, folder, exits, *, ui=False):
        self._folder, self._exits, self.shop = folder, exits, copy_example("support", folder)
        exits.callback((database := Postgres(find_binaries())).remove)
        exits.callback((s3 := SeaweedFS(find_weed())).remove)
        exits.callback((temporal := Temporal(find_temporal(), ui=ui)).remove)
        exits.callback((provider := Provider()).close)
        provider.respond, self.s3 = refund_story, s3
        self.env = {**s3.env(), **temporal.env(), **provider.env}
        self.env["OUTLAST_DATABASE_URL"] = database.new_database()
        self.env["OUTLAST_SECRET_KEY"] = "a key for the tests alone"
        self.env |= (
            {"OUTLAST_TEMPORAL_UI_URL": f"http://127.0.0.1:{temporal.ui_port}"} if ui else {}
        )
        self.cli("db", "upgrade")
        created = self.cli("keys", "create", "admin", "--scope", "operator")
        self.key = re.search(r"\S{30,}", created)[0]
        self.web = Server(self.shop, self._on_a_machine(), ["--no-worker"])
        exits.callback(self.web.kill)
        self.env |= {"OUTLAST_URL": self.web.url, "OUTLAST_API_KEY": self.key}
        self.workers = self.start_workers()

    def start_workers(self):
        streams = [os.devnull, *[self._folder / "workers.log"] * 2]
        started = [
            Command(["worker"], self.shop, self._on_a_machine(), streams) for _ in range(WORKERS)
        ]
        self._exits.callback(lambda: [worker.kill() for worker in started])
        pids = {worker.pid for worker in started}
        until(lambda: pids <= {each["pid"] for each in self.json("workers")["data"]}, 60)
        return started

    def cli(self, *arguments):
        done = outlast(*arguments, cwd=self.shop, env=self.env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json"))

    def _on_a_machine(self):
        return self.env | {"OUTLAST_DATA_DIR": tempfile.mkdtemp(dir=self._folder)}


def tell_the_story(fleet, say=print):
    say(f"Postgres, S3, Temporal, a web server and {WORKERS} workers are up.")
    fleet.cli("rag", "ingest", "policies")
    assert fleet.s3.blobs(fleet.env)
    assert "refunds" in fleet.cli("rag", "search", "refund")
    say("The web server has put the shop's policies into S3, and workers have indexed them.")

    with openai.OpenAI(base_url=f"{fleet.web.url}/openai/v1", api_key=fleet.key) as client:
        asked = [{"role": "user", "content": "Please refund 5 on A1."}]
        reply = client.chat.completions.create(model="support", messages=asked)
    say(f"The customer is told: {reply.choices[0].message.content}")

    for worker in fleet.workers:
        worker.kill()
    [wait] = fleet.json("waits", "list")["data"]
    fleet.cli("waits", "approve", wait["id"])
    say("Every worker has been killed, and the refund approved. New workers start.")
    fleet.workers = fleet.start_workers()
    until(lambda: fleet.json("runs", "show", wait["run_id"])["status"] == "completed", 90)
    with psycopg.connect(fleet.env["OUTLAST_DATABASE_URL"]) as connection:
        refunds = connection.execute("SELECT order_id, cents FROM app.refunds").fetchall()
    assert refunds == [("A1", 500)]
    say("The run has completed, with one refund.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave it up until Ctrl-C")
    keep = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as exits:
        tell_the_story(fleet := Fleet(Path(scratch), exits, ui=keep))
        if keep:
            print(f"The Studio is at {fleet.web.url}. Sign in with {fleet.key}", flush=True)
            with contextlib.suppress(KeyboardInterrupt):
                signal.pause()
