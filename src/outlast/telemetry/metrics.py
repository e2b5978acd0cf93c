"""What is counted and timed."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import get_args

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from outlast.core.errors import OutlastError
from outlast.core.messages import Cost
from outlast.core.runs import UNFINISHED, WaitKind
from outlast.db.database import Database
from outlast.db.transaction import Tx
from outlast.engine.store import stats

_SECONDS = [0.01 * 2**n for n in range(17)]
_TOKENS = [float(4**n) for n in range(12)]


class Metrics:
    def __init__(self, meter: Meter, database: Database) -> None:
        def gauge(
            name: str, by: str, values: Iterable[str], count: Callable[[Tx], Counter[str]]
        ) -> None:
            def observe(_: CallbackOptions) -> Iterator[Observation]:
                with contextlib.suppress(OutlastError):
                    counts = database.read_blocking(count)
                    yield from (Observation(counts[value], {by: value}) for value in values)

            meter.create_observable_gauge(name, [observe])

        gauge("outlast.runs.unfinished", "outlast.run.status", UNFINISHED, stats.unfinished_runs)
        gauge("outlast.waits.open", "outlast.wait.kind", get_args(WaitKind), stats.open_waits)
        histogram = meter.create_histogram
        self.ended = meter.create_counter("outlast.runs.ended")
        self.step_time = histogram(
            "outlast.step.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._model_time = histogram(
            "gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._tokens = histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKENS
        )
        self._cost = meter.create_counter("outlast.cost", "USD")

    def model_call(self, labels: Mapping[str, str], cost: Cost, seconds: float) -> None:
        self._model_time.record(seconds, labels)
        for kind, count in (("input", cost.tokens.input), ("output", cost.tokens.output)):
            self._tokens.record(count, {**labels, "gen_ai.token.type": kind})
        self._cost.add(cost.usd or 0, labels)
