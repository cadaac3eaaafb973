"""Runs the services as processes: signals, the admin port, reloads and workers."""

import asyncio
import gc
import multiprocessing
import os
import resource
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import aclosing, nullcontext, suppress
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import structlog
import uvloop
from aiohttp import web

from hooklake.pages.events import add_event_pages
from hooklake.pages.status import add_status_pages
from hooklake.receiver.sender import Sender
from hooklake.receiver.service import ReceiverService
from hooklake.receiver.worker_stats import WorkerStats
from hooklake.shared.admin import admin_app, listening
from hooklake.shared.config import Config, load_config
from hooklake.shared.config.watch import Reloadable, watch_config
from hooklake.shared.errors import HooklakeError
from hooklake.shared.logs import configure_logs
from hooklake.shared.store import open_store
from hooklake.shared.tasks import Tasks
from hooklake.status.own_report import compactor_report, receiver_report
from hooklake.status.reports import Report, keep_deleting_old_reports, new_report, reporting

if TYPE_CHECKING:
    from hooklake.compactor.service import CompactorService

type Service = Callable[[], Coroutine[Any, Any, None]]

COLLECT_SECONDS = 2
RESTART_SECONDS = 5

logger = structlog.get_logger()


def run_services(path: Path, *, receiver: bool, compactor: bool) -> None:
    config = load_config(path)
    os.environ["PYTHONSAFEPATH"] = "1"  # A child must not import from the working directory.
    with TemporaryDirectory(prefix="hooklake-") as worker_stats:
        receivers: list[Service] = []
        if receiver:
            for source in config.sources.values():
                # Report a missing secret once, before every worker does.
                Sender(source)
            stats = WorkerStats(Path(worker_stats))
            blank = new_report("receiver", config.receiver.admin_listen.port)
            workers = range(config.receiver.workers)
            receivers = [partial(_receive, path, stats, blank, worker) for worker in workers]
        blank = new_report("compactor", config.compactor.admin_listen.port)
        compactors: list[Service] = [partial(_compact, path, blank)] if compactor else []
        if len(receivers + compactors) == 1:
            _run(*receivers, *compactors)
        else:
            _supervise(receivers, compactors)


async def _receive(path: Path, worker_stats: WorkerStats, blank: Report, worker: int) -> None:
    config = load_config(path)
    settings = config.receiver
    async with open_store(config.store) as store:
        service = ReceiverService(config, store, worker_stats)
        report = partial(receiver_report, blank, service)
        admin, is_shared = _admin_runner(service, report), settings.workers > 1
        async with (
            listening(admin, settings.admin_listen, "receiver.admin_listen", shared=is_shared),
            # The first worker reports for them all.
            reporting(store, report) if worker == 0 else nullcontext(),
            service.serving(),
        ):
            logger.info(
                "receiver started",
                listen=str(settings.listen),
                status=f"http://{settings.admin_listen}/",
            )
            await _until_told_to_stop(path, config, service)
            await service.start_draining()
    logger.info("receiver stopped")


async def _compact(path: Path, blank: Report) -> None:
    # Imported here, so that a receiver does not load pyarrow.
    from hooklake.compactor.service import CompactorService

    config = load_config(path)
    async with (
        open_store(config.store) as store,
        aclosing(CompactorService(config, store)) as service,
    ):
        report = partial(compactor_report, blank, service)
        admin = _admin_runner(service, report)
        async with (
            listening(admin, config.compactor.admin_listen, "compactor.admin_listen"),
            reporting(store, report),
        ):
            logger.info("compactor started", sources=len(config.sources))
            await _until_told_to_stop(path, config, service, keep_deleting_old_reports(store))
    logger.info("compactor stopped")


def _admin_runner(
    service: ReceiverService | CompactorService, report: Callable[[], Report]
) -> web.AppRunner:
    app = admin_app(service)
    add_status_pages(app, lambda: service.lake, report)
    add_event_pages(app, lambda: service.lake)
    return web.AppRunner(app, access_log=None, shutdown_timeout=1)


async def _until_told_to_stop(
    path: Path, config: Config, service: Reloadable, *chores: Coroutine[Any, Any, None]
) -> None:
    loop, stop, tasks = asyncio.get_running_loop(), asyncio.Event(), Tasks()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    # The sentinel becomes readable when the parent dies.
    if parent := multiprocessing.parent_process():
        loop.add_reader(parent.sentinel, stop.set)
    for chore in (_collect_garbage(), watch_config(path, config, service), *chores):
        tasks.start(chore)
    await stop.wait()
    if parent:
        loop.remove_reader(parent.sentinel)
    await tasks.cancel()


async def _collect_garbage() -> None:
    """Collect on a timer: requests make few reference cycles, but one can hold megabytes."""
    # The objects that exist by now live as long as the process.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    while True:
        await asyncio.sleep(COLLECT_SECONDS)
        gc.collect()


def _run(service: Service) -> None:
    configure_logs()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports a limit that it will not grant.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(service())


def _run_child(service: Service) -> None:
    try:
        _run(service)
    except HooklakeError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        pass


def _supervise(receivers: Sequence[Service], compactors: Sequence[Service]) -> None:
    """Run each in a process, until told to stop or until a receiver ends.

    A compactor that ends is started again, because senders that never retry need the receiver.
    """
    configure_logs()
    context, stopping = multiprocessing.get_context("spawn"), False

    def start(service: Service) -> BaseProcess:
        (child := context.Process(target=_run_child, args=(service,))).start()
        return child

    def stop_all(*_: object) -> None:
        nonlocal stopping
        stopping = True
        for child in workers + helpers:
            child.terminate()

    workers, helpers = list(map(start, receivers)), list(map(start, compactors))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop_all)
    sentinels = [worker.sentinel for worker in workers]
    while not wait(sentinels, RESTART_SECONDS):
        for slot, helper in enumerate(helpers):
            if not (stopping or helper.is_alive()):
                logger.error("the compactor ended, and is started again", exit_code=helper.exitcode)
                helpers[slot] = start(compactors[slot])
    stop_all()
    for child in workers + helpers:
        child.join()
    if any(worker.exitcode not in (0, -signal.SIGTERM) for worker in workers):
        raise SystemExit(1)
