"""Tests a `--where` condition on events that are in no table, and so are not sent to Trino."""

from collections.abc import Sequence

from hooklake.compactor.rows import event_rows
from hooklake.query.duck import duckdb_session
from hooklake.query.functions import define_functions, define_scalar_at, duckdb_dialect
from hooklake.shared.catalog.view import named_columns
from hooklake.shared.event import Event
from hooklake.shared.format.segment import encode_lines
from hooklake.shared.format.snapshot import State
from hooklake.shared.names import RelationNames

# Each event stands in the window of its arrival.
WINDOW_COLUMNS = """false AS compacted, CAST(NULL AS bigint) AS commit_id,
    date_trunc('minute', received_at) AS window_start, strftime(received_at, '%Y-%m-%d') AS dt,
    strftime(received_at, '%H') AS hour, strftime(received_at, '%M') AS minute"""
# The condition may have been written for Trino, and these are the likeliest that DuckDB lacks.
TRINO_FUNCTIONS = """
    CREATE MACRO json_extract_scalar(text, path) AS json_extract_string(text, path);
    CREATE MACRO regexp_like(text, pattern) AS regexp_matches(text, pattern)"""


def positions_matching(
    events: Sequence[Event], names: RelationNames, state: State, where: str
) -> set[int]:
    """Raises QueryError if DuckDB cannot run the condition."""
    if not events:
        return set()
    fields = state.schema.live if state.snapshot.settings.typed else ()
    dialect = duckdb_dialect(names)
    values = [f"{dialect.typed_value(each, 'false')} AS {each.stored}" for each in fields]
    rows = f"(SELECT {', '.join(['*', WINDOW_COLUMNS, *values])} FROM unstored)"
    named = named_columns(rows, dialect, fields, also=["line"])
    with duckdb_session() as session:
        session.register("unstored", event_rows(encode_lines(events)))
        session.execute(TRINO_FUNCTIONS)
        define_scalar_at(session)
        define_functions(session, names, fields)
        # A value that the condition cannot cast must not keep the other events from being tested.
        found = session.execute(f"SELECT line FROM ({named}) WHERE TRY({where}\n)").fetchall()
    return {line for (line,) in found}
