"""`progress`: how far a run has come, for whoever watches it."""

import math

from outlast.core.errors import UsageError
from outlast.core.events import Progressed
from outlast.core.secrets import masked
from outlast.durable.scope import current

MAX_NOTE = 500


def progress(
    done: float | None = None, total: float | None = None, note: str | None = None
) -> None:
    """Report the run's progress, from workflow code or a step. Outside a run it does nothing.

    It shows in the run's JSON, its events, `outlast run` and the Studio. It is not a step, so it
    can be called often, and adding a call never blocks a waiting run.

    Args:
        done: How much is done, in any unit.
        total: How much there is in all, if that is known.
        note: A few words on what is happening. Only the first 500 characters are kept.
    """
    for amount in (done, total):
        if amount is not None and (type(amount) not in (int, float) or not 0 <= amount < math.inf):
            raise UsageError(f"progress takes numbers from 0, and not {amount!r:.100}.")
    if where := current.get():
        words = None if note is None else masked(str(note))[:MAX_NOTE]
        where.emit(Progressed(done=done, total=total, note=words))
