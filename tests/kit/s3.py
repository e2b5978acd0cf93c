"""A throwaway S3 server."""

import json
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.kit import ROOT, free_port, until

KEYS = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": "only for the tests"}


def find_weed():
    return shutil.which("weed") or shutil.which("weed", path=ROOT / ".services/bin")


class SeaweedFS:
    def __init__(self, weed):
        self._folder = Path(tempfile.mkdtemp(prefix="outlast-s3-"))
        credentials = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
        identity = {"name": "tests", "credentials": [credentials], "actions": ["Admin"]}
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ("master", "volume", "filer", "s3")
        ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
        self._endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        options = {
            **ports,
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "s3.config": self._folder / "s3.json",
            "s3.port.iceberg": 0,
        }
        command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        self._process = subprocess.Popen(command, cwd=self._folder, **quiet)
        until(self._accepts_writes, timeout=90)

    def env(self):
        """The variables for a prefix of its own."""
        url = f"s3://tests/{uuid.uuid4().hex}"
        return {"OUTLAST_STORAGE_URL": url, "OUTLAST_S3_ENDPOINT": self._endpoint, **KEYS}

    def blobs(self, env):
        prefix = env["OUTLAST_STORAGE_URL"].removeprefix("s3://tests/")
        return obstore.list(self._store(), prefix).collect()

    def remove(self):
        self._process.kill()  # It ignores SIGTERM.
        self._process.wait()
        shutil.rmtree(self._folder)

    def _store(self):
        config = {"endpoint": self._endpoint, **{name.lower(): v for name, v in KEYS.items()}}
        options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
        return S3Store("tests", config=config, **options)

    def _accepts_writes(self):
        try:
            return obstore.put(self._store(), "ready", b"")  # This makes the bucket.
        except (BaseError, OSError):
            return False
