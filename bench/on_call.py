"""The pages, as someone on call loads them from a receiver on a slow store."""

import asyncio
import time
from statistics import median

from aiohttp import encode_basic_auth

from bench.events import last_hour, payloads, put_all, segments
from bench.rig import ORDERS
from hooklake.shared.format.window import DAY
from hooklake.shared.prefetch import overlapped
from hooklake.status.reports import INTERVAL_SECONDS
from tests.support.world import eventually

PASSWORD = "for-the-benchmark"
DAYS = 10


async def load(world, url):
    """The seconds that the page takes, and its HTML."""
    started, headers = time.perf_counter(), {"Authorization": encode_basic_auth("", PASSWORD)}
    async with world.session.get(url, headers=headers, raise_for_status=True) as reply:
        html = await reply.text()
    return time.perf_counter() - started, html


async def overview(rig):
    """Each source has a compacted event and a raw one. Trino would take an hour to publish them."""
    names = [f"source{number}" for number in range(rig.count(500) - 1)]
    async with rig.world(trino=False, proxied=True, sources=dict.fromkeys(names, ORDERS)) as world:
        receiver = await world.start_process("receiver")

        async def send_to_each(event):
            await overlapped(
                lambda name: world.send(event, source=name, url=receiver.url), world.config.sources
            )

        await send_to_each({"id": 1})
        await overlapped(lambda name: world.compactor(name).run(now=True), world.config.sources)
        await send_to_each({"id": 2})

        def unknown(html):
            return html.count('class="badge unknown"')

        with rig.slow_store():
            seconds, html = await load(world, receiver.admin_url)
            rig.ratio("first overview, with no compactor : 2 s", seconds, 2, "s", at_most=1)
            rig.figure("  sources that it shows as unknown", unknown(html), "")
            while unknown(html):
                more, html = await load(world, receiver.admin_url)
                seconds += more
            rig.figure("  until all are known", seconds, "s")

        compactor = await world.start_process("compactor")

        async def has_passed_over_all():
            _, report = await load(world, f"{compactor.admin_url}/report")
            return report.count('"read_at"') == len(world.config.sources)

        await eventually(has_passed_over_all, seconds=300)
        await asyncio.sleep(INTERVAL_SECONDS)
        fresh = await world.start_process("receiver")
        with rig.slow_store():
            loads = [await load(world, fresh.admin_url) for _ in range(6)]
            requests = sum("_status" in each.target for each in rig.proxy.requests)
        assert not any(unknown(html) for _, html in loads)
        work = f"first overview of {len(world.config.sources)} sources : 2 s"
        rig.ratio(work, loads[0][0], 2, "s", at_most=1)
        rig.figure("  later ones", median(seconds for seconds, _ in loads[1:]), "s")
        rig.figure("  requests for each", requests / len(loads), "")


async def search(rig):
    """Events of 1.3 KB over ten days. A search by id reads all of them, since it may be a key."""
    count, today = rig.count(10_000_000), last_hour()
    sections = {"receiver": {"admin_password": PASSWORD}}
    async with rig.world(trino=False, proxied=True, shop={"typed": False}, **sections) as world:
        for back in range(DAYS, 0, -1):
            await put_all(world, segments("shop", today - back * DAY, count // DAYS, seed=back))
            await world.cli("compact")
        ((oldest, _),) = payloads(1, 1300, seed=DAYS)
        receiver = await world.start_process("receiver")
        pages = f"{receiver.admin_url}/sources/shop"
        with rig.slow_store():
            seconds, html = await load(world, f"{pages}/events?q={oldest}")
            assert f"event?id={oldest}" in html
            work = f"first search by id in {count:,} events : 5 s"
            rig.ratio(work, seconds, 5, "s", at_most=1)
            rig.figure("  its requests", rig.proxy.counts().total(), "")
            for work, path in [
                ("later ones", f"events?q={oldest}"),
                ("the event's page", f"event?id={oldest}"),
                ("a search by key", "events?q=cus_77"),
                ("recent events", "events"),
            ]:
                taken = [(await load(world, f"{pages}/{path}"))[0] for _ in range(3)]
                rig.figure(f"  {work}", median(taken), "s")
            rig.figure("  show", (await world.measured("show", "shop", oldest)).seconds, "s")
