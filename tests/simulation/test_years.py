import asyncio
import logging
from datetime import timedelta
from pathlib import Path

import pytest

from hooklake.compactor.source import SourceCompactor
from hooklake.shared.catalog.publisher import TrinoPublisher
from hooklake.shared.config import parse_config
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import encode_segment
from hooklake.shared.format.window import DAY, day_of, window_at
from tests.simulation.fakes import START, MemoryMetastore, MemoryStore, in_virtual_time, now
from tests.simulation.reader import DIALECT
from tests.support.stores import Wrapped
from tests.support.world import event_at

DAYS = 400
MEASURED_DAYS = (3, DAYS)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_source_costs_no_more_on_day_400_than_on_day_3(caplog):
    """The measured days and those before them fill every window, and the others only some."""
    caplog.set_level(logging.ERROR, "hooklake")
    document = {"sources": {"shop": {"auth": {"type": "none"}}}}
    source = parse_config(document, Path()).source("shop")
    bucket = MemoryStore()
    store, metastore = Wrapped(bucket), MemoryMetastore(bucket)
    log = SourceLog(store, source)
    compactor = SourceCompactor(
        log, TrinoPublisher(log, metastore, DIALECT), delete_after=timedelta(hours=1)
    )
    costs, commit_sizes, most_partitions, sent = {}, {}, 0, 0

    async def live():
        nonlocal most_partitions, sent
        for day in range(1, DAYS + 1):
            full = {day, day + 1} & {*MEASURED_DAYS}
            for window in range(0, 288, 1 if full else 12):
                at = day_of(START) + day * DAY + window * source.window + timedelta(seconds=10)
                await asyncio.sleep((at - now()).total_seconds())
                store.requests.clear()
                state = await compactor.run()
                costs.setdefault(day, []).append(store.requests.total())
                most_partitions = max(most_partitions, sum(map(len, metastore.tables.values())))

                event = event_at(at, f"e{(sent := sent + 1)}")
                key = log.layout.new_segment(window_at(at, source.window), at)
                await bucket.put(key, encode_segment([event]))
            if full:
                written = log.layout.snapshot(state.snapshot.id), state.snapshot.windows_manifest
                commit_sizes[day] = sum(len(bucket.objects[key]) for key in written)
        return await compactor.run(now=True)

    state = in_virtual_time(live())
    young, old = MEASURED_DAYS
    print(f"{most_partitions=}, requests a day: {sum(costs[young])} and {sum(costs[old])}")
    rows = metastore.reader.rows(metastore.views["webhook_shop_rows"])
    assert state.events == sent == len({row["event_id"] for row in rows})
    assert most_partitions < 1200
    assert sorted(costs[old]) == sorted(costs[young])
    assert commit_sizes[old] < 1.05 * commit_sizes[young]
    assert len(bucket.objects) < DAYS + 3 * 288
