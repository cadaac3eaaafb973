"""Runs costly calls beside a service. In a thread, a long one would stall the event loop."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress

NICENESS = 10


class ChildProcess:
    """One process, which starts when it is first needed and again if it is killed."""

    def __init__(self) -> None:
        self._executor: ProcessPoolExecutor | None = None

    async def run[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """The call must be safe to repeat, and its arguments and result must pickle."""
        with suppress(BrokenExecutor):
            return await self._run(function, *arguments)
        return await self._run(function, *arguments)

    async def stop(self) -> None:
        """Let the calls under way finish. A later call starts another process."""
        executor, self._executor = self._executor, None
        if executor:
            await asyncio.to_thread(executor.shutdown)

    def kill(self) -> None:
        if self._executor:
            self._executor.kill_workers()

    async def _run[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        if not self._executor:
            self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)
        try:
            return await asyncio.wrap_future(self._executor.submit(function, *arguments))
        except BrokenExecutor:
            self._executor = None
            raise


def _start() -> None:
    """The service goes first for the CPU, and decides when this process ends."""
    os.nice(NICENESS)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
