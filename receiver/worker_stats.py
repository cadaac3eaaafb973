"""Sums the counters of a receiver's workers."""

import os
from pathlib import Path

import msgspec
import structlog

from hooklake.receiver.stats import Occurrences, ReceiverStats, SourceStats
from hooklake.shared.disk import replacing


class WorkerStats:
    """A directory where each worker posts its counters.

    Every counter is read from a file, a worker's own too, so that no counter goes down when
    the next scrape reaches another worker.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._can_post = True

    def post(self, stats: ReceiverStats) -> None:
        try:
            with replacing(self._directory / f"{os.getpid()}.json") as file:
                file.write_bytes(msgspec.json.encode(stats))
            self._can_post = True
        except OSError as error:
            if self._can_post:
                structlog.get_logger().warning(
                    "each worker shows only its own counters",
                    reason=f"cannot write to {self._directory}: {error.strerror}",
                )
            self._can_post = False

    def total(self, own: ReceiverStats) -> ReceiverStats:
        self.post(own)
        if not self._can_post:
            return own
        files = self._directory.glob("*.json")
        workers = [msgspec.json.decode(file.read_bytes(), type=ReceiverStats) for file in files]
        return ReceiverStats(
            min(worker.started_at for worker in workers),
            {
                name: SourceStats.total([w.sources[name] for w in workers if name in w.sources])
                for name in own.sources
            },
            sum(worker.not_found for worker in workers),
            Occurrences.by_name(worker.unknown_paths for worker in workers),
            sum(worker.buffered_bytes for worker in workers),
            own.spool_bytes,
            own.spool_limit_bytes,
        )
