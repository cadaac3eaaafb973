import json
import os
import secrets
from contextlib import ExitStack

import pytest
from hypothesis import settings

from hooklake.shared.catalog.client import Trino
from hooklake.shared.config import Connection, StoreSettings
from hooklake.shared.logs import configure_logs
from hooklake.shared.store import open_store
from tests.support import servers
from tests.support.catalogs import METASTORES
from tests.support.proxy import Proxy
from tests.support.world import World

os.environ.update(servers.AWS_ENVIRONMENT)
configure_logs()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

RUNNING = json.loads(os.environ.get("HOOKLAKE_TEST_SERVERS", "{}"))


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the soak tests at full length")
    parser.addoption("--metastore", choices=METASTORES, help="in place of the file metastore")


@pytest.fixture
def long(request):
    return request.config.getoption("--long")


def _is_long(item):
    markers = {marker.name for marker in item.iter_markers()}
    return "long" in markers or ("long_on_trino" in markers and "lakehouse" in item.name)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        items[:] = [item for item in items if not _is_long(item)]
    for item in items:
        if {"s3_url", "trino_url", "s3_server"} & {*item.fixturenames}:
            item.add_marker("servers")
    # These stop the servers, which leaves Trino slow for a while.
    items.sort(key=lambda item: "trino_server" in item.fixturenames)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture(scope="session")
def trino_server(request, tmp_path_factory, s3_server):
    with ExitStack() as stack:
        catalogs = {}
        if kind := request.config.getoption("--metastore"):
            metastore = stack.enter_context(METASTORES[kind](tmp_path_factory.mktemp(kind)))
            catalogs["hive"] = metastore.catalog
        directory = tmp_path_factory.mktemp("trino")
        yield stack.enter_context(servers.trino(directory, s3_server.url, catalogs=catalogs))


@pytest.fixture(scope="session")
def s3_url(request):
    return RUNNING.get("s3") or request.getfixturevalue("s3_server").url


@pytest.fixture(scope="session")
def trino_url(request):
    return RUNNING.get("trino") or request.getfixturevalue("trino_server").url


@pytest.fixture
def s3_section(s3_url):
    """A `[store]` with a prefix of its own."""
    return {"url": f"s3://{servers.BUCKET}/{secrets.token_hex(6)}", "endpoint": s3_url}


@pytest.fixture
def proxy(s3_url):
    with Proxy(s3_url) as proxy:
        yield proxy


@pytest.fixture
def new_world(request, tmp_path):
    """Its clock starts at a fixed time, so that no result depends on the hour of the run."""

    def new_world(**sections):
        world = World(tmp_path, **sections)
        if not request.node.get_closest_marker("real_time"):
            world.clock.run_from("2026-03-01T10:00")
        return world

    return new_world


@pytest.fixture
async def proxied(new_world, s3_section, proxy):
    """Hooklake on DuckDB, and on SeaweedFS behind `proxy`."""
    async with new_world(store=s3_section | {"endpoint": proxy.url}) as world:
        yield world


@pytest.fixture
def trino_section(trino_url):
    """A `[connections.default]` with a schema of its own, which does not exist yet."""
    return {"url": trino_url, "catalog": "hive", "schema": f"test_{secrets.token_hex(6)}"}


@pytest.fixture
async def s3_store(s3_section):
    async with open_store(StoreSettings(**s3_section)) as store:
        yield store


@pytest.fixture
def trino(trino_section):
    return Trino(Connection(**trino_section))


@pytest.fixture
async def local(new_world):
    """Hooklake on its defaults: a directory and DuckDB."""
    async with new_world() as world:
        yield world


@pytest.fixture
async def lakehouse(new_world, s3_section, trino_section):
    """Hooklake on SeaweedFS and Trino."""
    async with new_world(store=s3_section, connections={"default": trino_section}) as world:
        yield world


@pytest.fixture(params=["local", pytest.param("lakehouse", marks=pytest.mark.servers)])
def world(request):
    return request.getfixturevalue(request.param)
