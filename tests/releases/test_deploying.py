"""`outlast deploy`, with real servers and workers that follow releases."""

import json
import os
import re
import threading

import httpx2
import pytest

from outlast.releases.archives import Archive, Manifest
from tests.kit import until, write
from tests.kit.processes import Command
from tests.kit.servers import Server, outlast

SOURCE = """
    import asyncio
    from pathlib import Path
    from outlast import request_approval, step, workflow
    from shared import NAME

    HOME = Path({home!r})

    @step
    async def check_{name}() -> None: ...

    @step(effect="once")
    async def pay(order: str) -> str:
        with (HOME / "paid").open("a") as paid:
            print(order, NAME, file=paid)
        while (HOME / order).exists():
            await asyncio.sleep(0.02)
        return NAME

    @workflow
    async def main(order: str) -> str:
        await check_{name}()
        await request_approval()
        return await pay(order)
"""


class Site:
    """A server on one folder, and an author's laptop with another."""

    def __init__(self, folder, env, serve, *options):
        self.home, self.laptop, self._workers = folder / "home", folder / "laptop", []
        self.env = env | {"OUTLAST_LEASE": "6s"}
        self.edit("v0", self.home)
        self.keys = {
            scope: self._run(
                self.home, self.env, "keys", "create", scope, "--scope", scope
            ).stdout.strip()
            for scope in ("operator", "deploy")
        }
        self.server = serve(self.home, "--follow-releases", *options, env=self.env, kind=Server)
        self.http = httpx2.Client(
            base_url=self.server.url, headers=self.bearer("operator"), timeout=60
        )

    def bearer(self, scope):
        return {"authorization": f"Bearer {self.keys[scope]}"}

    def edit(self, name, folder=None, on_change="pin"):
        source = SOURCE.format(home=str(self.home), name=name)
        files = {"workflows/main.py": source, "shared.py": f"NAME = {name!r}"}
        write(folder or self.laptop, files | {"outlast.toml": f"on_change = '{on_change}'"})

    def cli(self, *words, scope="deploy"):
        env = {"OUTLAST_URL": self.server.url, "OUTLAST_API_KEY": self.keys[scope]}
        return self._run(self.laptop, env, *words)

    def deploy(self, *words):
        done = self.cli("deploy", *words)
        assert done.returncode == 0, done.stderr
        return re.search(r"The release (\w+) is current", done.stdout)[1]

    def start_worker(self):
        streams = [os.devnull, *[self.home.parent / "workers.log"] * 2]
        self._workers.append(Command(["worker", "--follow-releases"], self.home, self.env, streams))
        return self._workers[-1]

    def get(self, path):
        return self.http.get(f"/api/{path}").raise_for_status().json()

    def waiting(self, order):
        started = self.http.post("/api/workflows/main/start", json={"order": order})
        return self.when(started.raise_for_status().json()["run_id"], "waiting")

    def when(self, id, status):
        return until(lambda: (run := self.get(f"runs/{id}"))["status"] == status and run, 90)

    def approve(self, run):
        [wait] = self.get(f"waits?status=pending&run_id={run['id']}")["data"]
        self.http.post(
            f"/api/waits/{wait['id']}/answer", json={"approved": True}
        ).raise_for_status()

    @property
    def paid(self):
        (file := self.home / "paid").touch()
        return sorted(file.read_text().splitlines())

    def close(self):
        self.http.close()
        for worker in self._workers:
            worker.kill()

    def _run(self, cwd, env, *words):
        return outlast(*words, cwd=cwd, env=env)


@pytest.fixture
def site(tmp_path, database, serve):
    sites = []
    yield lambda *options: sites.append(Site(tmp_path, database, serve, *options)) or sites[-1]
    for each in sites:
        each.close()


@pytest.mark.ci
@pytest.mark.contract
@pytest.mark.timeout(400)
def test_five_incompatible_deploys_with_kills_and_each_run_pays_once_on_its_own_code(site):
    site, runs = site("--no-worker"), {}
    workers = [site.start_worker(), site.start_worker()]
    for number in range(6):
        if number:
            site.edit(f"v{number}")
            release = site.deploy()
            workers[number % 2].kill()
            workers[number % 2] = site.start_worker()
            pids = {worker.pid for worker in workers}

            def have_changed(pids=pids, release=release):
                on_it = (w["pid"] for w in site.get("workers")["data"] if w["release"] == release)
                return pids <= {*on_it}

            until(have_changed, 60)
        runs |= {order: site.waiting(order) for order in (f"a{number}", f"b{number}")}
    assert [each["unfinished_runs"] for each in site.get("releases")["data"]] == [2] * 6

    for worker in workers:
        worker.kill()
    for run in runs.values():
        site.approve(run)
    site.start_worker(), site.start_worker()
    for order, run in runs.items():
        ended = site.when(run["id"], "completed")
        assert (ended["output"], ended["release"]) == (f"v{order[1]}", run["release"])
    assert site.paid == sorted(f"{order} v{order[1]}" for order in runs)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_deploy_and_a_rollback_drop_no_request_and_cut_off_no_step(site):
    site, statuses, is_over = site(), [], threading.Event()
    (site.home / "slow").touch()
    site.approve(paying := site.waiting("slow"))
    until(lambda: site.paid)

    def keep_asking():
        while not is_over.wait(0.01):
            statuses.append(site.http.get("/api/manifest").status_code)

    (asking := threading.Thread(target=keep_asking)).start()
    try:
        site.edit("v1")
        second = site.deploy()
        assert site.waiting("new")["release"] == second
        assert site.deploy("--rollback") == paying["release"]
    finally:
        is_over.set()
        asking.join()
    (site.home / "slow").unlink()
    assert (site.when(paying["id"], "completed")["output"], {*statuses}) == ("v0", {200})
    assert "no earlier deploy" in site.cli("deploy", "--rollback").stderr
    audit = [
        (e["actor"], e["action"]) for e in site.get("audit")["data"] if "release" in e["action"]
    ]
    assert audit[:4] == [
        ("deploy", f"release.{action}")
        for action in ("rolled_back", "checked", "deployed", "checked")
    ]
    assert (
        json.loads(site.cli("releases", "list", "--json").stdout)["data"][0]["created_by"]
        == "deploy"
    )

    site.deploy()
    site.server.kill()
    site.server.start()
    assert site.waiting("after a restart")["release"] == second


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_what_is_refused_leaves_the_old_release_running(site):
    site = site()
    run = site.waiting("a")
    site.edit("v1", on_change="block")
    assert "--scope deploy" in site.cli("deploy", "--dry-run", scope="operator").stderr
    assert "--scope deploy" in site.cli("deploy", scope="operator").stderr
    rehearsed = site.cli("deploy", "--dry-run")
    assert (rehearsed.returncode, "1 would be blocked" in rehearsed.stdout) == (1, True)
    assert site.http.post("/api/keys", json={"name": "k", "scope": "deploy"}).status_code == 403
    assert site.http.get("/api/keys", headers=site.bearer("deploy")).status_code == 403
    assert f"{run['id']} (main): Step 1 changed" in site.cli("deploy").stderr

    for source, packages, words in [
        (b"1 / 0", {}, "workflows/main.py:1: ZeroDivisionError"),
        (b"import os; os._exit(3)", {}, "ended with 3"),
        (b"", {"not-installed": "1.0"}, "lacks: not-installed==1.0"),
    ]:
        zipped = Archive({"workflows/main.py": source}, Manifest(packages=packages)).zipped()
        refusal = site.http.post("/api/deploys", content=zipped, headers=site.bearer("deploy"))
        assert (refusal.status_code, words in refusal.json()["error"]["message"]) == (400, True)
    assert [each["id"] for each in site.get("releases")["data"]] == [run["release"]]
    assert site.waiting("b")["release"] == run["release"]

    assert "2 will be blocked" in site.cli("deploy", "--force").stdout

    streams = [os.devnull, *[log := site.home.parent / "behind.log"] * 2]
    behind = Command(["worker"], site.home, site.env, streams)
    try:
        until(lambda: log.exists() and "give --follow-releases" in log.read_text())
    finally:
        behind.kill()
