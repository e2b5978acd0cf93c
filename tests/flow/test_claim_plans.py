"""A claim must not read the runs that are waiting or held back, however many there are."""

import pytest
import sqlalchemy as sa

from outlast.engine.store import claims, dispatches


async def test_sqlite_begins_each_search_for_work_with_the_wake_times(live):
    def plans(tx):
        sent, anything, now = [], claims.Eligibility([], None, []), live.platform.clock.now()
        sa.event.listen(tx, "before_cursor_execute", note := lambda *call: sent.append(call[2:4]))
        tx.execute(claims._survey(False), vars(anything) | {"now": now}).all()
        claims.due_queues(tx, anything, None, now)
        for queue in (None, claims.Queue(1, None, "a")):
            claims.claim(tx, "worker", anything, 1, now, queue)
        sa.event.remove(tx, "before_cursor_execute", note)
        explained = (tx.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", given) for sql, given in sent)
        return [row[3] for rows in explained for row in rows]

    steps = await live.platform.store.write(plans)
    of_runs, of_leases = ([s for s in steps if f" outlast_{t} " in s] for t in ("runs", "leases"))
    assert (len(of_runs) >= 4, len(of_leases) >= 4) == (True, True)
    assert all("wake_at" in step for step in of_runs), of_runs
    assert all("(run_id=?)" in step for step in of_leases), of_leases


@pytest.mark.contract
@pytest.mark.database_dispatcher
async def test_the_outbox_is_read_through_its_index(runtime):
    def plans(tx):
        sent, is_sqlite = [], tx.dialect.name == "sqlite"
        tx.exec_driver_sql("SELECT 1" if is_sqlite else "SET LOCAL enable_seqscan = off")
        sa.event.listen(tx, "before_cursor_execute", note := lambda *call: sent.append(call[2:4]))
        dispatches.next_at(tx)
        dispatches.take(tx, runtime.now())
        sa.event.remove(tx, "before_cursor_execute", note)
        explain = "EXPLAIN QUERY PLAN" if is_sqlite else "EXPLAIN"
        return [str(tx.exec_driver_sql(f"{explain} {sql}", given).all()) for sql, given in sent]

    found = await runtime.platform.store.write(plans)
    assert ["outlast_runs_by_dispatch" in plan for plan in found] == [True, True], found
