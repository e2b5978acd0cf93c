"""The tables of evals and their results. A row goes when its eval's run or its source run does."""

from sqlalchemy import Column, Float, ForeignKey, Index, Integer, Table

from outlast.db import partitions
from outlast.db.columns import JsonText, Label, Prose, Serial
from outlast.db.tables import metadata


def _run() -> ForeignKey:
    return ForeignKey("outlast_runs.id", ondelete="CASCADE")


evals = Table(
    "outlast_evals",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Label, _run(), nullable=False, unique=True),
    # Of its dataset. A backtest has none.
    Column("name", Label),
    Column("agent", Label, nullable=False),
    Column("prompt_key", Label),
    Column("prompt", Integer),
    Column("model", Label),
    Column("repeat", Integer, nullable=False),
    Column("budget", Label, nullable=False),
    Column("max_cost", Float),
)

# One row for each trial, from the eval's start. So the eval's own journal holds nobody's data.
results = Table(
    "outlast_eval_results",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("eval_id", Label, _run(), nullable=False),
    Column("name", Prose, nullable=False),
    # Either the real run that it repeats, or a dataset's case.
    Column("source_id", Label, _run()),
    Column("definition", JsonText),
    Column("outcome", Label),
    Column("usd", Float),
    Column("details", JsonText),
    *partitions.columns(),
    Index("outlast_eval_results_by_eval", "eval_id"),
    Index("outlast_eval_results_by_source", "source_id"),
)
