"""Reaching Temporal as Temporal Cloud asks, and what `outlast doctor` says of it."""

import json

import pytest
import trustme

from outlast import Runtime
from tests.kit import free_port, missing, refused, write
from tests.kit.nginx import running
from tests.kit.servers import outlast
from tests.kit.temporal import Temporal, find_temporal

KEY = "a-key-for-temporal"
SOURCE = """
    from outlast import workflow

    @workflow
    async def main() -> int:
        return 1
"""


def findings(workspace, env):
    done = outlast("doctor", "--json", cwd=workspace, env=env)
    assert KEY not in done.stdout + done.stderr
    found = json.loads(done.stdout)["data"]
    return {each["topic"]: each for each in found if each["topic"].startswith("temporal")}


@pytest.fixture
def guarded(temporal, workspace, tmp_path):
    """Temporal behind a proxy that asks for both a client's certificate and an API key."""
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca := workspace / "ca.pem")
    served = authority.issue_cert("temporal.example.com").private_key_and_cert_chain_pem
    served.write_to_path(server := tmp_path / "server.pem")
    client = authority.issue_cert("worker.example.com")
    client.cert_chain_pems[0].write_to_path(workspace / "client.pem")
    client.private_key_pem.write_to_path(workspace / "client.key")
    proxy = f"""server {{
        listen 127.0.0.1:{port} ssl http2;
        ssl_certificate {server}; ssl_certificate_key {server};
        ssl_client_certificate {ca}; ssl_verify_client on;
        location / {{
            if ($http_authorization != "Bearer {KEY}") {{ return 401; }}
            grpc_pass grpc://{temporal.address};
        }}
    }}"""
    with running(tmp_path, proxy, ("127.0.0.1", port)):
        yield temporal.env() | {
            "OUTLAST_TEMPORAL_ADDRESS": f"127.0.0.1:{port}",
            "OUTLAST_TEMPORAL_API_KEY": KEY,
            "OUTLAST_TEMPORAL_TLS_CA": "ca.pem",
            "OUTLAST_TEMPORAL_TLS_CERT": "client.pem",
            "OUTLAST_TEMPORAL_TLS_KEY": "client.key",
            "OUTLAST_TEMPORAL_TLS_SERVER_NAME": "temporal.example.com",
        }


async def test_runs_go_through_with_tls_files_and_a_key(workspace, guarded):
    async with Runtime(write(workspace, {"workflows/main.py": SOURCE}), env=guarded) as runtime:
        assert await runtime.runs.result((await runtime.start("main")).id) == 1


@pytest.mark.ci
def test_the_doctor_checks_the_connection_the_namespace_and_fairness(workspace, guarded):
    assert [each["status"] for each in findings(workspace, guarded).values()] == ["ok"] * 3
    for name, value, topic in [
        ("API_KEY", "another-key", "temporal"),
        ("TLS_CA", "client.pem", "temporal"),
        ("ADDRESS", f"127.0.0.1:{free_port()}", "temporal"),
        ("NAMESPACE", "nowhere", "temporal namespace"),
    ]:
        *_, last = findings(workspace, guarded | {f"OUTLAST_TEMPORAL_{name}": value}).values()
        assert (last["topic"], last["status"]) == (topic, "problem")


@pytest.mark.ci
@pytest.mark.process
def test_the_doctor_finds_that_fairness_is_off(workspace):
    server = Temporal(find_temporal() or missing("Temporal"), is_fair=False)
    try:
        found = findings(workspace, server.env())["temporal fairness"]
    finally:
        server.remove()
    assert (found["status"], "matching.enableFairness" in found["detail"]) == ("problem", True)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"ADDRESS": "http://localhost:7233"}, "a host and a port"),
        ({"TLS_CERT": "outlast.toml"}, "Set both"),
        ({"TLS_CA": "lost.pem"}, "lost.pem"),
    ],
)
async def test_a_wrong_setting_is_named(workspace, given, words):
    given = {"ADDRESS": f"127.0.0.1:{free_port()}", **given}
    env = {f"OUTLAST_TEMPORAL_{name}": value for name, value in given.items()}
    with refused("configuration_invalid", words):
        await Runtime(workspace, env=env).__aenter__()
