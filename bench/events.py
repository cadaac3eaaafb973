"""Made-up order events of a chosen size, as varied as real ones."""

import json
import random
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path

from hooklake.shared.format.layout import Layout
from hooklake.shared.format.segment import encode_segment
from hooklake.shared.prefetch import overlapped
from tests.support.world import event_at

ID = "evt_" + "#" * 24
EVENTS_PER_SEGMENT = 300
REPEATED_SHARE = 0.05

_words = random.Random(0)
WORDS = ["".join(_words.choices("etaoinshrdlucmfw", k=_words.randint(3, 9))) for _ in range(3000)]


def template(rng, size):
    """An event of `size` bytes, with `ID` where its id goes."""

    def words(count):
        return " ".join(rng.choices(WORDS, k=count))

    def address():
        country = rng.choice(["BR", "DE", "IN", "JP", "US"])
        return {
            "line1": words(2),
            "city": words(1),
            "zip": f"{rng.randrange(10**5):05}",
            "country": country,
        }

    event = {
        "id": ID,
        "type": rng.choice(["order.created", "order.paid", "order.shipped", "order.refunded"]),
        "created": 1_790_000_000 + rng.randrange(10**6),
        "livemode": True,
        "api_version": "2026-09-30",
        "order": {
            "id": f"ord_{rng.randbytes(8).hex()}",
            "amount": rng.randrange(100, 10**5),
            "tax_rate": rng.choice([0.07, 0.19, 0.2]),
            "currency": rng.choice(["eur", "usd", "jpy"]),
            "status": rng.choice(["open", "paid", "closed"]),
            "coupon": words(1) if rng.random() < 0.2 else None,
            "gift": rng.random() < 0.1,
            "shipping": address(),
            "billing": address(),
        },
        "customer": {
            "id": f"cus_{rng.randrange(10**5)}",
            "name": words(2),
            "email": f"{words(1)}@example.com",
            "orders": rng.randrange(50),
        },
        "payment": {
            "method": rng.choice(["card", "transfer"]),
            "brand": rng.choice(["visa", "amex"]),
            "last4": f"{rng.randrange(10**4):04}",
            "risk": round(rng.random(), 3),
        },
        "items": [],
        "note": "",
    }

    def text():
        return json.dumps(event, separators=(",", ":"))

    for _ in range((size - len(text())) // 100):
        item = {
            "sku": f"sku_{rng.randrange(10**4)}",
            "name": words(3),
            "quantity": rng.randint(1, 5),
        }
        event["items"].append(item | {"price": rng.randrange(100, 9999)})
    event["note"] = words(size // 10)[: max(0, size - len(text()))]
    return text()


@cache
def templates_of(size):
    rng = random.Random(size)
    return [template(rng, size) for _ in range(min(20_000, 32 * 10**6 // size))]


def payloads(count, size, seed=1):
    """Pairs of an id and its event. One in twenty repeats a recent one."""
    rng = random.Random(seed)
    templates = templates_of(size)
    start = rng.randrange(len(templates))
    recent = []
    for number in range(count):
        if recent and rng.random() < REPEATED_SHARE:
            yield rng.choice(recent)
            continue
        event_id = f"evt_{rng.randbytes(12).hex()}"
        pair = event_id, templates[(start + number) % len(templates)].replace(ID, event_id)
        recent = [*recent[-20:], pair] if number % 500 == 0 else recent
        yield pair


def segments(source, window, count, *, size=1300, seed=1, per_segment=EVENTS_PER_SEGMENT):
    """The keys and contents of a window's segments, as a busy receiver writes them."""
    batch, at = [], window
    for number, (event_id, payload) in enumerate(payloads(count, size, seed), 1):
        at += timedelta(microseconds=20)
        key = f"cus_{number % 99_991}"
        batch.append(event_at(at, event_id, payload=payload, event_type="order.paid", key=key))
        if len(batch) == per_segment or number == count:
            yield Layout(source).new_segment(window, at), encode_segment(batch)
            batch = []


def write_window(root: Path, source, window, count):
    with ProcessPoolExecutor(2) as processes:
        seeds = [f"{window} {half}" for half in (1, 2)]
        list(processes.map(partial(_write, root, source, window, count // 2), seeds))


def _write(root, source, window, count, seed):
    for key, segment in segments(source, window, count, seed=seed):
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        (root / key).write_bytes(segment)


async def put_all(world, objects):
    await overlapped(lambda each: world.bucket.put(*each), objects, size=lambda each: len(each[1]))


def last_hour():
    return datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=1)
