"""Queries on Trino, over a million events in a past day and an open window after it."""

from datetime import timedelta
from statistics import median

from bench.events import last_hour, segments
from bench.rig import timed

WARM_UPS, ROUNDS = 6, 5
OPEN_EVENTS = 20_000


async def in_turns(*queries):
    """The median time of each pair of a world and a statement, in milliseconds."""
    rounds = [
        [await timed(world.query(sql)) for world, sql in queries] for _ in range(WARM_UPS + ROUNDS)
    ]
    return [median(times) * 1e3 for times in zip(*rounds[WARM_UPS:], strict=True)]


async def queries(rig):
    async with rig.world() as world:
        past, now = last_hour() - timedelta(days=2), last_hour()
        for window, count in [(past, rig.count(1_000_000)), (now, OPEN_EVENTS)]:
            for key, segment in segments("shop", window, count, seed=window.day):
                await world.store.put(key, segment)
            world.clock.set(f"{now:%FT%R}")
            await world.compactor().run()
        day = f"dt = '{past:%F}'"

        for name, columns in [
            ("count by key", "key, count(*) FROM {} GROUP BY 1 ORDER BY 2 DESC LIMIT 5"),
            (
                "sum over payloads",
                "sum(CAST(json_extract_scalar(payload, '$.order.amount') AS bigint)) FROM {}",
            ),
        ]:
            relations = [f"webhook_shop WHERE {day}", f"webhook_shop_merged WHERE {day}"]
            view, bare = await in_turns(
                *((world, f"SELECT {columns.format(each)}") for each in relations)
            )
            rig.ratio(f"past day, {name} : bare Parquet table", view, bare, "ms", at_most=1.2)
        (typed,) = await in_turns(
            (world, f"SELECT sum(order__amount) FROM webhook_shop_typed WHERE {day}")
        )
        rig.ratio("that sum over payloads : over a typed column", view, typed, "ms", at_least=10)
        (of_kind,) = await in_turns(
            (world, f"SELECT sum(order__amount) FROM webhook_shop__order_paid WHERE {day}")
        )
        rig.ratio("  : over a kind's column", view, of_kind, "ms", at_least=10)
