"""Which model a name stands for, and which key goes where."""

import subprocess
import sys

import httpx2
import pytest
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as PydanticTestModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from outlast import Agent, OutlastError, UsageError, ambient
from outlast.agents import Subagent
from outlast.models import Cost, Message, ModelReply, Tokens, ToolCall
from outlast.testing import TestRuntime, call
from tests.kit import deploy, events, refused, write
from tests.kit.documents import embeds
from tests.kit.models import ask, note, ran
from tests.kit.provider import Plain, says
from tests.kit.stand_ins import Says

HELLO = [{"role": "user", "content": "Hello"}]
USUAL = {
    "responses": ("OPENAI_API_KEY", "api.openai.com"),
    "anthropic": ("ANTHROPIC_API_KEY", "api.anthropic.com"),
    "gemini": ("GEMINI_API_KEY", "generativelanguage.googleapis.com"),
}


@pytest.fixture
def reroute(monkeypatch):
    """Sends what is meant for a provider's own host to its stand-in, before any connection."""
    send = httpx2.AsyncHTTPTransport.handle_async_request

    def to(host, stand_in):
        async def rerouted(transport, request):
            assert request.url.host == host
            local = httpx2.URL(stand_in.url)
            request.url = request.url.copy_with(scheme="http", host=local.host, port=local.port)
            return await send(transport, request)

        monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", rerouted)

    return to


@pytest.mark.parametrize("name", USUAL)
async def test_two_variables_and_the_usual_key_need_no_file(
    open_runtime, workspace, stand_ins, reroute, name
):
    stand_in, (variable, host) = stand_ins(name), USUAL[name]
    reroute(host, stand_in)
    chosen = f"OUTLAST_MODEL={stand_in.MODEL}\n"
    write(workspace, {".env": chosen})
    runtime = await open_runtime(OUTLAST_PROVIDER=stand_in.PROVIDER, MODEL_PROVIDER_API_KEY="other")
    assert "_API_KEY, in the environment or .env" in (await ask(runtime)).error.message

    write(workspace, {".env": f"{chosen}{variable}={stand_in.KEY}"})
    stand_in.script("Hi")
    assert (await ask(runtime)).output == "Hi"


async def test_a_binding_with_its_own_address_gets_no_key_but_the_one_that_it_names(
    open_runtime, stand_in, monkeypatch
):
    usual = [
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "GOOGLE_API_KEY",
        "AWS_BEARER_TOKEN_BEDROCK",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
    ]
    for variable in usual:
        monkeypatch.setenv(variable, "not-for-this-server")
    for variable in ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, "X-Gateway: not-for-this-server")
    toml = stand_in.binding().replace('api_key_env = "STAND_IN_KEY"', "")
    runtime = await open_runtime(toml, MODEL_PROVIDER_API_KEY="not-for-this-server")
    assert "invalid key" in (await ask(runtime)).error.message
    assert "not-for-this-server" not in str(stand_in.headers[0])


async def test_a_redirect_takes_no_header_to_another_server(open_runtime, stand_in, provider):
    runtime = await open_runtime(stand_in.binding(more='headers = { api-key = "k" }\npatience = 0'))
    stand_in.script(*[Plain(307, {}, {"location": f"{provider.url}/v1"})] * 5)
    assert ((await ask(runtime)).status, provider.requests) == ("failed", [])


async def test_openai_s_own_host_gets_responses_with_the_binding_s_options(
    open_runtime, stand_ins, reroute
):
    reroute("api.openai.com", openai := stand_ins("responses"))
    options = (
        'reasoning_effort = "low", max_completion_tokens = 500, metadata = { a = "b" }, seed = 1'
    )
    runtime = await open_runtime(
        f'[models.default]\nmodel = "gpt-5.6"\noptions = {{ {options} }}',
        MODEL_PROVIDER_BASE_URL="https://api.openai.com/v1",
        MODEL_PROVIDER_API_KEY=openai.KEY,
    )
    openai.script(Says(calls=[("note", {})]), "Done.")
    run, sent = await ask(runtime), openai.requests[-1]
    assert (run.output, run.cost.usd > 0, openai.refusals) == ("Done.", True, [])
    assert (sent["reasoning"]["effort"], sent["max_output_tokens"]) == ("low", 500)
    assert (sent["metadata"], sent["store"]) == ({"a": "b"}, False)


async def test_embeddings_work_on_a_provider_that_has_openai_s_api(open_runtime, provider, reroute):
    reroute("api.openai.com", provider)
    runtime = await open_runtime(
        OUTLAST_PROVIDER="openai", OPENAI_API_KEY="sk-usual", ANTHROPIC_API_KEY="x"
    )
    provider.respond = embeds
    assert (await ambient.ai.embeddings.create(input=["tea"], model="e")).unwrap().data[0].embedding
    assert provider.keys == ["Bearer sk-usual"]
    write(runtime.directory, {"outlast.toml": '[models.c]\nprovider = "anthropic"\nmodel = "c"'})
    await runtime.reload()
    with refused("model_not_configured", "not OpenAI-compatible"):
        (await ambient.ai.embeddings.create(input="tea", model="c")).unwrap()


@pytest.mark.parametrize("id", ["mistral:7b", "openai:gpt-5", "anthropic/claude"])
async def test_without_a_provider_an_id_is_the_server_s(runtime, provider, id):
    provider.script(says("Hi"))
    assert ((await ask(runtime, model=id)).output, provider.requests[0]["model"]) == ("Hi", id)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('fallback = ["chep"]', "'chep' is none"),
        ('fallback = ["default"]', "other bindings"),
        ('patience = "soon"', "not a duration"),
        ("price = { input = -1 }", "price.input"),
        ("price = { inptu = 1 }", "unknown key"),
        ('headers = { "a b" = "c" }', "headers"),
    ],
)
async def test_a_wrong_binding_is_refused_at_load(open_runtime, table, words):
    with refused("workspace_invalid", words):
        await open_runtime(f"[models.default]\n{table}")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('provider = "gemini"', "google (for Gemini)"),
        ('provider = "groq"', "groq"),
        ('base_url = "http://127.0.0.1:1"\napi_key_env = "PASTED"', "line break"),
        ('base_url = "http://127.0.0.1:1"\nheaders = { a = "${UNSET}" }', "UNSET"),
    ],
)
async def test_a_binding_that_cannot_work_says_why(open_runtime, table, words):
    runtime = await open_runtime(f'[models.default]\nmodel = "m"\n{table}', PASTED="sk-one\ntwo")
    message = (await ask(runtime)).error.message
    assert (words in message, "sk-one" in message) == (True, False)


@pytest.mark.process
def test_no_provider_s_sdk_is_imported_before_it_is_used():
    program = "import outlast, outlast.models, outlast.runtime.runtime, sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert not {"pydantic_ai", "openai", "anthropic", "chardet", "sqlalchemy.orm"} & {
        *loaded.stdout.split()
    }


@pytest.mark.process
def test_importing_what_authors_use_builds_no_schema():
    program = "from outlast import Agent, ambient, step, workflow; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert not {"pydantic.plugin._loader", "sqlalchemy"} & {*loaded.split()}


class Echo:
    failures = 0

    async def reply(self, request, stream):
        if self.failures:
            self.failures -= 1
            raise OutlastError("model_unavailable", "It is warming up.")
        last, cost = request.messages[-1], Cost(tokens=Tokens(input=1), usd=0.5)
        if last.role == "user":
            return ModelReply(
                Message(
                    role="assistant", tool_calls=[ToolCall(id="1", name="note", arguments="{}")]
                ),
                cost,
            )
        return ModelReply(Message(role="assistant", content=last.text), cost)


async def test_an_agent_takes_an_object_of_the_author_s(runtime):
    (echo := Echo()).failures = 6
    run = await ask(runtime, model=echo)
    assert (run.output, run.cost.usd) == ("noted", 1)
    assert (await events(runtime, run, "usage"))[0].model == "Echo"
    assert (runtime.manifest().agents[0].model, runtime.describe_models()["a"]) == ("Echo", "Echo")


@pytest.mark.parametrize("wrong", [Echo, object(), "", None])
def test_what_is_no_model_is_refused(wrong):
    with pytest.raises(UsageError, match="async def reply"):
        Agent(name="a", model=wrong)


async def test_an_agent_takes_a_pydantic_ai_model(runtime, stand_ins):
    claude = stand_ins("anthropic")
    claude.script(Says(calls=[("note", {"text": "a"})]), "Done.")
    async with AnthropicProvider(api_key=claude.KEY, base_url=claude.url) as provider:
        run = await ask(runtime, model=AnthropicModel(claude.MODEL, provider=provider))
    assert (run.output, ran, claude.seen[1].thoughts, run.cost.usd > 0) == ("Done.", ["a"], 1, True)

    made_up = PydanticTestModel(call_tools=["note"], custom_output_text="Made up.")
    assert (await ask(runtime, model=made_up)).output == "Made up."

    def answer(messages, info):
        return ModelResponse([TextPart("Whole.") if messages[1:] else ToolCallPart("note", {})])

    assert (await ask(runtime, model=FunctionModel(answer))).output == "Whole."


async def test_the_test_kit_replaces_objects_and_providers(workspace, model):
    toml = '[models.default]\nprovider = "anthropic"\nmodel = "claude"'
    write(workspace, {"outlast.toml": toml, ".env": "ANTHROPIC_API_KEY=a-real-key"})
    helper = Subagent(name="helper", description="Helps.", model=PydanticTestModel())
    async with TestRuntime(workspace, model=model) as runtime:
        await deploy(runtime, Agent(name="a", model=Echo(), tools=[note], subagents=[helper]))
        model.script(call("helper", task="Go"), "Helped.", "Scripted.", "Ambient.")
        assert await runtime.result(await runtime.send("a", "Hello")) == "Scripted."
        reply = (await ambient.ai.chat.completions.create(messages=HELLO)).unwrap()
    assert reply.choices[0].message.content == "Ambient."


async def test_a_named_key_goes_to_the_usual_provider_and_not_to_openrouter(
    open_runtime, stand_ins, reroute
):
    reroute("api.anthropic.com", claude := stand_ins("anthropic"))
    toml = f'[models.default]\nmodel = "{claude.MODEL}"\napi_key_env = "STAND_IN_KEY"'
    claude.script("Hi")
    assert (await ask(await open_runtime(toml, OUTLAST_PROVIDER="anthropic"))).output == "Hi"
