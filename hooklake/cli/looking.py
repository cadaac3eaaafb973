"""Commands that read, and change nothing."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from hooklake import commands
from hooklake.cli.app import (
    CONFIG,
    TABLE,
    AnySource,
    ConfigFile,
    ConnectionOption,
    FormatOption,
    OneSource,
    app,
    with_lake,
)


@app.command()
def query(
    sql: Annotated[str, Argument(metavar="SQL")],
    output: Annotated[
        Path | None, Option(metavar="FILE.parquet", dir_okay=False, help="Export the result.")
    ] = None,
    connection: ConnectionOption = "default",
    format: FormatOption = TABLE,
    config: ConfigFile = CONFIG,
) -> None:
    """Run SQL on the configured engine."""
    with_lake(config, lambda lake: commands.query.query(lake, sql, connection, format, output))


@app.command()
def tail(source: OneSource, format: FormatOption = TABLE, config: ConfigFile = CONFIG) -> None:
    """Follow new events."""
    with_lake(config, lambda lake: commands.tail.tail(lake, source, format))


@app.command()
def show(
    source: OneSource,
    event_id: Annotated[str, Argument(metavar="EVENT_ID")],
    format: FormatOption = TABLE,
    config: ConfigFile = CONFIG,
) -> None:
    """Show one event, and every delivery of it."""
    with_lake(config, lambda lake: commands.show.show(lake, source, event_id, format))


@app.command()
def status(
    source: AnySource = None, format: FormatOption = TABLE, config: ConfigFile = CONFIG
) -> None:
    """Show how each source is doing."""
    with_lake(config, lambda lake: commands.status.status(lake, source, format))


@app.command()
def schema(
    source: OneSource,
    kind: Annotated[str | None, Argument(metavar="[KIND]", help="Of this kind's view.")] = None,
    only: Annotated[
        Literal["columns", "kinds", "left-out"] | None,
        Option(help="One of the lists. In JSON or CSV, columns is the default."),
    ] = None,
    format: FormatOption = TABLE,
    config: ConfigFile = CONFIG,
) -> None:
    """List a source's columns, its kinds, and the fields that have no column."""
    with_lake(config, lambda lake: commands.schema.schema(lake, source, kind, only, format))


@app.command()
def snapshots(
    source: OneSource,
    id: Annotated[int | None, Argument(metavar="[ID]", help="List this snapshot's files.")] = None,
    format: FormatOption = TABLE,
    config: ConfigFile = CONFIG,
) -> None:
    """List a source's commits."""
    with_lake(config, lambda lake: commands.snapshots.snapshots(lake, source, id, format))


@app.command()
def verify(
    source: AnySource = None, format: FormatOption = TABLE, config: ConfigFile = CONFIG
) -> None:
    """Audit the bucket and the catalog."""
    with_lake(config, lambda lake: commands.maintenance.verify(lake, source, format))
