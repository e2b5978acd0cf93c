"""A real nginx, such as one that spreads the requests under a path over several servers."""

import contextlib
import os
import shutil
import socket
import subprocess
from urllib.parse import urlsplit

from tests.kit import missing, until


def proxying(folder, url, upstreams, *, strips):
    """`strips` says whether the servers get the path without the prefix."""
    public = urlsplit(url)
    servers = "".join(f"server {urlsplit(each).netloc};" for each in upstreams)
    settings = f"""
        upstream outlast {{ {servers} }}
        server {{
            listen {public.netloc};
            location {public.path}/ {{
                proxy_pass http://outlast{"/" if strips else ""};
                proxy_set_header Host $http_host;
                proxy_buffering off;
            }}
        }}"""
    return running(folder, settings, (public.hostname, public.port))


@contextlib.contextmanager
def running(folder, settings, address):
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or missing("nginx")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {"".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            {settings}
        }}""")
    process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    try:
        until(is_listening)
        yield
    finally:
        process.kill()
        process.wait()
