"""How recent outcomes are judged, and what a status costs."""

import asyncio
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial

import pytest

from hooklake.compactor.service import CompactorService
from hooklake.receiver.stats import Counts, Outcome, SourceStats
from hooklake.status import reports
from hooklake.status.findings import from_replies
from hooklake.status.own_report import compactor_report, receiver_report
from hooklake.status.reader import StatusReader
from hooklake.status.reports import ReportReader, new_report, reporting
from hooklake.status.services import NO_RECEIVER
from tests.receiver.sender.support import source
from tests.support.stores import Switchable, keys_in
from tests.support.world import SHOP, eventually, signature

NOW = datetime(2027, 1, 2, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("stored_and_refused_by_minutes_ago", "levels"),
    [
        ({0: (1, 50)}, ["error"]),
        ({0: (90, 10)}, ["warning"]),
        ({0: (99, 1)}, []),
        ({30: (100_000, 0), 0: (0, 300)}, ["error"]),
        ({30: (0, 1)}, ["error"]),
        ({30: (0, 50), 0: (3, 0)}, ["warning"]),
        ({61: (0, 50)}, []),
    ],
)
def test_refusals_are_judged_by_their_share(stored_and_refused_by_minutes_ago, levels):
    stats = SourceStats()
    for ago, counts in stored_and_refused_by_minutes_ago.items():
        replies = dict(zip([Outcome.STORED, Outcome.UNAUTHENTICATED], counts, strict=True))
        stats.by_minute[int(NOW.timestamp()) // 60 - ago] = Counts(replies)
    assert [finding.level for finding in from_replies(source(), stats, NOW)] == levels


@pytest.mark.real_time
async def test_many_sources_take_a_few_requests_while_a_compactor_reports(local):
    local.configure(sources={f"s{number}": SHOP for number in range(99)})
    await local.send({"id": "a"})
    own = receiver_report(new_report("receiver", 1), local.receiver)
    async with aclosing(CompactorService(local.config, local.bucket)) as compactor:
        report = partial(compactor_report, new_report("compactor", 2), compactor)

        async def has_passed_over_all():
            return len(report().figures) == 100

        await eventually(has_passed_over_all)
        async with reporting(local.bucket, report), aclosing(StatusReader(local.lake)) as reader:
            await eventually(partial(keys_in, local.bucket, "_status/"))
            local.store.requests.clear()
            status = await reader.read(local.lake.sources(), own, seconds=60)
    assert local.store.requests.total() == 2
    assert status.levels == {"warning": 99, "ok": 1}
    assert status.worst_first[-1].figures.has_uncounted


async def test_a_receiver_that_stops_reporting_is_missed_and_its_report_goes_in_three_days(local):
    await local.request({"id": "lost"}, headers={"X-Signature": "sha256=00"})
    await reports._write(local.store, receiver_report(new_report("receiver", 1), local.receiver))
    await local.store.put("_status/of-another-version", b"?")

    async def shop():
        status = await StatusReader(local.lake).read(local.lake.sources(), None)
        stats = status.sources[0].stats
        return status.services.findings == [NO_RECEIVER], stats and stats.refusals[0].claimed_id

    assert await shop() == (False, "lost")
    local.clock.advance(seconds=61)
    assert await shop() == (True, "lost")
    local.clock.advance(days=3)
    assert await shop() == (True, None)
    await ReportReader(local.store).delete_old()
    assert await keys_in(local.store, "_status/") == ["_status/of-another-version"]


@pytest.mark.slow
@pytest.mark.real_time
async def test_the_metrics_of_all_workers_say_which_secret_matched(local, monkeypatch):
    monkeypatch.setenv("NEW_SECRET", "new")
    local.configure(
        receiver={"workers": 2}, shop={"secret": ["old", {"env": "NEW_SECRET"}, "idle"]}
    )
    receiver = await local.start_process("receiver")
    heavy = b'{"id": 1, "text": "%b"}' % (b"x" * 200_000)
    for body, secret in ((b"{}", "old"), (b"{}", "new"), (heavy, "new")):
        headers = {"X-Signature": signature(body, secret), "Connection": "close"}
        await local.send(body, headers=headers, url=receiver.url)

    async def is_counted():
        async with local.session.get(f"{receiver.admin_url}/metrics") as reply:
            lines = (await reply.text()).splitlines()
        counts = {"#1": 1, "NEW_SECRET": 2, "#3": 0}.items()
        sample = 'hooklake_secret_matches_total{{secret="{}",source="shop"}} {}.0'
        return all(sample.format(*each) in lines for each in counts)

    await eventually(is_counted, seconds=10)


async def test_each_kind_of_refusal_lists_its_id_as_printable_text(local):
    local.configure(shop={"id": "header:X-Id | $.id", "max_body": "100B"})
    store = Switchable(local.store)
    await local.start_receiver(store=store)
    await local.request({"id": "\x1b[2J"}, headers={"X-Signature": "sha256=00"})
    await local.request("x" * 101, headers={"X-Id": "y" * 201})
    store.down = True
    await asyncio.gather(local.request({"id": "a"}), local.request({"id": "b"}))
    refusals = local.receiver.stats().sources["shop"].refusals
    assert {each.claimed_id: each.outcome for each in refusals} == {
        "\\x1b[2J": "unauthenticated",
        "y" * 200: "too_large",
        "a": "unavailable",
        "b": "unavailable",
    }
