"""Printing for people and for scripts. Text from users and models is printed as plain text."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from outlast.core.codec import Json
from outlast.core.errors import OutlastError

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Owner = Annotated[str | None, typer.Option("--agent", help="This agent's, not the workspace's.")]
Tenant = Annotated[str | None, typer.Option("--tenant", help="For this tenant.")]
User = Annotated[str | None, typer.Option("--user", help="For this person.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {
    **dict.fromkeys(("completed", "answered", "approved", "confirmed"), "green"),
    **dict.fromkeys(("failed", "blocked", "outcome unknown", "refused", "cut off"), "red"),
    **dict.fromkeys(("waiting", "pending", "retrying"), "yellow"),
    **dict.fromkeys(("running", "queued"), "cyan"),
}


def plain(text: str) -> str:
    """Escape control characters, so that the text cannot send commands to a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "", *, end: str = "\n") -> None:
    print(plain(text), end=end, flush=True)


def complain(error: OutlastError) -> None:
    if "--json" in sys.argv:
        print_json({"error": {"code": error.code, "message": error.message}})
    print(plain(f"Error: {error.message}"), file=sys.stderr, flush=True)


def print_json(data: Json) -> None:
    print(json.dumps(data, indent=2))


def report(data: Json, as_json: bool, text: str) -> None:
    """Print a command's result: `data` as JSON for a script, or `text` for a person."""
    if as_json:
        print_json(data)
    else:
        say(text)


def listing(page: Json, as_json: bool, columns: Mapping[str, str], empty: str) -> None:
    """Print a page of results. `columns` maps each heading to the field that it shows."""
    if as_json:
        print_json(page)
        return
    rows = [[_cell(name, row[name]) for name in columns.values()] for row in page["data"]]
    table(list(columns), rows, empty=empty)
    if page["next_cursor"]:
        say(f"More: --cursor {page['next_cursor']}")


def _cell(name: str, value: Json) -> str:
    is_time = name == "at" or name.endswith("_at")
    return local_time(value) if is_time else " ".join(compact(value, 70).split())


def headed(*names: str) -> dict[str, str]:
    return {name.upper(): name for name in names}


def compact(value: Json, limit: int | None = None) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if limit is None or len(text) <= limit else f"{text[: limit - 3]}..."


def local_time(moment: str | None) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "") -> None:
    """Print a table. The first column is never wrapped, so that an id can be copied."""
    from rich.console import Console  # A server or a worker never needs these.
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, show_header=any(headers), header_style="bold")
    for position, header in enumerate(headers):
        grid.add_column(header, no_wrap=position == 0, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(plain(str(cell)), style=_COLOURS.get(str(cell), "")) for cell in row))
    if grid.row_count:
        console = Console(width=None if sys.stdout.isatty() else 1_000)
        with console.capture() as captured:
            console.print(grid)
        print("\n".join(line.rstrip() for line in captured.get().splitlines()))
    elif empty:
        say(empty)


def fields(**values: object) -> None:
    rows = [(name.replace("_", " "), value) for name, value in values.items() if value]
    table(("", ""), rows)


def parse_json(text: str, option: str) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        problem = f"""{option} is not JSON ({error}). Quote it like this: '{{"name": "value"}}'"""
        raise OutlastError("request_invalid", problem) from None


def read_text(file: Path | None) -> str:
    """Read the text of a file, or of stdin if `file` is None."""
    try:
        return (file.read_bytes() if file else sys.stdin.buffer.read()).decode("utf-8-sig")
    except UnicodeDecodeError:
        problem = "it is not UTF-8. Save it in that encoding"
    except OSError as error:
        problem = str(error.strerror)
    raise OutlastError("request_invalid", f"{file or 'The input'} cannot be read: {problem}.")
