"""Logs go to standard error: readable on a terminal, JSON anywhere else."""

import logging
import os
import sys

import structlog


def configure_logs(level: int = logging.INFO) -> None:
    # Tracebacks are plain text, since the richer kinds show local variables, and so secrets.
    renderer = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                renderer,
            ]
        )
    )
    # Trino's client sets its own loggers to INFO.
    handler.addFilter(lambda record: record.name == "hooklake" or record.levelno >= logging.WARNING)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("hooklake").setLevel(os.environ.get("HOOKLAKE_LOG", "").upper() or level)
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=lambda *_: logging.getLogger("hooklake"),
    )
