"""Runs the services as processes: signals, the admin port, reloads and workers."""

import asyncio
import gc
import multiprocessing
import resource
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import structlog
import uvloop
from aiohttp import web

from hooklake.status.page import add_status_page
from receiver.sender import Sender
from receiver.service import ReceiverService
from receiver.tally import Board
from shared.admin import admin_app, listening
from shared.config import Config, load_config
from shared.config.watch import watch_config
from shared.errors import HooklakeError
from shared.logs import configure_logs
from shared.store import open_store
from shared.tasks import Tasks

Service = Callable[[], Coroutine[Any, Any, None]]

COLLECT_SECONDS = 2

log = structlog.get_logger()


def run_services(path: Path, *, receiver: bool, compactor: bool) -> None:
    config = load_config(path)
    with TemporaryDirectory(prefix="hooklake-") as board:
        services: list[Service] = [partial(_compact, path)] if compactor else []
        if receiver:
            for source in config.sources.values():
                Sender(source)  # a missing secret is said once, and not by every worker
            services += [partial(_receive, path, Board(Path(board)))] * config.receiver.workers
        if len(services) == 1:
            _run(*services)
        else:
            _supervise(services)


async def _receive(path: Path, board: Board) -> None:
    config = load_config(path)
    settings = config.receiver
    async with open_store(config.store) as store:
        service = ReceiverService(config, store, board)
        admin = admin_app(ready=lambda: service.ready, metrics=service.metrics)
        add_status_page(admin, lambda: service.lake, service.figures)
        runner = web.AppRunner(admin, access_log=None, shutdown_timeout=1)
        async with (
            listening(
                runner, settings.admin_listen, "receiver.admin_listen", shared=settings.workers > 1
            ),
            service.serving(),
        ):
            log.info(
                "receiver started",
                listen=str(settings.listen),
                status=f"http://{settings.admin_listen}/",
            )
            await _until_told_to_stop(path, config, service.apply)
            await service.give_notice()
    log.info("receiver stopped")


async def _compact(path: Path) -> None:
    from compactor.service import CompactorService  # keeps pyarrow out of receivers

    config = load_config(path)
    async with open_store(config.store) as store:
        service = CompactorService(config, store)
        admin = admin_app(ready=lambda: True, metrics=service.metrics)
        add_status_page(admin, lambda: service.lake, lambda: None)
        runner = web.AppRunner(admin, access_log=None, shutdown_timeout=1)
        try:
            async with listening(runner, config.compactor.admin_listen, "compactor.admin_listen"):
                log.info("compactor started", sources=len(config.sources))
                await _until_told_to_stop(path, config, service.apply)
        finally:
            await service.close()
    log.info("compactor stopped")


async def _until_told_to_stop(path: Path, config: Config, apply: Callable[[Config], None]) -> None:
    loop, stop, tasks = asyncio.get_running_loop(), asyncio.Event(), Tasks()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    if parent := multiprocessing.parent_process():  # readable once the parent has died
        loop.add_reader(parent.sentinel, stop.set)
    tasks.start(_collect_garbage())
    tasks.start(watch_config(path, config, apply))
    await stop.wait()
    if parent:
        loop.remove_reader(parent.sentinel)
    await tasks.cancel()


async def _collect_garbage() -> None:
    """By the clock more than by count: requests make few cycles, but one can hold megabytes."""
    gc.freeze()  # what exists by now lives for good
    gc.set_threshold(50_000, 20, 100)
    while True:
        await asyncio.sleep(COLLECT_SECONDS)
        gc.collect()


def _run(service: Service) -> None:
    configure_logs()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports a limit that it will not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(service())


def _run_child(service: Service) -> None:
    try:
        _run(service)
    except HooklakeError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        pass


def _supervise(services: Sequence[Service]) -> None:
    """Run each in a process. If one ends, all do, and restarting is left to the container."""
    context = multiprocessing.get_context("spawn")
    children = [context.Process(target=_run_child, args=(service,)) for service in services]
    for child in children:
        child.start()

    def stop_all(*_: object) -> None:
        for child in children:
            child.terminate()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop_all)
    wait([child.sentinel for child in children])
    stop_all()
    for child in children:
        child.join()
    if any(child.exitcode not in (0, -signal.SIGTERM) for child in children):
        raise SystemExit(1)
