"""What each kind of service says of itself."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from hooklake.receiver.service import ReceiverService
from hooklake.status.figures import Figures
from hooklake.status.findings import Finding
from hooklake.status.reports import Report

if TYPE_CHECKING:
    from hooklake.compactor.service import CompactorService


def receiver_report(blank: Report, service: ReceiverService) -> Report:
    return replace(blank, config_error=service.config_error, stats=service.stats())


def compactor_report(blank: Report, service: CompactorService) -> Report:
    """The figures are those of each source's last pass, and take no request."""
    figures, failures = {}, {}
    for name, loop in service.loops.items():
        compactor = loop.compactor
        if loop.failure:
            failures[name] = loop.failure
        elif loop.current_at and compactor.state:
            found = Figures.of(
                compactor.log.source, compactor.state, compactor.listed, loop.current_at
            )
            found.findings.extend(
                Finding("error", "view not current", each) for each in compactor.refusals[:1]
            )
            figures[name] = found
    return replace(blank, config_error=service.config_error, figures=figures, failures=failures)
