"""Outlast as somebody gets it who has never seen the checkout."""

import re
import shutil
import subprocess
import sys

import httpx2
import pytest

from tests.kit import ROOT, copy_example, until, write

pytestmark = [pytest.mark.ci, pytest.mark.timeout(900)]


def run(*command, cwd):
    done = subprocess.run(
        [*map(str, command)], cwd=cwd, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_an_installed_blueprint(programs, tmp_path):
    """The example's own tests, in a workspace that has none of its code."""
    source = copy_example("spec", tmp_path)
    run(programs / "outlast", "build", "spec", cwd=source)
    run(programs / "pip", "install", "--no-index", *source.glob("dist/*.whl"), cwd=tmp_path)
    other = write(tmp_path / "other", {"outlast.toml": "[blueprints.spec]\ninstalled = true"})
    shutil.move(source / "tests", other)
    shutil.move(source / "pytest.ini", other)
    shutil.rmtree(source)
    run(programs / "pytest", cwd=other)


@pytest.mark.parametrize(
    ("source", "extras"), [("wheel", ""), ("git", "[browser,mcp,otel,rag,testing]")]
)
def test_it_installs_and_pays_one_refund_across_a_kill(source, extras, tmp_path):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, outlast = (tmp_path / "env/bin" / name for name in ("pip", "outlast"))
    url = f"git+file://localhost{ROOT}"  # An older pip needs the host.
    if source == "wheel":
        run(pip, "wheel", "--no-deps", url, cwd=tmp_path)
        url = next(tmp_path.glob("outlast-*.whl")).as_uri()
    run(pip, "install", "--no-compile", f"outlast{extras} @ {url}", cwd=tmp_path)
    run(outlast, "init", "mine", cwd=tmp_path)
    assert "loads" in run(outlast, "check", cwd=tmp_path / "mine")
    if extras:
        run(outlast.with_name("pytest"), cwd=tmp_path / "mine")
        run_an_installed_blueprint(pip.parent, tmp_path)

    shop, log, servers = copy_example("support", tmp_path), tmp_path / "log", []

    def serve():
        with log.open("w") as output:
            command = [outlast, "dev", "--port", "0"]
            servers.append(subprocess.Popen(command, cwd=shop, stdout=output, stderr=output))
        until(lambda: "another terminal" in log.read_text() or servers[-1].poll() is not None)
        url = re.search(r" at (http://127.0.0.1:\d+)", log.read_text())
        assert url, log.read_text()
        (shop / ".env").write_text(f"OUTLAST_URL={url[1]}\n")
        return url[1]

    try:
        serve()
        said = run(outlast, "chat", "support", "refund order_id=A1 amount=5", cwd=shop)
        run_id, first_log = re.search(r"run_\w{24}", said)[0], log.read_text()
        servers[0].kill()
        (shop / ".env").unlink()
        with httpx2.Client(base_url=serve(), follow_redirects=True, timeout=60) as studio:
            page = studio.get("/").raise_for_status().text
            for asset in re.findall(r'"(/[^"]*static/[^"]+)"', page) or ["/no assets"]:
                studio.get(asset).raise_for_status()
            [wait] = studio.get("/api/waits?status=pending").json()["data"]
            run(outlast, "waits", "approve", wait["id"], cwd=shop)
            until(lambda: studio.get(f"/api/runs/{run_id}").json()["status"] == "completed")
        assert '"refund_id": 1' in run(outlast, "runs", "show", run_id, cwd=shop)
        assert "warning" not in (first_log + log.read_text()).lower()
    finally:
        for server in servers:
            server.kill()
            server.wait()
