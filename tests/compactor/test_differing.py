"""A hidden row that differs from the one shown is counted and reported."""

import pytest
from prometheus_client import generate_latest

from hooklake.compactor.service import CompactorService
from tests.support.world import eventually


@pytest.mark.long_on_trino
async def test_they_are_counted_across_windows_restarts_and_merges_until_the_id_is_fixed(world):
    world.configure(shop={"content_ignores": ["$.attempt"]})
    await world.send({"id": "a", "n": 1, "attempt": 1}, {"id": "a", "n": 1, "attempt": 2})
    await world.compact()
    (status,) = (await world.cli("status", "--format", "json")).records
    assert (status["duplicates"], status["differing_duplicates"], status["warnings"]) == (1, 0, [])

    world.configure()
    await world.send({"id": "a", "n": 2}, {"id": "a", "n": 2}, {"id": "a", "n": 1, "attempt": 3})
    assert (await world.compact()).differing == 2
    assert "2 hidden events differ from the one shown" in (await world.cli("status")).out
    assert (await world.merge()).differing == 2

    world.configure(shop={"id": ["$.id", "content"]})
    await world.cli("rebuild", "shop", "--since", "2020-01-01")
    state = await world.log.latest()
    assert (state.events, state.duplicates, state.differing) == (2, 3, 0)


async def test_the_count_is_a_metric(local):
    await local.send({"id": "a", "n": 1}, {"id": "a", "n": 2})
    await local.compact()
    service = CompactorService(local.config, local.store)
    service.collect = service.metrics

    async def is_exported():
        return b'hooklake_differing_duplicates{source="shop"} 1.0' in generate_latest(service)

    try:
        await eventually(is_exported, seconds=10)
    finally:
        await service.aclose()


async def test_a_later_day_is_compared_again_when_the_shown_row_is_erased(local):
    await local.send({"id": "a", "customer": "ann"}, {"id": "a", "customer": "bob"})
    await local.merge()
    await local.send({"id": "a", "customer": "bob"})
    assert (await local.compact()).differing == 2
    await local.cli("erase", "shop", "--key", "ann", "--yes")
    state = await local.log.latest()
    assert (state.duplicates, state.differing) == (1, 0)
