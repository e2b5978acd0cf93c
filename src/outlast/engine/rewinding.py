"""Taking calls out of a journal so that they happen again, which is how runs retry and fork."""

from collections.abc import Collection

from outlast.core.journal import Cancelled, Dropped, Entry, History, Outcome, Patched, Started
from outlast.durable.body import Body, Program, between_tasks
from outlast.durable.commands import Pause


async def without(program: Program, history: History, call_ids: Collection[str]) -> list[Entry]:
    """The journal as it would be had these calls not been made yet.

    What followed from them goes too, such as a clean-up after a failure. What merely came later,
    such as a parallel step's result, stays and is not repeated.
    """

    def forgotten(entry: Entry) -> bool:
        if isinstance(entry, Cancelled | Patched):
            return isinstance(entry, Cancelled)
        return entry.call.id in call_ids

    journal = history.journal
    cut = next((n for n, entry in enumerate(journal) if forgotten(entry)), len(journal))
    while cut and isinstance(journal[cut - 1], Dropped):
        cut -= 1
    # Every patch stays, wherever it stands: replay looks for them in the whole journal.
    kept = [*journal[:cut], *(entry for entry in journal[cut:] if isinstance(entry, Patched))]
    later = [e for e in journal[cut:] if isinstance(e, Started | Outcome) and not forgotten(e)]
    body = Body(program, history.origin)

    def sift() -> list[Entry]:
        body.unread = len(later)
        body.replay(kept)
        for entry in later:
            body.unread -= 1
            if entry.call.id in body.pending and not body.finished:
                body.apply(entry)
                kept.append(entry)
        kept.extend(body.patches)
        reopened = {id for id, command in body.pending.items() if isinstance(command, Pause)}
        return [e for e in kept if isinstance(e, Cancelled | Patched) or e.call.id not in reopened]

    try:
        result: list[Entry] = await between_tasks(sift)
        return result
    finally:
        await between_tasks(body.close)
