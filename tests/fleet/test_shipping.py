"""`deploy/`, as far as it can be checked without a Docker engine, and `make fleet`."""

import contextlib
import fnmatch
import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest

from outlast.services.environment import Environment
from tests.kit import ROOT, missing
from tests.kit.servers import outlast
from tests.production.fleet import Fleet, tell_the_story

pytestmark = pytest.mark.process

SECRETS = dict.fromkeys(("DB_PASSWORD", "S3_SECRET", "OUTLAST_SECRET_KEY"), "long-and-random-text")


def compose_config(env):
    places = f"{os.environ['PATH']}:{ROOT / '.services/bin'}"
    program = shutil.which("docker-compose", path=places) or missing("Docker Compose")
    command = [program, "-f", ROOT / "deploy/compose.yaml", "config", "--format=json"]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_the_compose_file_is_valid_and_has_only_our_own_variables_and_commands(workspace):
    config = json.loads(compose_config(SECRETS).stdout)
    assert json.loads(config["configs"]["s3"]["content"])["identities"]
    ours = [service for service in config["services"].values() if "build" in service]
    assert len(ours) == 3
    for service in ours:
        assert {*service["environment"]} <= {*Environment.names()}
        assert Environment.of(workspace, **service["environment"]).temporal
        assert outlast(*service["command"][1:], "--help", cwd=workspace).returncode == 0


def test_it_has_no_default_secret():
    for name in SECRETS:
        done = compose_config({**SECRETS, name: ""})
        assert (done.returncode != 0, name in done.stderr) == (True, True)


def test_the_image_is_made_of_files_and_extras_that_exist():
    text = (ROOT / "deploy/Dockerfile").read_text()
    given = dict(re.findall(r"^ARG (\w+)=(.*)", text, re.M))
    copied = " ".join(re.findall(r"^COPY (.*) \S+$", text, re.M))
    sources = copied.replace("$WORKSPACE", given["WORKSPACE"]).split()
    assert (len(sources) > 4, [each for each in sources if not (ROOT / each).exists()]) == (
        True,
        [],
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {*given["EXTRAS"].split(",")} <= {*project["optional-dependencies"]}
    ignored = (ROOT / "deploy/Dockerfile.dockerignore").read_text().split()
    for secret in ("my-shop/.env", "my-shop/.outlast"):
        assert any(fnmatch.fnmatch(secret, pattern) for pattern in ignored)


@pytest.mark.ci
@pytest.mark.timeout(400)
def test_the_refund_story_goes_through_a_fleet(tmp_path):
    said = []
    with contextlib.ExitStack() as exits:
        tell_the_story(Fleet(tmp_path, exits), said.append)
    assert "one refund" in said[-1]
