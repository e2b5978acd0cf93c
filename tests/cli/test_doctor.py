import json

from tests.kit import copy_example, write
from tests.kit.servers import outlast


def examined(shop, env=None):
    done = outlast("doctor", "--json", cwd=shop, env=env)
    problems = [f for f in json.loads(done.stdout)["data"] if f["status"] == "problem"]
    assert (done.returncode, "hunter2" in done.stdout) == (int(bool(problems)), False)
    return {finding["topic"]: finding["detail"] for finding in problems}


def test_the_doctor_names_what_is_missing_and_writes_nothing(tmp_path, provider):
    shop = copy_example("support", tmp_path)
    assert "MODEL_PROVIDER_API_KEY" in examined(shop)["model default"]
    assert [*examined(shop, provider.env)] == ["your tables"]
    nowhere = {"OUTLAST_DATABASE_URL": f"postgresql://a:hunter2@/db?host={tmp_path}"}
    assert [*examined(shop, provider.env | nowhere)] == ["database", "secret key"]
    assert "oops.py" in examined(write(shop, {"workflows/oops.py": "def"}))["workspace"]
    assert ((shop / ".outlast").exists(), provider.requests) == (False, [])


def test_the_doctor_is_content_once_its_advice_is_followed(tmp_path, provider):
    shop = copy_example("support", tmp_path)
    assert outlast("db", "upgrade", cwd=shop).returncode == 0
    assert examined(shop, provider.env) == {}
