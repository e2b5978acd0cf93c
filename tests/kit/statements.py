"""Counting the statements that runtimes send to their databases."""

import contextlib

import sqlalchemy as sa


@contextlib.contextmanager
def statements(*runtimes):
    """Gives a list that grows with each statement. `BEGIN` is among them, but not its end."""
    sent, engines = [], [runtime.platform.store.engine for runtime in runtimes]

    def note(connection, cursor, statement, *rest):
        sent.append(statement)

    for engine in engines:
        sa.event.listen(engine, "after_cursor_execute", note)
    try:
        yield sent
    finally:
        for engine in engines:
            sa.event.remove(engine, "after_cursor_execute", note)
