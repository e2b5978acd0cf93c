"""People's feedback, which is kept with its run and so is erased and pruned with it."""

from outlast.core.feedback import Feedback
from outlast.core.runs import Run
from outlast.db.transaction import Tx
from outlast.engine.store import runs

MAX_PEOPLE = 20


def give(tx: Tx, run_id: str, given: Feedback) -> Run:
    """It replaces what the same person has said before."""
    earlier = runs.get(tx, run_id, for_update=True).feedback
    every = [*(each for each in earlier if each.by != given.by), given][-MAX_PEOPLE:]
    rating = "negative" if any(each.rating == "negative" for each in every) else "positive"
    runs.update(tx, run_id, feedback=every, rating=rating)
    return runs.get(tx, run_id)
