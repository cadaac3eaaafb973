"""The views of kinds, for a sender like GitHub: sixty kinds of 7 KB events with 140 fields."""

import json
import random
from datetime import timedelta
from functools import cache
from itertools import count

from bench.events import WORDS, last_hour, put_all
from bench.querying import in_turns
from bench.rig import timed
from hooklake.shared.format.segment import encode_segment
from tests.support.world import event_at

KINDS = 60
EVENTS_PER_SEGMENT = 100
SETTINGS = {"root": "$.subject", "entity": "$.subject.id", "exclude": ["*_url"]}


@cache
def template(kind, variant):
    """A third of the fields are the kind's own, and as many again are links."""
    rng = random.Random(variant)

    def record(prefix, size):
        values = [
            lambda: " ".join(rng.choices(WORDS, k=2)),
            lambda: rng.randrange(10**6),
            lambda: rng.choice(WORDS),
            lambda: rng.random() < 0.5,
            lambda: f"2026-09-{rng.randint(10, 28)}T10:{rng.randint(10, 59)}:00Z",
        ]
        fields = {f"{prefix}_{WORDS[at]}": values[at % 5]() for at in range(size)}
        link = f"https://example.com/{rng.choice(WORDS)}/{rng.choice(WORDS)}"
        return fields | {f"{WORDS[at]}_url": f"{link}/{WORDS[at]}" for at in range(size // 3)}

    subject = {"id": variant, "amount": rng.randrange(10**4), **record(f"k{kind}", 46)}
    subject["labels"] = [record("label", 4) for _ in range(2)]
    return json.dumps(
        {"sender": record("user", 20), "project": record("p", 72), "subject": subject}
    )


def segments(world, window, kinds, ids=count()):  # noqa: B008
    for start in range(0, len(kinds), EVENTS_PER_SEGMENT):
        at, batch = window + timedelta(microseconds=start), []
        for kind in kinds[start : start + EVENTS_PER_SEGMENT]:
            payload = template(kind, (number := next(ids)) % 1000)
            batch.append(event_at(at, str(number), payload=payload, event_type=f"kind{kind}"))
        yield world.log.layout.new_segment(window, at), encode_segment(batch)


async def compact(world, window, kinds):
    await put_all(world, segments(world, window, kinds))
    world.clock.set(f"{window + timedelta(minutes=6):%FT%R}")
    world.configure()
    statements = world.record_statements()
    seconds = await timed(world.compactor().run())
    world.compactor().check_views()
    return seconds, len(statements)


async def kind_views(rig):
    first, swaps = {}, {}
    for kinds in (1, KINDS):
        async with rig.world(shop=SETTINGS) as world:
            first[kinds], _ = await compact(world, last_hour(), range(kinds))
            swaps[kinds] = await compact(world, last_hour() + timedelta(minutes=5), range(kinds))
    rig.ratio(f"the first publish of {KINDS} kinds : a minute", first[KINDS], 60, "s", at_most=1)
    rig.ratio("  statements of a swap : for one kind", swaps[KINDS][1], swaps[1][1], "", at_most=1)
    rig.ratio("  its time : for one kind", swaps[KINDS][0], swaps[1][0], "s")


async def kind_queries(rig):
    async with rig.world(shop=SETTINGS) as world:
        past, events = last_hour() - timedelta(days=2), rig.count(200_000)
        seconds, _ = await compact(
            world, past, [0 if number % 10 else 1 for number in range(events)]
        )
        rig.figure(f"compact and publish {events:,} events of two kinds", seconds, "s")
        await compact(world, last_hour(), range(2))
        amount = "CAST(json_extract_scalar(payload, '$.subject.amount') AS bigint)"
        day = f"dt = '{past:%F}'"
        payload, column, plain = await in_turns(
            (world, f"SELECT sum({amount}) FROM webhook_shop WHERE event_type = 'kind0' AND {day}"),
            (world, f"SELECT sum(amount) FROM webhook_shop__kind0 WHERE {day}"),
            (world, f"SELECT count(*) FROM webhook_shop WHERE {day}"),
        )
        rig.ratio(
            "a kind's sum over payloads : over its column", payload, column, "ms", at_least=10
        )
        rig.figure("  counting that day in the source's view", plain, "ms")
