import json
from urllib.parse import urlsplit

import pytest
from pydantic import ByteSize

from outlast import FatalError, hook_url, request_approval, sleep, step, wait_for_hook, workflow
from outlast.sandboxes.pool import IMAGES
from tests.kit import configure, deploy, write


@step
async def invite(token: str, lifetime: str) -> str:
    return hook_url(token, expires_in=lifetime)


@step
async def explode() -> None:
    raise FatalError("boom")


@workflow
async def order(amount: float, then: str = "approve") -> float:
    """Take an order."""
    if then == "approve":
        await request_approval(title="Ship?", payload={"amount": amount})
    elif then == "sleep":
        await sleep("1d")
    elif then == "fail":
        await explode()
    else:
        await invite("paid/ü 1", then)
        return await wait_for_hook("paid/ü 1", float)
    return amount


@pytest.fixture(autouse=True)
async def deployed(live):
    await deploy(live, order)


async def start(api, live, **input):
    response = await api.post("/api/workflows/order/start", json={"amount": 5, **input})
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    return (await live.runs.settle(response.json()["run_id"])).id


def error(response):
    return response.status_code, response.json()["error"]["code"]


async def test_health_manifest_and_description(api):
    assert (await api.get("/health")).json() == {"status": "ok"}
    [entry] = (await api.get("/api/manifest")).json()["workflows"]
    assert (entry["description"], entry["input_schema"]["required"]) == (
        "Take an order.",
        ["amount"],
    )
    assert "/api/waits/{wait_id}/answer" in (await api.get("/openapi.json")).json()["paths"]


async def test_a_run_from_start_to_end(api, live):
    run_id = await start(api, live)
    [wait] = (await api.get(f"/api/waits?status=pending&kind=approval&run_id={run_id}")).json()[
        "data"
    ]
    assert (wait["title"], wait["payload"]) == ("Ship?", {"amount": 5})
    answer = f"/api/waits/{wait['id']}/answer"
    assert error(await api.post(answer, json={"approved": "maybe"})) == (400, "answer_invalid")
    answered = await api.post(
        answer, json={"approved": True}, headers={"x-outlast-user": "Zo%C3%AB"}
    )
    assert answered.json()["answered_by"] == "Zoë"
    assert error(await api.post(answer, json={"approved": False})) == (409, "wait_closed")

    stream = (await api.get(f"/api/runs/{run_id}/events")).text
    frames = [
        dict(line.split(": ", 1) for line in f.splitlines()) for f in stream.split("\n\n")[:-1]
    ]
    types = [json.loads(frame["data"])["type"] for frame in frames]
    assert types == ["run_started", "wait_opened", "wait_closed", "run_ended"]
    rest = await api.get(f"/api/runs/{run_id}/events", headers={"last-event-id": frames[0]["id"]})
    assert rest.text == stream.split("\n\n", 1)[1]

    [run] = (await api.get("/api/runs?status=completed&name=order")).json()["data"]
    assert (run["id"], run["kind"], run["output"]) == (run_id, "workflow", 5)
    steps = (await api.get(f"/api/runs/{run_id}/steps")).json()
    assert ([s["name"] for s in steps["data"]], steps["next_cursor"]) == (["approval"], None)


@pytest.mark.parametrize(
    "body", [b'{"amount": "x"}', b"[5]", b"", b"{", b"\xff", b'{"amount":1,"x":1}']
)
async def test_bad_input_makes_no_run(api, body):
    response = await api.post("/api/workflows/order/start", content=body)
    assert error(response) == (400, "workflow_input_invalid")
    assert (await api.get("/api/runs")).json() == {"data": [], "next_cursor": None}


async def test_an_idempotency_key_starts_one_run(api):
    def post(amount):
        return api.post(
            "/api/workflows/order/start", json={"amount": amount}, headers={"Idempotency-Key": "k"}
        )

    assert (await post(5)).json()["run_id"] == (await post(5)).json()["run_id"]
    assert error(await post(6)) == (422, "idempotency_conflict")


@pytest.mark.parametrize(
    ("request_line", "expected"),
    [
        ("GET /api/runs/nope%00", (404, "run_not_found")),
        ("GET /api/runs/nope/events", (404, "run_not_found")),
        ("GET /api/runs?status=happy", (400, "request_invalid")),
        ("GET /api/runs?limit=0", (400, "request_invalid")),
        ("GET /api/runs?since=yesterday", (400, "request_invalid")),
        ("GET /api/waits/nope", (404, "wait_not_found")),
        ("POST /api/workflows/nope/start", (404, "workflow_not_found")),
        ("POST /api/runs/nope/fork", (400, "request_invalid")),
        ("POST /api/hooks/a%0Ab/resume", (404, "not_found")),
        ("DELETE /api/schedules/nope", (404, "schedule_not_found")),
        ("DELETE /api/runs", (405, "not_found")),
    ],
)
async def test_errors_have_one_shape(api, request_line, expected):
    assert error(await api.request(*request_line.split())) == expected


async def test_operating_runs(api, live):
    sleeping = await start(api, live, then="sleep")
    assert (await api.post(f"/api/runs/{sleeping}/wake")).status_code == 200
    assert await live.runs.result(sleeping) == 5

    fork = (await api.post(f"/api/runs/{sleeping}/fork", json={"step": 1})).json()["run_id"]
    await api.post(f"/api/runs/{fork}/cancel")
    assert (await live.runs.settle(fork)).status == "cancelled"

    failed = await start(api, live, then="fail")
    assert (await api.post(f"/api/runs/{failed}/retry")).json()["error"] is None
    await live.runs.settle(failed)
    assert error(await api.post(f"/api/runs/{fork}/retry")) == (409, "run_state_conflict")
    assert error(await api.post("/api/runs/prune", json={"older_than": "x"})) == (
        400,
        "request_invalid",
    )
    assert (await api.post("/api/runs/prune", json={"older_than": 0})).json() == {"runs": 3}


async def signed_path(api, live, lifetime):
    run_id = await start(api, live, then=lifetime)
    url = urlsplit((await live.runs.steps(run_id))[0].output)
    return run_id, f"{url.path}?{url.query}"


async def test_a_signed_url_admits_an_outsider_to_one_hook(api, live):
    run_id, path = await signed_path(api, live, "1h")
    outside = {"host": "tunnel.example", "origin": "https://pay.example"}
    for forged in (
        path.replace("paid", "other"),
        path.replace("expires=", "expires=1"),
        path + "ü",
    ):
        assert error(await api.post(forged, json=1, headers=outside)) == (403, "signature_invalid")
    assert error(await api.post(path.split("?")[0], json=1, headers=outside)) == (403, "forbidden")
    assert error(await api.post(path, json="x", headers=outside)) == (400, "answer_invalid")
    assert (await api.post(path, json=7, headers=outside)).json() == {"status": "delivered"}
    assert await live.runs.result(run_id) == 7
    assert (await api.post(path.split("?")[0], json=8)).json() == {"status": "kept"}
    assert (live.directory / ".outlast/secret.key").stat().st_mode & 0o777 == 0o600


async def test_a_signed_url_expires(api, live):
    _, path = await signed_path(api, live, "0s")
    assert "expired" in (await api.post(path, json=1)).json()["error"]["message"]


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "evil.example"},
        {"host": "localhost.evil.example"},
        {"origin": "https://evil.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
async def test_a_foreign_host_or_origin_is_refused(api, headers):
    for path in ("/api/runs", "/openai/v1/models", "/api/runs?signature=x"):
        assert error(await api.get(path, headers=headers)) == (403, "forbidden")
    for method in ("PUT", "DELETE"):
        response = await api.request(
            method, "/api/schedules/api/hooks/x/resume?signature=x", headers=headers
        )
        assert error(response) == (403, "forbidden")


async def test_a_body_that_is_too_large_or_deep_is_refused(api, live):
    async def unannounced():
        for _ in range(300):
            yield b" " * 1000

    configure(live, max_body=ByteSize(200_000))
    for body, code in [
        (b" " * 200_001, "request_too_large"),
        (unannounced(), "request_too_large"),
        (b"[" * 200 + b"]" * 200, "value_too_large"),
        (b"[" * 100_000, "value_too_large"),
    ]:
        assert error(await api.post("/api/workflows/order/start", content=body)) == (413, code)


async def test_a_missing_route_is_refused_in_the_shape_of_its_own_wire(api):
    responses = await api.post("/openai/v1/assistants", json={})
    assert "only responses, chat completions" in responses.json()["error"]["message"]
    assert "type" in responses.json()["error"]
    lookalike = await api.get("/api/nothing/openai/v1/models")
    assert [*lookalike.json()["error"]] == ["code", "message"]
    assert error(await api.get("/api/blueprints/order/records")) == (404, "workflow_not_found")


async def test_a_run_has_a_typed_reason(live, api):
    @workflow(concurrency="serial")
    async def review() -> None:
        await request_approval()

    await deploy(live, review)
    first, second = await live.start(review), await live.start(review)
    await live.runs.settle(first.id)
    [wait] = (await live.waits.list()).data
    reasons = [(await api.get(f"/api/runs/{run.id}")).json()["reason"] for run in (first, second)]
    assert [(r["kind"], r["wait_id"], r["run_id"], r["is_resting"]) for r in reasons] == [
        ("needs_person", wait.id, None, True),
        ("behind", None, first.id, True),
    ]


async def test_images_are_listed_from_every_pool_unless_one_is_named(live, api):
    write(live.directory, {"outlast.toml": "[sandboxes.analysis]"})
    await live.reload()
    (await live.client.storage.bucket(IMAGES, shared=True).upload("analysis/one", b"")).unwrap()
    [image] = (await api.get("/api/sandboxes/images")).json()["data"]
    assert (image["id"], image["pool"]) == ("one", "analysis")
    assert (await api.get("/api/sandboxes/images?pool=default")).json()["data"] == []
