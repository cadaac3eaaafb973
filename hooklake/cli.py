"""The commands and their options. Slow imports wait until a command runs."""

import io
import os
import re
import signal
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Exit, FileBinaryRead, Option, Typer

from hooklake import commands
from hooklake.output import OutputFormat, configure_stdout, write_rows
from hooklake.shared.errors import HooklakeError

if TYPE_CHECKING:
    from hooklake.shared.lake import Lake

app = Typer(
    help="Webhooks into your own bucket, queryable at once and exactly once.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _http_url(url: str | None) -> str | None:
    if url is not None and not re.match(r"https?://[^/?#\s]", url):
        raise BadParameter("write an http:// or https:// URL")
    return url


CONFIG = Path("hooklake.toml")
TABLE = OutputFormat.TABLE
ConfigFile = Annotated[
    Path, Option("--config", envvar="HOOKLAKE_CONFIG", metavar="FILE", help="The config file.")
]
FormatOption = Annotated[OutputFormat, Option(help="json is one object a line.")]
OneSource = Annotated[str, Argument(metavar="SOURCE")]
AnySource = Annotated[str | None, Argument(metavar="[SOURCE]", help="All of them, if left out.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask.")]
ConnectionOption = Annotated[str, Option(metavar="NAME", help="Which connection to use.")]
PrivateKey = Annotated[
    Path | None,
    Option(exists=True, dir_okay=False, help="For senders that sign with a private key."),
]
Override = Annotated[str | None, Option(metavar="PATH", help="In place of the source's own.")]

# `import` and `register` share these options.
Kind = Annotated[
    str | None, Option("--as", metavar="KIND", help="json, csv, parquet, orc, avro or text.")
]
Records = Annotated[
    str | None, Option(metavar="PATH", help="Where the records are, such as $.data.")
]
Encoding = Annotated[str, Option(metavar="NAME", help="Of text files.")]
DecimalMark = Annotated[Literal[".", ","] | None, Option(help="The decimal mark in a CSV.")]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How a CSV writes 01/02/2027.")
]
HeaderRows = Annotated[
    int, Option(min=1, metavar="N", help="The rows of a CSV's header, from its names down.")
]
FooterRows = Annotated[
    int | None, Option(min=0, metavar="N", help="The rows to leave out at a CSV's end.")
]


def main() -> None:
    # Leave by an exception, so that temporary files are removed and the lease is freed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.stdout = sys.stdout or io.StringIO()  # There is none if the caller closed it.
    configure_stdout()
    # Arrow's allocator keeps freed memory for a second, which adds a third to a compaction's peak.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "100")
    try:
        # Closing writes the last of the output, which may fail too.
        with sys.stdout:
            app(prog_name="hooklake")
    except BrokenPipeError:
        sys.exit(1)
    except HooklakeError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        cause = filter(None, [error.strerror or str(error) or repr(error), error.filename])
        sys.exit(f"Error: {': '.join(map(str, cause))}")


def _with_lake(path: Path, command: Callable[[Lake], Awaitable[bool | None]]) -> None:
    """Run a command on the config's store. One that returns False has said what failed."""
    import asyncio
    import logging

    from hooklake.shared.config import load_config
    from hooklake.shared.lake import open_lake
    from hooklake.shared.logs import configure_logs

    async def run() -> bool | None:
        async with open_lake(load_config(path)) as lake:
            return await command(lake)

    configure_logs(logging.WARNING)
    if asyncio.run(run()) is False:
        raise Exit(1)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("hooklake"))
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None: ...


@app.command()
def demo(config: Annotated[Path, Option("--config", hidden=True)] = CONFIG) -> None:
    """Send, compact and query events in a temporary directory."""
    commands.demo.demo()


@app.command()
def init(
    preset: Annotated[
        str | None, Option(metavar="NAME", help="A known sender, such as github.")
    ] = None,
    config: ConfigFile = CONFIG,
) -> None:
    """Write a first config."""
    commands.setup.init(config, preset)


@app.command()
def check(
    catalog: Annotated[
        bool, Option("--catalog", help="Print a Trino catalog file instead.")
    ] = False,
    format: FormatOption = TABLE,
    config: ConfigFile = CONFIG,
) -> None:
    """Test the config, secrets, store and connections."""
    from hooklake.shared.config import load_config

    if catalog:
        print(commands.probe.catalog_file(load_config(config).store), end="")
    else:
        _with_lake(config, lambda lake: commands.setup.check(lake, format))


@app.command()
def receiver(config: ConfigFile = CONFIG) -> None:
    """Take webhooks and store them."""
    commands.services.run_services(config, receiver=True, compactor=False)


@app.command()
def compactor(config: ConfigFile = CONFIG) -> None:
    """Turn closed windows into Parquet, and clean up."""
    commands.services.run_services(config, receiver=False, compactor=True)


@app.command()
def serve(config: ConfigFile = CONFIG) -> None:
    """Run the receiver and the compactor on this machine."""
    commands.services.run_services(config, receiver=True, compactor=True)


@app.command()
def send(
    source: OneSource,
    file: Annotated[
        FileBinaryRead | None,
        Argument(
            metavar="[FILE]",
            help="The body, or - for standard input. A made-up event, if left out.",
        ),
    ] = None,
    to: Annotated[
        str | None,
        Option(metavar="URL", callback=_http_url, help="In place of the local receiver."),
    ] = None,
    header: Annotated[list[str] | None, Option("--header", "-H", metavar="'NAME: VALUE'")] = None,
    private_key: PrivateKey = None,
    config: ConfigFile = CONFIG,
) -> None:
    """Post a correctly signed request."""
    import asyncio

    from hooklake.shared.config import load_config

    if not all(re.fullmatch(r"[\w-]+:[^\r\n]*", each, re.ASCII) for each in header or ()):
        raise BadParameter("write each header as 'Name: value'")
    headers = {
        name: value.strip() for name, _, value in (each.partition(":") for each in header or ())
    }
    body, key = file.read() if file else None, private_key.read_text() if private_key else None
    asyncio.run(
        commands.send.send(
            load_config(config), source, body, to=to, headers=headers, private_key=key
        )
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
    _with_lake(config, lambda lake: commands.query.query(lake, sql, connection, format, output))


@app.command()
def tail(source: OneSource, format: FormatOption = TABLE, config: ConfigFile = CONFIG) -> None:
    """Follow new events."""
    _with_lake(config, lambda lake: commands.tail.tail(lake, source, format))


@app.command()
def status(
    source: AnySource = None, format: FormatOption = TABLE, config: ConfigFile = CONFIG
) -> None:
    """Show how each source is doing."""
    _with_lake(config, lambda lake: commands.reports.status(lake, source, format))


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
    _with_lake(config, lambda lake: commands.schema.schema(lake, source, kind, only, format))


@app.command()
def snapshots(
    source: OneSource,
    id: Annotated[int | None, Argument(metavar="[ID]", help="List this snapshot's files.")] = None,
    format: FormatOption = TABLE,
    config: ConfigFile = CONFIG,
) -> None:
    """List a source's commits."""
    _with_lake(config, lambda lake: commands.reports.snapshots(lake, source, id, format))


@app.command()
def compact(
    source: AnySource = None,
    now: Annotated[bool, Option("--now", help="Close the open window too.")] = False,
    config: ConfigFile = CONFIG,
) -> None:
    """Make one pass of the compactor."""
    _with_lake(config, lambda lake: commands.maintenance.compact(lake, source, now=now))


@app.command()
def verify(
    source: AnySource = None, format: FormatOption = TABLE, config: ConfigFile = CONFIG
) -> None:
    """Audit the bucket and the catalog."""
    _with_lake(config, lambda lake: commands.maintenance.verify(lake, source, format))


@app.command()
def repair(
    source: AnySource = None,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Go on without what cannot be mended.")
    ] = False,
    config: ConfigFile = CONFIG,
) -> None:
    """Mend what `verify` finds."""
    _with_lake(
        config, lambda lake: commands.maintenance.repair(lake, source, accept_loss=accept_loss)
    )


@app.command()
def replay(
    source: OneSource,
    to: Annotated[str, Option(metavar="URL", callback=_http_url, help="Where to send them.")],
    where: Annotated[str, Option(metavar="SQL", help="A condition on the typed view.")] = "true",
    rate: Annotated[float, Option(min=0.001, help="Most requests a second.")] = 50,
    checkpoint: Annotated[
        Path | None, Option(dir_okay=False, help="Where to keep the position.")
    ] = None,
    secret_env: Annotated[
        str | None, Option(metavar="NAME", help="Sign with the secret in this variable.")
    ] = None,
    private_key: PrivateKey = None,
    config: ConfigFile = CONFIG,
) -> None:
    """Send stored events on, in order, signed afresh."""
    key = private_key.read_text() if private_key else None
    _with_lake(
        config,
        lambda lake: commands.replay.replay(
            lake,
            source,
            to=to,
            where=where,
            rate=rate,
            private_key=key,
            checkpoint=checkpoint,
            secret_env=secret_env,
        ),
    )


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
    _with_lake(
        config,
        lambda lake: commands.erase.erase(
            lake, source, key=key, where=where, dry_run=dry_run, yes=yes, now=now
        ),
    )


@app.command("import")
def import_(
    source: OneSource,
    paths: Annotated[
        list[str],
        Argument(
            metavar="PATH...", help="Files or directories, local or s3://, or - for standard input."
        ),
    ],
    id: Override = None,
    type: Annotated[
        str | None,
        Option(metavar="PATH|TYPE", help="In place of the source's own, or one type for all."),
    ] = None,
    key: Override = None,
    time: Override = None,
    column_type: Annotated[
        list[str] | None, Option(metavar="NAME=TYPE", help="A column's type, in a table.")
    ] = None,
    kind: Kind = None,
    records: Records = None,
    encoding: Encoding = "utf-8-sig",
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    header_rows: HeaderRows = 1,
    footer_rows: FooterRows = None,
    config: ConfigFile = CONFIG,
) -> None:
    """Load past events from files."""
    from hooklake.files.formats import ReadOptions, parse_records, parse_types

    options = ReadOptions(
        encoding,
        decimal,
        day_first,
        header_rows,
        footer_rows,
        parse_records(records),
        parse_types(column_type),
    )
    given = {"id": id, "type": type, "key": key, "time": time}
    overrides = {name: value for name, value in given.items() if value}
    _with_lake(
        config,
        lambda lake: commands.rewrites.import_files(
            lake, source, paths, overrides, kind=kind, options=options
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
    _with_lake(
        config,
        lambda lake: commands.rewrites.rebuild(
            lake, source, since.replace(tzinfo=UTC), redact=redact
        ),
    )


@app.command()
def drop(
    source: OneSource,
    purge: Annotated[bool, Option("--purge", help="Delete the objects too.")] = False,
    yes: Yes = False,
    config: ConfigFile = CONFIG,
) -> None:
    """Remove a source's tables."""
    _with_lake(config, lambda lake: commands.maintenance.drop(lake, source, purge=purge, yes=yes))


@app.command()
def register(
    name: Annotated[str, Argument(metavar="NAME")],
    path: Annotated[
        str,
        Argument(
            metavar="PATH", help="A file or directory, local or s3://, or - for standard input."
        ),
    ],
    type: Annotated[
        list[str] | None, Option(metavar="NAME=TYPE", help="A column's type, such as zip=varchar.")
    ] = None,
    kind: Kind = None,
    records: Records = None,
    encoding: Encoding = "utf-8-sig",
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    header_rows: HeaderRows = 1,
    footer_rows: FooterRows = None,
    connection: ConnectionOption = "default",
    format: FormatOption = TABLE,
    config: ConfigFile = CONFIG,
) -> None:
    """Make a file or directory a table."""
    from hooklake.files.formats import ReadOptions, parse_records, parse_types
    from hooklake.files.register import register

    options = ReadOptions(
        encoding,
        decimal,
        day_first,
        header_rows,
        footer_rows,
        parse_records(records),
        parse_types(type),
    )

    async def run(lake: Lake) -> None:
        table = await register(lake, name, path, kind=kind, options=options, connection=connection)
        types = table.columns | dict.fromkeys(table.partitioned_by, "varchar")
        write_rows(
            format, ["column", "type"], ((name.lower(), sql.lower()) for name, sql in types.items())
        )

    _with_lake(config, run)


@app.command()
def unregister(name: Annotated[str, Argument(metavar="NAME")], config: ConfigFile = CONFIG) -> None:
    """Remove a registered table."""
    from hooklake.files.register import unregister

    _with_lake(config, lambda lake: unregister(lake, name))
