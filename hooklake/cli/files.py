"""Commands that read the user's own files."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from hooklake import commands
from hooklake.cli.app import (
    CONFIG,
    TABLE,
    ConfigFile,
    ConnectionOption,
    FormatOption,
    OneSource,
    app,
    with_lake,
)
from hooklake.output import write_rows

if TYPE_CHECKING:
    from hooklake.shared.lake import Lake

Override = Annotated[str | None, Option(metavar="PATH", help="In place of the source's own.")]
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
    with_lake(
        config,
        lambda lake: commands.rewrites.import_files(
            lake, source, paths, overrides, kind=kind, options=options
        ),
    )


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

    with_lake(config, run)


@app.command()
def unregister(name: Annotated[str, Argument(metavar="NAME")], config: ConfigFile = CONFIG) -> None:
    """Remove a registered table."""
    from hooklake.files.register import unregister

    with_lake(config, lambda lake: unregister(lake, name))
