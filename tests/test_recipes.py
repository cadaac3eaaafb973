"""The SQL, the access rules and the dbt model of the manual, as they are written there."""

import asyncio
import re
import subprocess
from urllib.parse import urlsplit

import pytest
import yaml

from hooklake.compactor.rewrites.rebuild import rebuild
from hooklake.shared.catalog.client import Trino
from hooklake.shared.errors import QueryError
from hooklake.shared.format.window import BEGINNING
from tests.simulation.operator import no_progress
from tests.support.servers import ROOT, virtual_environment

TOTALS, FROM_PAYLOAD, LATEST, LINES, MODEL = re.findall(
    r"```sql\n(.*?)```", (ROOT / "docs/analysts.md").read_text(), re.DOTALL
)


def event(event_id, status, at, **more):
    order = {"id": 1, "status": status, "amount": 5, "lines": [{"sku": "tea", "quantity": 2}]}
    order |= {"customer": {"email": "ann@example.com"}}
    return {"id": event_id, "type": f"order.{status}", "at": at, "order": order, **more}


@pytest.fixture
async def shop(lakehouse):
    world = lakehouse
    world.clock.set("2027-01-01T10:00")
    orders = {"kind": "{kind}.*", "root": "$.order", "entity": "$.order.id", "time": "$.at"}
    world.configure(shop=orders | {"keep_headers": ["X-Tenant"]})
    await world.send(event("a", "shipped", 1798790000), headers={"X-Tenant": "t"})
    await world.compact()
    await world.send(event("b", "paid", 1798780000))
    return world


async def test_the_queries_run_and_an_analyst_sees_only_what_the_rules_grant(shop):
    assert {"event_type": "order.paid", "events": 1, "amount": 5} in await shop.query(TOTALS)
    assert {"amount": "5", "tenant": "t"} in await shop.query(FROM_PAYLOAD)
    assert await shop.query(LATEST) == [{"status": "shipped", "orders": 1}]
    assert await shop.query(LINES) == [{"sku": "tea", "sold": 2}]

    analyst = Trino(shop.config.connections["default"].model_copy(update={"user": "analyst"}))
    rows = await analyst.execute("SELECT * FROM webhook_shop__order")
    assert len(rows) == 2
    assert "ann@" not in str(rows)
    for query in (
        "payload FROM webhook_shop__order",
        "customer__email FROM webhook_shop__order__latest",
        "1 FROM webhook_shop__order WHERE payload LIKE '%ann@%'",
        "* FROM webhook_shop_kind_rows",
        "* FROM webhook_shop_compacted",
    ):
        with pytest.raises(QueryError, match=r"Access Denied|not allowed|cannot be resolved"):
            await analyst.execute(f"SELECT {query}")
        await shop.query(f"EXPLAIN (TYPE VALIDATE) SELECT {query}")


def install_dbt():
    """dbt-core 1.12 downloads a binary as it installs, and 1.11 pins too old a mashumaro."""
    requirements = "dbt-trino==1.11.0", "dbt-core==1.11.17", "--overrides"
    return virtual_environment(
        "dbt-1.11.17", *requirements, ROOT / "tests/support/dbt-overrides.txt"
    )


@pytest.mark.long
async def test_the_dbt_model_has_each_event_once_after_new_events_and_a_rebuild(shop):
    connection, project = shop.config.connections["default"], shop.directory / "dbt"
    target = {"type": "trino", "host": "127.0.0.1", "port": urlsplit(connection.url).port}
    target |= {"user": "hooklake", "database": "hive", "schema": connection.schema_name}
    source = {"name": "webhooks", "schema": connection.schema_name}
    files = {
        "dbt_project.yml": {"name": "shop", "profile": "shop"}
        | {"flags": {"send_anonymous_usage_stats": False}},
        "profiles.yml": {"shop": {"target": "test", "outputs": {"test": target}}},
        "models/sources.yml": {"sources": [source | {"tables": [{"name": "webhook_shop__order"}]}]},
    }
    (project / "models").mkdir(parents=True)
    for name, content in files.items():
        (project / name).write_text(yaml.dump(content))
    (project / "models/orders.sql").write_text(MODEL)

    async def run_dbt():
        command = [install_dbt() / "bin/dbt", "run", "--profiles-dir", project]
        await asyncio.to_thread(subprocess.run, command, cwd=project, check=True)
        ids = await shop.ids(view="orders")
        assert ids == await shop.ids("compacted", "webhook_shop__order")
        return ids

    assert await run_dbt() == ["a"]
    await shop.send(event("b", "refunded", 1798795000))
    await shop.compact()
    assert await run_dbt() == ["a", "b"]

    shop.configure(shop={"id": ["$.id", "$.type"]})
    await shop.compactor().rewrite(
        lambda state: rebuild(shop.log, state, BEGINNING, no_progress, redact=False)
    )
    assert len(await run_dbt()) == 3
    assert len(await run_dbt()) == 3
