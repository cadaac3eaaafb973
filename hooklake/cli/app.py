"""The program, and the options that its commands share."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option, Typer

from hooklake.output import OutputFormat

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


def http_url(url: str | None) -> str | None:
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


def with_lake(path: Path, command: Callable[[Lake], Awaitable[bool | None]]) -> None:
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
