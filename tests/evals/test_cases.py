"""Datasets as files, and cases from real runs and from other files."""

import json

import pytest

from outlast import Caller, ambient, tool
from outlast.core.secrets import MASK
from outlast.evals import dataset_files
from outlast.evals.anonymising import anonymised
from outlast.evals.cases import Case, Inputs
from outlast.evals.importing import cases_in
from tests.evals.conftest import results_of
from tests.kit import refused
from tests.kit.provider import calls

ADA = Caller("ada-1815", "engines-ltd", ["buyer"], {"name": "Lovelace"})
CLEAN = 'message,contains\nWhere is A1?,Tuesday\n"Café, please",5\n'


async def test_a_case_of_a_real_run_passes_and_names_nobody(shop, live, provider):
    @tool(effect="read")
    async def account(email: str) -> str:
        key = (await ambient.secrets.get("bank")).unwrap().reveal()
        return f"{email} is ada-1815 of engines-ltd, card 4111 1111 1111 1111, key {key}"

    (await live.client.secrets.set("bank", "correct-horse-battery")).unwrap()
    await shop.deploy(tools=[*shop.tools, account])
    provider.script(calls("account", {"email": "ada@engines.org"}))
    first = "I am Lovelace, ada@engines.org. My key is correct-horse-battery."
    await shop.serve(first, session="s", caller=ADA)
    run = await shop.serve("Please refund A1.", session="s", caller=ADA)

    dataset = await live.evals.case_of(run.id)
    text = dataset_files.as_yaml("a", dataset.cases)
    for private in ("ada", "engines", "Lovelace", "4111", "horse", run.id):
        assert private not in text
    assert text.count("person1@example.com") == 4
    [result] = await results_of(live, live.evals.run(dataset_files.parse(text, live.directory)))
    assert (result.outcome, result.details.findings) == ("passed", [])
    assert provider.texts()[0].startswith("I am claim-1, person1@example.com.")

    plain = dataset_files.as_yaml("a", (await live.evals.case_of(run.id, redact=False)).cases)
    assert "4111" in plain
    assert not any(private in plain for private in ("ada-1815", "engines-ltd", "horse"))


def test_nothing_hides_in_escapes_numbers_or_claims():
    arguments = json.dumps({"key": 'a "quoted"\nsecret', "customer": 48213, "amount": 500})
    call = {"id": "1", "name": "pay", "arguments": arguments}
    inputs = Inputs(
        messages="I am ada@engines.org",
        history=[{"role": "assistant", "tool_calls": [call]}],
        caller=Caller("48213", claims={"email": "ada@engines.org"}),
    )
    safe = anonymised(inputs, ['a "quoted"\nsecret'], None)
    assert safe.messages[0].content == "I am claim-1@example.com"
    kept = json.loads(safe.history[0].tool_calls[0].arguments)
    assert kept == {"key": MASK, "customer": "user-1", "amount": 500}


async def test_feedback_filters_runs_and_a_bad_run_is_no_model(shop, live, api):
    good, bad = await shop.serve("Hello"), await shop.serve("What is A1?")
    for run, rating in ((good, "negative"), (good, "positive"), (bad, "negative")):
        (await api.post(f"/api/runs/{run.id}/feedback", json={"rating": rating})).raise_for_status()
    for run, rating in ((good, "positive"), (bad, "negative")):
        [found] = (await api.get(f"/api/runs?feedback={rating}")).json()["data"]
        assert (found["id"], len(found["feedback"])) == (run.id, 1)
    assert (await api.post(f"/api/runs/{bad.id}/feedback", json={"rating": 5})).status_code == 400
    assert (await live.evals.case_of(bad.id)).cases[0].evaluators == []
    results = await results_of(live, live.evals.backtest("a", feedback="negative"))
    assert [each.source_id for each in results] == [bad.id]


def test_adding_keeps_what_a_person_has_written(tmp_path):
    written = "# Ours\nagent: a\ncases:\n  # The first\n  - name: 1\n    inputs: no\n"
    (path := tmp_path / "a.yaml").write_text(written)
    more = [Case(name="second", inputs="12:30")]
    assert [dataset_files.add(path, "a", more) for _ in "12"] == [["second"], []]
    assert path.read_text().startswith(written)
    said = [case.inputs.messages[0].content for case in dataset_files.read(path).cases]
    assert said == ["no", "12:30"]

    path.write_text(written := f"{written}evaluators: []\n")
    with refused("dataset_invalid", "does not end with its list of cases"):
        dataset_files.add(path, "a", more)
    assert path.read_text() == written


LAUGHS = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "a.yaml"),
        ("agent: a\ncases: [", "line 2"),
        ("agent: a\ncases: [{name: x, inputs: Hi, expected: Yes}]", "expected: unknown key"),
        ("agent: a\ncases: [{name: x, inputs: Hi}, {name: x, inputs: Ho}]", "two cases"),
        ("agent: a\ncases: [{name: x, inputs: ''}]", "not empty"),
        ("agent: a\ncases: [{name: x, inputs: Hi}]\ncases: [{name: y, inputs: Hi}]", "twice"),
        pytest.param(f"a0: &a0 {'x' * 9999}\n{LAUGHS}", "16 MiB", id="aliases"),
    ],
)
def test_a_bad_dataset_says_why(tmp_path, text, cause):
    with refused("dataset_invalid", cause):
        dataset_files.parse(text, tmp_path / "a.yaml")


def imported(tmp_path, content, name="cases.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return cases_in(tmp_path / name, "a")


ROWS = [
    {"message": "Where is A1?", "contains": "Tuesday"},
    {"message": "Café, please", "contains": "5"},
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", "Our cases\n\nQuestion ; CONTAINS\nWhere is A1?;Tuesday\n;\nCafé, please;5\n"),
        ("a.tsv", "input\tcontains\nWhere is A1?\tTuesday\nCafé, please\t5".encode("utf-16")),
        ("a.csv", f"```csv\n{CLEAN}```\n"),
        ("a.jsonl", "\n\n".join(map(json.dumps, ROWS))),
        ("a.json", json.dumps(ROWS, indent=2)),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_cases(tmp_path, name, content):
    clean = imported(tmp_path, CLEAN)
    assert [case.inputs.messages[0].content for case in clean] == ["Where is A1?", "Café, please"]
    assert imported(tmp_path, content, name) == clean


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "a,b\n1,2", "no column is named"),
        ("a.csv", "message,contains\nOne,two\nHello, you,two", "row 3 has more cells"),
        ("a.csv", "message,contains\n,two", "row 2 has no message"),
        ("a.csv", "message,question\nOne,two", "gives the message twice"),
        ("a.jsonl", '{"message": "One"}\n{"message": ', "line 2"),
    ],
)
def test_an_unclear_file_is_refused(tmp_path, name, content, cause):
    with refused("dataset_invalid", cause):
        imported(tmp_path, content, name)
