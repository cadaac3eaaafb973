"""`query`."""

from functools import partial
from pathlib import Path

from hooklake.output import OutputFormat, counted, note, write_rows
from hooklake.query.engines import engine_for
from hooklake.shared.lake import Lake


async def query(
    lake: Lake, sql: str, connection: str, format: OutputFormat, output: Path | None
) -> None:
    # Under an ASCII locale, Python leaves the other bytes of an argument undecoded.
    sql = sql.encode(errors="surrogateescape").decode(errors="replace")
    engine, sql = engine_for(lake, connection), sql.strip().removesuffix(";")
    if not output:
        await engine.read(sql, partial(write_rows, format))
        return
    exported = await engine.export(sql, output)
    print(f"Wrote {counted(exported.rows, 'row')} to {output}.")
    if exported.as_text:
        note(
            "Stored as text: "
            + ", ".join(f"{name} ({sql})" for name, sql in exported.as_text.items())
        )
