"""Tests a `--where` condition on events that are in no table, and so are not sent to Trino."""

from collections.abc import Sequence

from hooklake.compactor.rows import event_rows
from hooklake.query.duck import duckdb_session
from hooklake.query.functions import define_functions, define_scalar_at, duckdb_dialect
from hooklake.shared.catalog.typed_view import typed_columns
from hooklake.shared.catalog.view import named_columns
from hooklake.shared.event import Event
from hooklake.shared.format.segment import encode_lines
from hooklake.shared.format.snapshot import State
from hooklake.shared.names import RelationNames

# Each event stands in the window of its arrival.
WINDOW_COLUMNS = """false AS compacted, CAST(NULL AS bigint) AS commit_id,
    date_trunc('minute', received_at) AS window_start, strftime(received_at, '%Y-%m-%d') AS dt,
    strftime(received_at, '%H') AS hour, strftime(received_at, '%M') AS minute"""


def positions_matching(
    events: Sequence[Event], names: RelationNames, state: State, where: str
) -> set[int]:
    """The condition is in DuckDB's dialect. Raises QueryError if DuckDB cannot run it."""
    if not events:
        return set()
    fields = state.schema.live if state.snapshot.settings.typed else ()
    dialect = duckdb_dialect(names)
    typed = typed_columns(state.schema, fields, dialect)
    values = [f"{sql} AS {name}" for name, sql in zip(typed.types, typed.values(None), strict=True)]
    rows = f"(SELECT {', '.join(['*', WINDOW_COLUMNS, *values])} FROM unstored)"
    named = named_columns(rows, dialect, fields, also=["line"])
    with duckdb_session() as session:
        session.register("unstored", event_rows(encode_lines(events)))
        define_scalar_at(session)
        define_functions(session, names, fields)
        found = session.execute(f"SELECT line FROM ({named}) WHERE ({where}\n)").fetchall()
    return {line for (line,) in found}
