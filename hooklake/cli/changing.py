"""Commands that change what a source has stored."""

from datetime import UTC, datetime
from typing import Annotated

from typer import Option

from hooklake import commands
from hooklake.cli.app import CONFIG, AnySource, ConfigFile, OneSource, Yes, app, with_lake


@app.command()
def compact(
    source: AnySource = None,
    now: Annotated[bool, Option("--now", help="Close the open window too.")] = False,
    config: ConfigFile = CONFIG,
) -> None:
    """Make one pass of the compactor."""
    with_lake(config, lambda lake: commands.maintenance.compact(lake, source, now=now))


@app.command()
def admit(
    source: OneSource,
    discard: Annotated[
        bool, Option("--discard", help="Delete the requests that still fail, to make room.")
    ] = False,
    config: ConfigFile = CONFIG,
) -> None:
    """Store the quarantined requests that today's secrets prove."""
    with_lake(config, lambda lake: commands.admit.admit(lake, source, discard=discard))


@app.command()
def erase(
    source: OneSource,
    key: Annotated[str | None, Option(metavar="VALUE", help="The events with this key.")] = None,
    where: Annotated[
        str | None, Option(metavar="SQL", help="A condition on the typed view.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count them.")] = False,
    yes: Yes = False,
    now: Annotated[
        bool, Option("--now", help="Delete old files without waiting for queries.")
    ] = False,
    config: ConfigFile = CONFIG,
) -> None:
    """Remove events everywhere, for good."""
    with_lake(
        config,
        lambda lake: commands.erase.erase(
            lake, source, key=key, where=where, dry_run=dry_run, yes=yes, now=now
        ),
    )


@app.command()
def rebuild(
    source: OneSource,
    since: Annotated[
        datetime, Option(formats=["%Y-%m-%d"], metavar="DATE", help="The first day, in UTC.")
    ],
    redact: Annotated[
        bool, Option("--redact", help="Apply today's `redact` to what is stored.")
    ] = False,
    config: ConfigFile = CONFIG,
) -> None:
    """Take id, type, key and time afresh."""
    with_lake(
        config,
        lambda lake: commands.rewrites.rebuild(
            lake, source, since.replace(tzinfo=UTC), redact=redact
        ),
    )


@app.command()
def repair(
    source: AnySource = None,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Go on without what cannot be mended.")
    ] = False,
    config: ConfigFile = CONFIG,
) -> None:
    """Mend what `verify` finds."""
    with_lake(
        config, lambda lake: commands.maintenance.repair(lake, source, accept_loss=accept_loss)
    )


@app.command()
def drop(
    source: OneSource,
    purge: Annotated[bool, Option("--purge", help="Delete the objects too.")] = False,
    yes: Yes = False,
    config: ConfigFile = CONFIG,
) -> None:
    """Remove a source's tables."""
    with_lake(config, lambda lake: commands.maintenance.drop(lake, source, purge=purge, yes=yes))
