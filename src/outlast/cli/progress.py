"""A bar for a run's progress, if a person is watching."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from outlast.cli.output import plain
from outlast.core.codec import Json


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[Json], None]]:
    """Gives a function that takes a run's `progress`, or an event of that type."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    console, is_hidden = Console(stderr=True), not sys.stderr.isatty()
    with progress.Progress(*columns, console=console, transient=True, disable=is_hidden) as bars:
        task = bars.add_task("", total=None, visible=False)

        def show(reported: Json) -> None:
            if reported:
                done, note = reported["done"] or 0, plain(reported["note"] or "")
                bars.update(
                    task, completed=done, total=reported["total"], description=note, visible=True
                )

        yield show
