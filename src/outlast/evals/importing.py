"""Cases from a CSV or JSON Lines file."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.documents.files import DocumentFile
from outlast.documents.separated import rows_of
from outlast.evals.cases import Case, Dataset
from outlast.evals.dataset_files import MAX_BYTES

_COLUMNS = {
    "message": ("message", "messages", "input", "inputs", "question", "prompt", "query"),
    "expected": ("expected", "expected_output", "expected_answer", "answer", "output"),
    "name": ("name", "case", "id"),
    "tools": ("tools", "expected_tools"),
    **{name: (name,) for name in ("contains", "pattern", "judge", "user", "tenant")},
}
_FENCE = re.compile(r"```\w*")
"""What stands around a table that was copied from a chat."""
_MEANING = {spelling: name for name, spellings in _COLUMNS.items() for spelling in spellings}


def cases_in(path: Path, agent: str) -> list[Case]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _invalid(path, "it may have 16 MiB")
        file = DocumentFile(path.name, path.read_bytes())
    except OSError as error:
        raise _invalid(path, f"it cannot be read ({error.strerror})") from None
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    rows = [*(_objects(path, file) if is_json else _records(path, file))]
    if file.warnings:
        raise _invalid(path, file.warnings[0].partition(". ")[0])
    cases = [_case(path, place, row) for place, row in rows]
    unique = [*{json.dumps(case, sort_keys=True): case for case in cases}.values()]
    return Dataset.checked({"agent": agent, "cases": unique}, path.name).cases


def _objects(path: Path, file: DocumentFile) -> Iterator[tuple[str, Json]]:
    """One on each line, or all in a list, however either is indented."""
    text, at, decoder = file.text(), 0, json.JSONDecoder()
    while start := re.compile(r"[^\s,]").search(text, at):
        try:
            found, at = decoder.raw_decode(text, start.start())
        except (json.JSONDecodeError, RecursionError) as error:
            raise _invalid(path, f"it is not JSON: {error}") from None
        for each in found if isinstance(found, list) else [found]:
            if not isinstance(each, dict):
                raise _invalid(path, f"{each!r:.60} is not an object")
            yield f"the object {json.dumps(each):.60}", each


def _records(path: Path, file: DocumentFile) -> Iterator[tuple[str, Json]]:
    rows = [(n, [*map(str.strip, row)]) for n, row in enumerate(rows_of(file), 1)]
    rows = [
        (number, row) for number, row in rows if any(row) and not _FENCE.fullmatch("".join(row))
    ]
    heads = (at for at, (_, row) in enumerate(rows) if "message" in map(_meaning, row))
    if (at := next(heads, None)) is None:
        raise _invalid(path, f"no column is named one of {', '.join(_COLUMNS['message'])}")
    header = rows[at][1]
    if len({*filter(None, header)}) < len([*filter(None, header)]):
        raise _invalid(path, "two columns have the same name")
    for number, row in (each for each in rows[at + 1 :] if each[1] != header):
        if any(row[len(header) :]):
            raise _invalid(path, f"row {number} has more cells than the header")
        yield (
            f"row {number}",
            {k or f"column {n}": v for n, (k, v) in enumerate(zip(header, row, strict=False), 1)},
        )


def _meaning(heading: str) -> str | None:
    return _MEANING.get(re.sub(r"[\s_-]+", "_", heading.strip(" :").lower()))


def _case(path: Path, place: str, row: Mapping[str, Json]) -> Json:
    if isinstance(row.get("inputs"), dict):
        return {"name": f"case-{digest(json.dumps(row))[:8]}", **row}
    known, metadata = dict[str, Json](), dict[str, Json]()
    for heading, value in row.items():
        if (meaning := _meaning(heading)) in known:
            raise _invalid(path, f"{place} gives the {meaning} twice, once as {heading!r}")
        if value not in ("", None):
            (known if meaning else metadata)[meaning or heading] = value
    if "message" not in known:
        raise _invalid(path, f"{place} has no message")
    user, tenant = (str(known[key]) if key in known else None for key in ("user", "tenant"))
    whose = {"caller": {"user": user, "tenant": tenant}} if user else {"tenant": tenant}
    tools = known.get("tools", [])
    tools = re.findall(r"[\w-]+", tools) if isinstance(tools, str) else tools
    message = (
        known["message"] if isinstance(known["message"], list | dict) else str(known["message"])
    )
    contains = {"value": str(known.get("contains")), "case_sensitive": False, "as_strings": True}
    evaluators = {
        "contains": {"Contains": contains},
        "pattern": {"Matches": known.get("pattern")},
        "judge": {"Judge": known.get("judge")},
        "tools": {"ToolCorrectness": {"expected_tools": tools, "allow_extra": True}},
    }
    return {
        "name": str(known.get("name", f"case-{digest(json.dumps(known, sort_keys=True))[:8]}")),
        "inputs": {
            "messages": message,
            **whose,
            "tools": [{"name": n, "result": "Done."} for n in tools],
        },
        "expected_output": known.get("expected"),
        "evaluators": [spec for key, spec in evaluators.items() if key in known],
        "metadata": metadata or None,
    }


def _invalid(path: Path, cause: str) -> OutlastError:
    return OutlastError("dataset_invalid", f"Nothing was imported from {path.name}: {cause}.")
