"""Commands that set Hooklake up, run it and send to it."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, FileBinaryRead, Option

from hooklake import commands
from hooklake.cli.app import (
    CONFIG,
    TABLE,
    ConfigFile,
    FormatOption,
    OneSource,
    PrivateKey,
    app,
    http_url,
    with_lake,
)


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
        with_lake(config, lambda lake: commands.setup.check(lake, format))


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
        Option(metavar="URL", callback=http_url, help="In place of the local receiver."),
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
def replay(
    source: OneSource,
    to: Annotated[str, Option(metavar="URL", callback=http_url, help="Where to send them.")],
    where: Annotated[str, Option(metavar="SQL", help="A condition on the typed view.")] = "true",
    rate: Annotated[float, Option(min=0.001, help="Most requests a second.")] = 50,
    checkpoint: Annotated[
        Path | None, Option(dir_okay=False, help="Where to keep the position.")
    ] = None,
    secret_env: Annotated[
        str | None, Option(metavar="NAME", help="Sign with the secret in this variable.")
    ] = None,
    skip_refused: Annotated[
        bool, Option("--skip-refused", help="Go on past a 4xx, and list those events.")
    ] = False,
    private_key: PrivateKey = None,
    config: ConfigFile = CONFIG,
) -> None:
    """Send stored events on, in order, signed afresh."""
    key = private_key.read_text() if private_key else None
    with_lake(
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
            skip_refused=skip_refused,
        ),
    )
