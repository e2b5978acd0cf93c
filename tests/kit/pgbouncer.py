"""A real PgBouncer in transaction mode, in front of a test's Postgres."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from tests.kit import free_port, missing, until


class PgBouncer:
    def __init__(self, url, connections=4):
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        self._folder, self.port = Path(tempfile.mkdtemp(prefix="outlast-pooler-")), free_port()
        self._folder.chmod(0o755)
        (self._folder / "users").write_text('"postgres" ""\n')
        (self._folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={urlsplit(url).port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {self._folder}/users\npool_mode = transaction\n"
            f"default_pool_size = {connections}\nmax_client_conn = 500\nserver_login_retry = 0.2\n"
        )
        user = ["-u", "nobody"] if os.geteuid() == 0 else []
        self._command = [program or missing("PgBouncer"), "-q", *user, self._folder / "ini"]
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}{urlsplit(url).path}"
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command)
        until(self._is_listening)

    def crash(self):
        self._process.kill()
        self._process.wait()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)
