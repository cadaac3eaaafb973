"""What a `--where` condition is tested against: the columns of the typed view."""

from hooklake.engine import engine_for
from shared.catalog.view import named_columns, view_statement
from shared.config import Source
from shared.errors import InputError
from shared.lake import Lake
from shared.names import Names
from shared.table.snapshot import State


async def visible_rows(lake: Lake, source: Source) -> str:
    """A subquery of the events, with each one's `line` in its segment."""
    names, state = Names.of(source.name), await _shown(lake, source)
    if state.snapshot.settings.typed:
        return f"({named_columns(names.typed_rows, state.schema.live, also=['line'])}) events"
    return f"({named_columns(names.rows, also=['line'])}) events"


async def stored_rows(lake: Lake, source: Source) -> str:
    """A subquery of the events and of their hidden copies."""
    names, state = Names.of(source.name), await _shown(lake, source)
    fields = state.schema.live if state.snapshot.settings.typed else ()
    dialect = engine_for(lake, source.connection).dialect(names)
    rows = view_statement(names, state, dialect, fields=fields, with_duplicates=True)
    return f"({named_columns(f'({rows}) stored', fields)}) events"


async def _shown(lake: Lake, source: Source) -> State:
    """The state that the catalog serves, which may be a commit behind the bucket."""
    table = lake.table(source)
    latest = await table.latest()
    shown, _ = await lake.tables(source).shown(latest)
    if shown is None:
        raise InputError(f"{source.name} has no tables: run `hooklake repair {source.name}`")
    return latest if shown >= latest.snapshot.id else await table.state(await table.snapshot(shown))
