"""`evals/NAME.yaml`: reading it, and adding cases without touching what a person has written."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.ids import checked_name
from outlast.evals.cases import Case, Dataset
from outlast.services.conventions import EVALS

MAX_BYTES = 16 * 2**20


class _Loader(yaml.SafeLoader):
    """YAML 1.2's scalars, so that a message such as `no` or `12:30`, or a date, stays text."""

    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # For `<<`.

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would keep only the last of two equal keys, and so lose cases."""
        node, seen = super().compose_mapping_node(anchor), set[str]()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} gives {key.value!r} twice.")
            seen.add(str(key.value))
        return node


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?[0-9]+\.[0-9]*([eE][-+]?[0-9]+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def path_of(root: Path, name: str) -> Path:
    return root / EVALS / f"{checked_name('a dataset', name.removesuffix('.yaml'))}.yaml"


def read(path: Path) -> Dataset:
    return parse(_text_of(path), path)


def parse(text: str, path: Path) -> Dataset:
    found = _parsed(text, path)
    named = {"name": path.stem, **found} if isinstance(found, dict) else found
    return Dataset.checked(named, path.name)


def as_yaml(agent: str, cases: Sequence[Case]) -> str:
    return _dumped({"agent": agent, "cases": _plain(cases)})


def add(path: Path, agent: str, cases: Sequence[Case]) -> list[str]:
    """Append the cases that it lacks, so that its comments stay, and return their names."""
    if path.exists():
        before, text = _parsed(_text_of(path), path), _text_of(path).rstrip("\n") + "\n"
        if not isinstance(before, dict) or before.get("agent") != agent:
            raise OutlastError("dataset_invalid", f"{path.name} is not for the agent '{agent}'.")
        known = {str(each.get("name")): each for each in before.get("cases") or ()}
        if not (cases := [case for case in cases if not _is_among(case, known)]):
            return []
        first = re.search(r"^cases:.*\n(?:\s*(?:#.*)?\n)*?( *)- ", text, re.MULTILINE)
        text = re.sub(r"^cases: *\[\] *$", "cases:", text, flags=re.MULTILINE)
        text += textwrap.indent(_dumped(_plain(cases)), first[1] if first else "")
        whole = before | {"cases": [*(before.get("cases") or ()), *_plain(cases)]}
    else:
        text, whole = as_yaml(agent, cases), {"agent": agent, "cases": _plain(cases)}
    Dataset.checked(whole, path.name)
    try:
        is_whole = _parsed(text, path) == whole
    except OutlastError:
        is_whole = False
    if not is_whole:
        problem = f"Nothing was added, because {path.name} does not end with its list of cases."
        raise OutlastError("dataset_invalid", problem)
    path.parent.mkdir(exist_ok=True)
    (partial := path.with_suffix(".partial")).write_text(text, encoding="utf-8")
    partial.replace(path)
    return [case.name for case in cases]


def _is_among(case: Case, known: Mapping[str, Json]) -> bool:
    """A name of our making says where the case came from, so it is the same even if edited."""
    is_ours = re.fullmatch(r"case-[0-9a-f]{8}", case.name)
    return case.name in known and bool(is_ours or _plain([case]) == [known[case.name]])


def _plain(cases: Sequence[Case]) -> list[Json]:
    return [case.model_dump(mode="json", exclude_defaults=True) for case in cases]


def _dumped(data: Json) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=100)


def _text_of(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _too_large(path)
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise OutlastError("dataset_invalid", f"{path} cannot be read: {cause}.") from None


def _parsed(text: str, path: Path) -> Json:
    try:
        found, size = yaml.load(text, _Loader), 0
        for piece in json.JSONEncoder().iterencode(found):  # Aliases can multiply a small file.
            if (size := size + len(piece)) > MAX_BYTES:
                raise _too_large(path)
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        cause = str(error).replace('"<unicode string>", ', "")
        raise OutlastError("dataset_invalid", f"{path.name}: {cause}") from None
    return found


def _too_large(path: Path) -> OutlastError:
    return OutlastError("dataset_invalid", f"{path.name} may have 16 MiB. Split it.")
