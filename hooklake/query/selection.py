"""What a `--where` condition is tested against: the columns of the typed view."""

from hooklake.query.engines import engine_for
from hooklake.shared.catalog.typed_view import typed_columns
from hooklake.shared.catalog.view import RowsQuery, named_columns
from hooklake.shared.config import Source
from hooklake.shared.errors import InputError
from hooklake.shared.format.snapshot import State
from hooklake.shared.lake import Lake
from hooklake.shared.names import RelationNames


async def rows_of(lake: Lake, source: Source, *, with_duplicates: bool = False) -> str:
    """A subquery of the events, with each one's `line` in its segment. It needs no view."""
    names, state = RelationNames.of(source.name), await shown_state(lake, source)
    fields = state.schema.live if state.snapshot.settings.typed else ()
    dialect = engine_for(lake, source.connection).dialect(names)
    columns = typed_columns(state.schema, fields, dialect)
    rows = RowsQuery(lake.log(source), state, dialect, columns, with_duplicates).sql
    return f"({named_columns(f'({rows}) stored', dialect, fields, also=['line'])}) events"


async def shown_state(lake: Lake, source: Source) -> State:
    """The state that the catalog serves, which may be a commit behind the bucket."""
    log = lake.log(source)
    latest = await log.latest()
    shown, _ = await lake.publisher(source).shown(latest)
    if shown is None:
        raise InputError(f"{source.name} has no tables: run `hooklake repair {source.name}`")
    return latest if shown >= latest.snapshot.id else await log.state(await log.snapshot(shown))
