"""The admin port that both services open: probes and metrics, and whatever else is mounted."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any, Protocol

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from hooklake.shared.config.values import Address
from hooklake.shared.config.watch import Reloadable
from hooklake.shared.errors import ConfigError


def metric(
    name: str, meaning: str, values: Mapping[Any, float], labels: Sequence[str] = ("source",)
) -> Metric:
    """A counter if the name ends in `_total`, else a gauge. `values` is keyed by the labels."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"hooklake_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family


class Service(Reloadable, Protocol):
    @property
    def ready(self) -> bool: ...

    def metrics(self) -> Iterable[Metric]: ...


def admin_app(service: Service) -> web.Application:
    def metrics() -> Iterable[Metric]:
        yield from service.metrics()
        is_refused = {(): bool(service.config_error)}
        yield metric("config_refused", "1 while the config file is not in force", is_refused, ())

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        status, text = (200, "ready\n") if service.ready else (503, "not ready\n")
        return web.Response(status=status, text=text)

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(SimpleNamespace(collect=metrics)),
            headers={"Content-Type": CONTENT_TYPE_LATEST},
        )

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)]
    )
    return app


@asynccontextmanager
async def listening(
    runner: web.BaseRunner, address: Address, setting: str, *, shared: bool = False
) -> AsyncIterator[None]:
    """Serve on the address; with `shared`, beside other processes. Leaving drains the requests."""
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address, backlog=4096, reuse_port=shared).start()
        except OSError as error:
            raise ConfigError(
                f"cannot listen on {address} ({error.strerror}): change {setting}"
            ) from None
        yield
    finally:
        await runner.cleanup()
