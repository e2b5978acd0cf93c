"""Outlast against its targets: `python -m benchmarks [--postgres] [--only GROUP]`.

Each figure is a ratio of two measurements from this one run. Every measurement gets a process and
a database of its own.
"""

import argparse
import asyncio
import contextlib
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks import (
    alone,
    chat,
    fleet,
    flow,
    latency,
    load,
    on_temporal,
    ours,
    protocols,
    rag,
    reading,
    scaling,
    studio,
    values,
    waiting,
    yardstick,
)
from tests.kit.postgres import Postgres, find_binaries
from tests.kit.release import RELEASE
from tests.kit.s3 import SeaweedFS, find_weed
from tests.kit.stand_ins import STAND_INS
from tests.kit.temporal import Temporal, find_temporal

ROUNDS = 3
WAITING_RUNS = 1_000_000
BEFORE_FLOW_CONTROL = "521bdb5"


def report(name, figures, value, target, *, at_least=False):
    is_met = value >= target if at_least else value <= target
    print(
        f"| {name} | {figures} | {value:.3f} | {target} | {'met' if is_met else 'MISSED'} |",
        flush=True,
    )
    return is_met


def against_dbos(new_database, name, scenario, count, target):
    rounds = [
        [alone(getattr(side, scenario), new_database(), count) for side in (ours, yardstick)]
        for _ in range(ROUNDS)
    ]
    mine, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    return report(
        name, f"{mine * 1000:.0f} ms against {theirs * 1000:.0f} ms", mine / theirs, target
    )


def against_commit(new_database, name, commit, scenario, count, target):
    rounds = [
        [values.seconds(new_database(), side, scenario, count) for side in (None, commit)]
        for _ in range(11)
    ]
    now, before = map(statistics.median, zip(*rounds, strict=True))
    return report(name, f"{now * 1000:.0f} ms against {before * 1000:.0f} ms", now / before, target)


def waiting_runs(new_database):
    alone(waiting.park, empty := new_database(), 0)  # So that neither worker has to migrate.
    alone(waiting.park, crowded := new_database(), WAITING_RUNS)
    name = f"{WAITING_RUNS:,} waiting runs"
    starts = [[alone(waiting.start, url) for url in (crowded, empty)] for _ in range(11)]
    full, none = map(statistics.median, zip(*starts, strict=True))
    times = f"{full * 1000:.0f} ms against {none * 1000:.0f} ms with none"
    yield report(f"{name}: start", times, full / none, 1.1)
    (memory, cpu), (empty_memory, empty_cpu) = (alone(waiting.idle, u) for u in (crowded, empty))
    megabytes = f"{memory / 2**20:.1f} MiB against {empty_memory / 2**20:.1f} MiB with none"
    yield report(f"{name}: memory", megabytes, memory / empty_memory, 1.1)
    yield report(f"{name}: memory in MiB", "", memory / 2**20, 100)
    yield report(f"{name}: share of a core", f"{cpu:.2%} against {empty_cpu:.2%}", cpu, 0.005)


def delays(new_database):
    commit = alone(latency.commit, new_database())
    count = alone(latency.commits_per_message, new_database())
    answer = alone(latency.answer_to_step, new_database())
    served, bare = alone(latency.first_token, new_database())
    for name, figures in {
        "Commits for a message": f"{count:g}, and the machine makes {1 / commit:,.0f} a second",
        "From an answer to the next step": f"{answer * 1000:.1f} ms",
        "The first token": f"{served * 1000:.1f} ms against {bare * 1000:.1f} ms without us",
    }.items():
        print(f"| {name} | {figures} | | | |", flush=True)
    if new_database().startswith("postgres"):
        usual, worst = alone(latency.remote_text, new_database())
        name = "Milliseconds until another process has a token, at the 99th percentile"
        yield report(name, f"the median is {usual * 1000:.0f}", worst * 1000, 50)


def translating(new_database):
    for name in STAND_INS:
        message, token = protocols.costs(new_database(), name)
        figures = f"{message * 1e3:.1f} ms a message, and {token * 1e6:.0f} µs a token"
        print(f"| CPU on the protocol of {name} | {figures} | | | |", flush=True)
    return []


def remembering(new_database):
    before, after = alone(ours.memory, new_database(), 100_000)
    sizes = f"{after / 2**20:.0f} MiB against {before / 2**20:.0f} MiB at the start"
    yield report("Memory after 100,000 runs", sizes, after / before, 1.5)


def streaming(new_database):
    s3 = SeaweedFS(weed) if (weed := find_weed()) else None
    try:
        for place, env in {"a folder": {}, **({"S3": s3.env()} if s3 else {})}.items():
            added = alone(ours.stream, new_database(), env, 2**30) / 1e6
            yield report(
                f"1 GiB up and down, on {place}", f"{added:.0f} MB added, of 100", added / 100, 1
            )
    finally:
        if s3:
            s3.remove()


def chatting(new_database):
    short, long = alone(chat.storage, new_database(), (100, 1_000))
    sizes = f"{long / 1_000:,.0f} bytes each, against {short / 100:,.0f} at 100"
    yield report("Storage for 1,000 messages of a session", sizes, long / short / 10, 1.1)
    failed, seconds = alone(chat.streams, new_database(), 200)
    yield report("200 streams at once", f"{failed} failed, in {seconds:.1f} s", failed / 200, 0)


def browsing(new_database):
    few, many = alone(studio.run_list, new_database(), (100, 100_000))
    times = f"{many * 1000:.0f} ms against {few * 1000:.0f} ms with 100"
    yield report("The Studio's list of 100,000 runs", times, many / few, 2)
    short, long = alone(studio.run_page, new_database(), (200, 2_000))
    times = f"{long * 1000:.0f} ms against {short * 1000:.0f} ms with 200"
    yield report("A run of 2,000 steps, in Chromium", times, long / short, 3)


def working(new_database):
    with tempfile.TemporaryDirectory() as folder:
        one, two = (asyncio.run(scaling.throughput(new_database(), folder, n)) for n in (1, 2))
    rates = f"{two:.1f} runs a second against {one:.1f} with one"
    yield report(
        "Two workers, on runs that compute for 20 ms", rates, two / one, 1.5, at_least=True
    )


def stepping(new_database):
    target = 0.6 if new_database().startswith("postgres") else 0.4
    yield against_dbos(new_database, "1,000 steps in a row", "sequential", 1_000, target)
    floor = alone(latency.commit, new_database())
    print(f"| 1,000 commits of the bare driver | {floor * 1e6:.0f} ms | | | |", flush=True)
    target = 0.5 if new_database().startswith("postgres") else 1
    yield against_dbos(new_database, "2,000 runs of one step, 200 at once", "many", 2_000, target)
    yield against_dbos(new_database, "500 steps at once", "parallel", 500, 1.3)
    yield against_dbos(new_database, "Waking a run of 1,000 steps", "wake", 1_000, 0.25)


def carrying(new_database):
    for kind, scenario in (("plain JSON", "sequential"), ("a model", "with_models")):
        name = f"1,000 steps that return {kind}"
        yield against_commit(new_database, name, RELEASE, scenario, 1_000, 1.1)


def queueing(new_database):
    def compared(name, crowded, empty, target):
        times = f"{crowded * 1000:.1f} ms against {empty * 1000:.1f} ms"
        return report(name, times, crowded / empty, target)

    empty = alone(flow.beside_a_batch, new_database(), 0, 0)
    for seconds in (5, 20):
        crowded = alone(flow.beside_a_batch, new_database(), 5_000, seconds)
        for name, *times in zip(("A chat reply", "A small tenant"), crowded, empty, strict=True):
            yield compared(f"{name}, beside 5,000 runs that wait {seconds} s", *times, 2)
    times = (alone(flow.claim, new_database(), count) for count in (100_000, 0))
    yield compared("A claim, with 100,000 runs held back", *times, 1.5)
    name = "100 runs that use no flow control"
    yield against_commit(new_database, name, BEFORE_FLOW_CONTROL, "short_runs", 100, 1.05)


def folding(new_database):
    few, many = alone(chat.views, new_database(), (100, 10_000))
    times = f"{many * 1000:.1f} ms against {few * 1000:.1f} ms over 100"
    yield report("A view over 10,000 facts, after one more", times, many / few, 2)


def searching(new_database):
    small, _, _ = alone(rag.scale, new_database(), 10_000)
    large, mine, bare = alone(rag.scale, new_database(), 100_000)
    times = f"{large:.1f} s against {small:.1f} s for 10,000"
    yield report("Ingesting 100,000 chunks, for each chunk", times, large / small / 10, 1.5)
    times = f"{mine * 1000:.0f} ms against {bare * 1000:.0f} ms"
    yield report("A hybrid search of 100,000 chunks", times, mine / bare, 3)


def parsing(new_database):
    for name in reading.GROWING:
        few, many = alone(reading.growth, name)
        times = f"{many * 1000:.0f} ms against {few * 1000:.0f} ms"
        yield report(f"Ten times as much in {name}", times, many / few, 15)
    with tempfile.TemporaryDirectory() as folder:
        for name in reading.LARGE:
            alone(reading.save, name, folder)
        costs = {name: alone(reading.cost, name, folder) for name in reading.LARGE}
        plain_seconds, plain_size = costs.pop("97 MiB.txt")
        for name, (seconds, size) in costs.items():
            times = f"{seconds:.2f} s against {plain_seconds:.2f} s for 97 MiB of text"
            yield report(f"Time for {name}", times, seconds / plain_seconds, 2)
            sizes = f"{size / 1e6:.0f} MB against {plain_size / 1e6:.0f} MB"
            yield report(f"Memory for {name}", sizes, size / plain_size, 2)
        print(f"| The command, on 1,000 files | {reading.command(folder, 1_000):.1f} s | | | |")


def ranking(new_database, folder, reranker):
    searches = [("keyword", "", "", 0.37), ("hybrid", rag.LOCAL, "", 0.42)]
    searches += [("reranked", rag.LOCAL, reranker, 0.45)] if reranker else []
    for name, model, second, target in searches:
        score = alone(rag.quality, new_database(), folder, model, second)
        yield report(f"nDCG@10, {name}", folder.name, score, target, at_least=True)


def loading(new_database):
    early, late = alone(load.wakes, new_database(), (100, 1_000))
    times = f"{late * 1000:.1f} ms against {early * 1000:.1f} ms after 100"
    yield report("CPU for a wake after 1,000 wakes", times, late / early, 1.5)
    rate, idle = alone(load.idle_streams, new_database(), 200)
    yield report("Statements a second for 200 idle streams", f"{idle:.1f} with none", rate, 30)
    now, before = (alone(load.stall, new_database(), old) for old in (False, True))
    times = f"{now * 1000:.0f} ms against {before * 1000:.0f} ms in the last release"
    yield report("/health, while 18 MB are refused", times, now / before, 0.1)


def dispatching(new_database):
    if not new_database().startswith("postgres"):
        return
    with contextlib.ExitStack() as exits:
        exits.callback((server := Temporal(find_temporal())).remove)
        yield from _steps_on_temporal(new_database, server)
        for name, env in {"the database": dict, "Temporal": server.env}.items():
            took = alone(fleet.activation, new_database(), env())
            print(f"| A run of one step, on {name} | {took * 1000:.0f} ms | | | |", flush=True)
            costs = [alone(fleet.statements, new_database(), env(), n) for n in (1, 4, 10)]
            counts = ", ".join(f"{c.per_run:.1f} and {c.idle:.1f} a second" for c in costs)
            title = f"Statements for a run, and idle, on {name} with 1, 4 and 10 workers"
            yield report(title, counts, costs[-1].per_run / costs[0].per_run, 1.3)
            for steps, runs in ((1, 500), (101, 50)):
                log, kept = alone(fleet.written, new_database(), env(), steps, runs)
                sizes = f"{log:,.0f} of log, and {kept:,.0f} stored"
                print(f"| Bytes for {steps} steps, on {name} | {sizes} | | | |", flush=True)


def _steps_on_temporal(new_database, server):
    rounds = [
        [alone(ours.sequential, new_database(), 1_000, env) for env in (server.env(), {})]
        for _ in range(5)
    ]
    mine, default = map(statistics.median, zip(*rounds, strict=True))
    native = alone(on_temporal.sequential, server.address, 1_000)
    for name, theirs, target in (("the default", default, 1.2), ("Temporal itself", native, 0.25)):
        times = f"{mine * 1000:.0f} ms against {theirs * 1000:.0f} ms"
        yield report(f"1,000 steps on Temporal, against {name}", times, mine / theirs, target)


GROUPS = {
    "steps": stepping,
    "values": carrying,
    "waiting": waiting_runs,
    "latency": delays,
    "protocols": translating,
    "memory": remembering,
    "objects": streaming,
    "chat": chatting,
    "studio": browsing,
    "workers": working,
    "fleet": dispatching,
    "load": loading,
    "flow": queueing,
    "rag": searching,
    "reading": parsing,
    "views": folding,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="instead of SQLite")
    parser.add_argument("--only", choices=GROUPS, action="append")
    parser.add_argument("--judged", type=Path, metavar="FOLDER", help="only rank this collection")
    parser.add_argument("--reranker", metavar="MODEL", help="also rank it with this model")
    options = parser.parse_args()
    groups = [GROUPS[name] for name in options.only or GROUPS]
    if options.judged:
        groups = [lambda new_database: ranking(new_database, options.judged, options.reranker)]
    server = Postgres(find_binaries(), durable=True) if options.postgres else None
    with tempfile.TemporaryDirectory() as folder:
        if server:  # Processes that share a database must share its objects.
            os.environ["OUTLAST_STORAGE_URL"] = Path(folder).as_uri()

        def new_database():
            file = Path(tempfile.mkdtemp(dir=folder), "bench.db")
            return server.new_database() if server else f"sqlite:///{file}"

        print("| Scenario | Measured | Ratio | Target | |\n|---|---|---|---|---|")
        try:
            met = [ok for group in groups for ok in group(new_database)]
        finally:
            if server:
                server.remove()
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
