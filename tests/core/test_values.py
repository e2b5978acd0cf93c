import dataclasses
import subprocess
import sys
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from outlast.core.codec import Codec, check_depth, dumps, loads
from outlast.core.durations import seconds
from outlast.core.failures import Failure
from outlast.core.fingerprints import fingerprint
from tests.kit import refused

any_text = st.text(st.characters(), max_size=20)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | any_text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(any_text, inner, max_size=4),
)


@given(json_values)
def test_stored_json_is_ascii_and_stable(value):
    encoded = Codec(object, "A value").encode(value)
    assert dumps(encoded).isascii()
    assert loads(dumps(encoded)) == encoded


def test_deep_or_shapeless_values_are_refused():
    deep = []
    for _ in range(101):
        deep = [deep]
    with refused("value_too_large", "deeper than 100"):
        check_depth(deep, "A value")
    with refused("value_invalid", "no JSON form"):
        Codec(object, "A value").encode(object())


@pytest.mark.parametrize(
    ("given_", "length"),
    [
        ("24h", 86_400),
        ("1h 30M", 5_400),
        (" 2 days ", 172_800),
        ("90", 90),
        (1.5, 1.5),
        (timedelta(minutes=1), 60),
    ],
)
def test_durations_as_people_write_them(given_, length):
    assert seconds(given_) == length


@pytest.mark.parametrize("given_", ["", "soon", "1mo", "-1h", "1h30", -1, float("nan")])
def test_what_is_no_duration(given_):
    with pytest.raises(ValueError, match="duration"):
        seconds(given_)


def test_a_new_optional_field_changes_no_fingerprint():
    class Old(BaseModel):
        id: int

    class New(Old):
        note: str = ""

    Wide = dataclasses.make_dataclass("Wide", [("id", int), ("note", str, "")])
    assert fingerprint(Old(id=1)) == fingerprint(New(id=1)) == fingerprint(Wide(1))
    assert fingerprint(Old(id=1)) != fingerprint(New(id=1, note="x"))


@pytest.mark.parametrize(
    "error",
    [
        KeyError("k"),
        FileNotFoundError(2, "No such file", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"),
        subprocess.CalledProcessError(3, ["ls"]),
        ExceptionGroup("several", [ValueError("a"), TimeoutError()]),
    ],
)
def test_an_exception_keeps_its_class_and_text(error):
    rebuilt = Failure.model_validate(loads(dumps(Failure.of(error)))).exception()
    assert isinstance(rebuilt, type(error))
    assert str(rebuilt) == str(error)


def test_an_exception_whose_class_is_gone_comes_back_as_its_base():
    failure = Failure(classes=["gone:Declined", "builtins:ValueError"], message="no", args=["no"])
    assert repr(failure.exception()) == "ValueError('no')"


IMPORTING = """
import os, sys
# These have their own variables.
import pydantic.main, pydantic.type_adapter, subprocess, sysconfig, zoneinfo

read = []
class Watched(dict):
    def __getitem__(self, name):
        read.append(name)
        return super().__getitem__(name)
    def get(self, name, default=None):
        read.append(name)
        return super().get(name, default)
os.environ = Watched(os.environ)

from outlast import Agent, ambient, create_client, step, tool, transaction, workflow
assert create_client().contract is None and ambient.contract is None
heavy = set("sqlalchemy openai fastapi httpx2 pydantic_settings obstore cryptography".split())
print(heavy & set(sys.modules), [name for name in read if not name.startswith("PYDANTIC_")])
"""


@pytest.mark.process
def test_the_authoring_names_load_nothing_heavy_and_read_no_variable():
    assert subprocess.check_output([sys.executable, "-c", IMPORTING], text=True) == "set() []\n"
