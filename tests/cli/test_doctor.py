import json

import pytest

from tests.kit import copy_example, write
from tests.kit.servers import outlast
from tests.kit.stand_ins import Says


def examined(shop, env=None):
    done = outlast("doctor", "--json", cwd=shop, env=env)
    problems = [f for f in json.loads(done.stdout)["data"] if f["status"] == "problem"]
    assert (done.returncode, "hunter2" in done.stdout) == (int(bool(problems)), False)
    return {finding["topic"]: finding["detail"] for finding in problems}


@pytest.mark.process
def test_the_doctor_names_what_is_missing_and_writes_nothing(tmp_path, provider):
    shop = copy_example("support", tmp_path)
    assert "MODEL_PROVIDER_API_KEY" in examined(shop)["model default"]
    assert [*examined(shop, provider.env)] == ["your tables"]
    nowhere = {"OUTLAST_DATABASE_URL": f"postgresql://a:hunter2@/db?host={tmp_path}"}
    assert [*examined(shop, provider.env | nowhere)] == ["database", "secret key"]
    assert "oops.py" in examined(write(shop, {"workflows/oops.py": "def"}))["workspace"]
    assert ((shop / ".outlast").exists(), provider.requests) == (False, [])


@pytest.mark.process
def test_the_doctor_is_content_once_its_advice_is_followed(tmp_path, provider):
    shop = copy_example("support", tmp_path)
    assert outlast("db", "upgrade", cwd=shop).returncode == 0
    assert examined(shop, provider.env) == {}


@pytest.mark.process
def test_the_doctor_calls_each_binding_and_says_what_to_change(tmp_path, stand_ins):
    good, mute = stand_ins("anthropic"), stand_ins("openrouter")
    good.brain = lambda seen: (
        Says(seen.results[0]) if seen.results else Says(calls=[(*seen.tools, {})])
    )
    mute.brain = lambda seen: Says("I cannot.")
    toml = good.binding() + mute.binding("mute") + good.binding("locked").replace("STAND_IN", "OLD")
    shop = write(
        tmp_path / "shop",
        {"outlast.toml": toml, ".env": f"STAND_IN_KEY={good.KEY}\nOLD_KEY=expired"},
    )
    done = outlast("doctor", "--call", cwd=shop)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]

    def said(start):
        return next(line for line in lines if line.startswith(start))

    assert "tool calls, tool results, streaming, reasoning, token counts, prices" in said(
        "ok model default"
    )
    assert "Choose a model that supports tools" in said("problem model mute")
    assert "context_window" in said("optional model mute")
    assert "invalid key. Check the binding's key" in said("problem model locked")
    assert (done.returncode, good.seen[1].thoughts) == (1, 1)


@pytest.mark.process
def test_the_doctor_asks_for_ollama_s_window(tmp_path):
    shop = write(
        tmp_path / "shop",
        {"outlast.toml": '[models.local]\nmodel = "qwen3"\nbase_url = "http://127.0.0.1:11434/v1"'},
    )
    assert "context_window" in examined(shop)["model local"]


@pytest.mark.process
def test_the_doctor_and_the_check_name_secrets_that_are_not_set(workspace):
    source = """
        from outlast import workflow
        from outlast.webhooks import Stripe

        @workflow(webhook=Stripe("STRIPE_SECRET"))
        async def paid(event: dict) -> None: ...
    """
    write(workspace, {"workflows/paid.py": source, "outlast.toml": '[auth]\nsecret_env = "JWT"'})
    assert "variable JWT" in examined(workspace, {"STRIPE_SECRET": "s"})["variables"]
    said = outlast("check", cwd=workspace, env={"JWT": "s" * 32}).stdout
    assert ("'paid' needs the variable STRIPE_SECRET" in said, "JWT" in said) == (True, False)
