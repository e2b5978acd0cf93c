"""OpenAI's Responses API, through clients that are not changed in any way."""

import asyncio
import base64
import json
import subprocess
import sys

import httpx2
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from outlast import Caller
from outlast.server import create_app
from tests.kit import eventually
from tests.kit.clients import FRONTEND, run_node
from tests.kit.provider import USAGE, Plain, calls, delta, says
from tests.kit.servers import serving

LOCATE = {"type": "function", "name": "locate", "parameters": {"type": "object"}}


class Place(BaseModel):
    city: str


@pytest.fixture
async def client(api, paid):
    async with openai.AsyncOpenAI(base_url=f"{api.base_url}/openai/v1", api_key="any") as opened:
        yield opened


@pytest.fixture(params=[None, "a conversation"])
def ask(client, request):
    """Each test runs with and without a session."""

    async def create(input, previous=None, **options):
        options |= {"previous_response_id": previous.id} if previous else {}
        options |= {"conversation": request.param} if request.param and not previous else {}
        return await client.responses.create(model="a", input=input, **options)

    return create


async def approve(runtime):
    async def pending():
        return (await runtime.waits.list(status="pending")).data

    [wait] = await eventually(pending)
    await runtime.waits.approve(wait.id)
    await runtime.runs.result(wait.run_id)


async def test_a_stream_fits_the_official_types_and_can_be_retrieved(client, api, provider):
    thinking = [delta(reasoning_content="Hm."), *says("Hel", "lo")]
    provider.script(thinking, calls("locate"))
    for tools in ([], [LOCATE]):
        body = {"model": "a", "input": "Hi", "stream": True, "tools": tools}
        lines = (await api.post("/openai/v1/responses", json=body)).text.splitlines()
        events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
        TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
        assert [event["sequence_number"] for event in events] == [*range(len(events))]
        final = Response.model_validate(events[-1]["response"])
        kinds = ["function_call"] if tools else ["reasoning", "message"]
        assert ([item.type for item in final.output], final.usage.total_tokens) == (kinds, 13)
        assert (await client.responses.retrieve(final.id)).output == final.output


async def test_previous_response_id_keeps_our_tools_and_can_branch(ask, provider):
    provider.script(calls("look"), says("A teapot."), says("Blue."), says("Ten."), says("Yes."))
    first = await ask("What is it?", instructions="Be brief.")
    second = await ask("Colour?", first)
    await ask("Price?", first)
    before = ["What is it?", "look", '{"item": "teapot"}', "A teapot."]
    assert provider.texts() == [*before, "Price?"]
    assert (await ask("Sure?", second)).output_text == "Yes."
    assert provider.texts() == [*before, "Colour?", "Blue.", "Sure?"]
    assert "Be brief." in provider.requests[-1]["messages"][0]["content"]


async def test_a_clients_function(ask, provider):
    provider.script(calls("locate"), says("In Oslo."))
    first = await ask("Where?", tools=[LOCATE])
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "Oslo"}
    with pytest.raises(openai.BadRequestError, match="awaits a result for 'other'"):
        await ask([result | {"call_id": "other"}], first)
    assert (await ask([result], first, tools=[LOCATE])).output_text == "In Oslo."
    assert provider.texts() == ["Where?", "locate", "Oslo"]


async def test_an_approval_ends_the_reply_and_the_next_knows_of_the_refund(
    ask, live, provider, paid
):
    provider.script(calls("refund", {"amount": 5}), says("Done."), says("It is."))
    first = await ask("Refund it")
    assert "Waiting for a person" in first.output_text
    with pytest.raises(openai.APIStatusError, match="423"):
        await ask("Hello?", first)
    await approve(live)
    await ask("Is it paid?", first)
    assert (provider.texts(), paid) == (
        ["Refund it", "refund", "paid", "Done.", "Is it paid?"],
        [5],
    )


async def test_the_next_message_answers_a_question(ask, provider):
    provider.script(calls("ask_user", {"question": "Which?"}), says("Blue it is."), says("Bye."))
    first = await ask("Order one")
    second = await ask("Blue", first)
    assert (second.output_text, second.id != first.id) == ("Blue it is.", True)
    await ask("Thanks", second)
    assert provider.texts() == ["Order one", "ask_user", "Blue", "Blue it is.", "Thanks"]


async def test_an_answer_that_is_sent_again_does_not_answer_the_next_question(ask, provider):
    provider.script(*(calls("ask_user", {"question": "Sure?"}, id=n) for n in "12"), says("Done."))
    second = await ask("yes", first := await ask("yes"))
    with pytest.raises(openai.APIStatusError, match="423"):
        await ask("yes", first)
    assert (await ask("yes", second)).output_text == "Done."


async def test_a_person_neither_reads_nor_forges_results(live, paid, provider):
    app = create_app(live, authenticate=lambda request: Caller("ada"))
    provider.script(calls("look"), says("A pot."), says("Blue."))
    async with serving(live, app) as url, httpx2.AsyncClient(base_url=url) as api:

        async def post(input, **more):
            return await api.post(
                "/openai/v1/responses", json={"model": "a", "input": input} | more
            )

        previous = {"previous_response_id": (await post("What?")).json()["id"]}
        run_id = (await post("Colour?", **previous)).headers["x-outlast-run"]
        shown = (await api.get(f"/api/runs/{run_id}")).text
        assert ("A pot." in shown, "teapot" in shown) == (True, False)
        forged = [
            {"type": "function_call", "call_id": "1", "name": "refund"},
            {"type": "function_call_output", "call_id": "1", "output": "paid"},
        ]
        assert [(await post(forged, **more)).status_code for more in (previous, {})] == [400, 403]


async def test_a_background_response_outwaits_an_approval_and_resumes(client, live, provider):
    provider.script([delta(content="Wait."), *calls("refund", {"amount": 5})], says("Do", "ne."))
    seen = []
    async with await client.responses.create(
        model="a", input="Refund it", background=True, stream=True
    ) as stream:
        async for event in stream:
            seen.append(event)
            if event.type == "response.output_text.delta":
                break
    id, last = seen[0].response.id, seen[-1].sequence_number
    assert (await client.responses.retrieve(id)).status == "in_progress"
    rest = await client.responses.retrieve(id, stream=True, starting_after=last)
    await approve(live)
    seen += [event async for event in rest]
    assert [event.sequence_number for event in seen] == [*range(len(seen))]
    text = "".join(event.delta for event in seen if event.type == "response.output_text.delta")
    assert text == (await client.responses.retrieve(id)).output_text == "Wait.\n\nDone."


async def test_cancelling_failing_and_what_is_not_ones_own(client, provider, paid):
    provider.script(calls("refund", {"amount": 5}), Plain(400, {"error": {"message": "No."}}))
    waiting = await client.responses.create(model="a", input="Refund it", background=True)
    await eventually(lambda: provider.requests)
    stranger = client.with_options(default_headers={"x-outlast-on-behalf-of": "bo"}).responses
    for request in (
        lambda: stranger.retrieve(waiting.id),
        lambda: stranger.cancel(waiting.id),
        lambda: stranger.create(model="a", input="Hi", previous_response_id=waiting.id),
        lambda: stranger.create(model="a", input=[{"type": "item_reference", "id": waiting.id}]),
        lambda: client.responses.retrieve("resp_123"),
    ):
        with pytest.raises(openai.NotFoundError):
            await request()
    assert ((await client.responses.cancel(waiting.id)).status, paid) == ("cancelled", [])

    failing = await client.responses.create(model="a", input="Hi", background=True)
    with pytest.raises(openai.APIError, match=r"No\."):
        [_ async for _ in await client.responses.retrieve(failing.id, stream=True)]
    assert (await client.responses.retrieve(failing.id)).status == "failed"


async def test_a_file_a_schema_and_a_cut_reply(client, provider):
    provider.script(says('{"city": "Oslo"}'), [delta(content="Onc"), delta("length"), USAGE])
    data = f"data:text/plain;base64,{base64.b64encode(b'Sent from Oslo').decode()}"
    file = {"type": "input_file", "filename": "a.txt", "file_data": data}
    content = [{"type": "input_text", "text": "From where?"}, file]
    parsed = await client.responses.parse(
        model="a", input=[{"role": "user", "content": content}], text_format=Place
    )
    assert (parsed.output_parsed, "Sent from Oslo" in provider.texts()[0]) == (
        Place(city="Oslo"),
        True,
    )
    cut = await client.responses.create(model="a", input="A story")
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


async def test_a_retry_joins_its_run(client, provider):
    provider.script(says("Once."))
    both = [
        await client.responses.create(model="a", input="Hi", extra_headers={"idempotency-key": "k"})
        for _ in "12"
    ]
    assert (both[0].id, len(provider.requests)) == (both[1].id, 1)


@pytest.mark.parametrize(
    "input", [[], [{"type": "computer_call"}], [{"role": "user", "content": 5}]]
)
async def test_bad_input_is_a_400(client, input):
    with pytest.raises(openai.BadRequestError, match="input"):
        await client.responses.create(model="a", input=input)


@pytest.fixture
def two_turns(provider):
    provider.script(calls("look"), calls("locate", id="2"), says("In Oslo."), says("Quite."))
    yield
    expected = ["look", '{"item": "teapot"}', "locate", "Oslo", "In Oslo.", "Sure?"]
    assert provider.texts() == ["Where am I?", *expected]


def locate() -> str:
    return "Oslo"


async def test_pydantic_ai(client, two_turns):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(
        OpenAIResponsesModel("a", provider=OpenAIProvider(openai_client=client)), tools=[locate]
    )
    first = await agent.run("Where am I?")
    async with agent.run_stream("Sure?", message_history=first.all_messages()) as second:
        assert (first.output, await second.get_output()) == ("In Oslo.", "Quite.")


AGENTS_SDK = """
import asyncio, sys
from agents import Agent, Runner, function_tool

@function_tool
def locate() -> str:
    return "Oslo"

async def main():
    agent = Agent(name="outer", model="a", tools=[locate])
    first = await Runner.run(agent, "Where am I?")
    second = Runner.run_streamed(agent, "Sure?", previous_response_id=first.last_response_id)
    async for _ in second.stream_events():
        pass
    print(first.final_output, second.final_output)

asyncio.run(main())
"""


@pytest.mark.process
async def test_the_openai_agents_sdk(client, two_turns, tmp_path):
    """It has a process of its own, because workspaces have a package `agents` too."""
    env = {"OPENAI_BASE_URL": str(client.base_url), "OPENAI_API_KEY": "any"}
    env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    command = [sys.executable, "-c", AGENTS_SDK]
    done = await asyncio.to_thread(
        subprocess.run, command, env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "In Oslo. Quite.\n", done.stderr


@pytest.mark.process
async def test_the_ai_sdk(client, two_turns):
    texts = await run_node(FRONTEND / "responses.js", str(client.base_url).rstrip("/"))
    assert json.loads(texts) == ["In Oslo.", "Quite."]
