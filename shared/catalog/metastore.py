"""The statements that change Trino's catalog. Each is safe to repeat."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import batched
from textwrap import shorten
from typing import Any

from hooklake.shared.catalog.client import Trino, target_for
from hooklake.shared.catalog.relations import ExternalTable, View
from hooklake.shared.columns import Column
from hooklake.shared.errors import Conflict, EngineUnavailable, QueryError, ViewRefused
from hooklake.shared.sql import identifier, literal, literals

ALREADY_EXISTS = (
    "ALREADY_EXISTS",
    "SCHEMA_ALREADY_EXISTS",
    "TABLE_ALREADY_EXISTS",
    "COLUMN_ALREADY_EXISTS",
)

METASTORE_ERROR = "HIVE_METASTORE_ERROR"
COMMENTS_AT_ONCE = 32  # Each takes one of the 150 stages that Trino allows a query.

type Comments = dict[str, str | None]


class Metastore:
    def __init__(self, trino: Trino) -> None:
        self.trino = trino
        self.target = target_for(trino.connection)

    async def comments(self, names: Sequence[str], also: Sequence[str] = ()) -> Comments:
        """The comments of those tables and views that exist.

        Trino leaves out a table whose lookup fails, so the absence of one of `names` is confirmed.
        """
        comments: Comments = {}
        for some in batched([*names, *also], COMMENTS_AT_ONCE, strict=False):
            comments |= await self._listed_comments(some)
        for name in names:
            if name not in comments and await self._exists(name):
                # It may have been created since the listing.
                comments |= await self._listed_comments([name])
                if name not in comments:
                    raise EngineUnavailable(f"Trino cannot read the comment of {name} just now")
        return comments

    async def names_starting(self, prefix: str) -> list[str]:
        pattern = literal(prefix.replace("_", "!_") + "%")
        statement = f"SHOW TABLES FROM {identifier(*self.target)} LIKE {pattern} ESCAPE '!'"
        return [
            row[0] for row in await self.trino.execute(statement, tolerate=("SCHEMA_NOT_FOUND",))
        ]

    async def _exists(self, name: str) -> bool:
        try:
            await self.trino.execute(f"SHOW COLUMNS FROM {identifier(name)}")
        except QueryError as error:
            return error.name not in ("TABLE_NOT_FOUND", "SCHEMA_NOT_FOUND")
        return True

    async def _listed_comments(self, names: Sequence[str]) -> Comments:
        catalog, schema = map(literal, self.target)
        # Each name gets its own SELECT, because an IN list makes Trino read the whole schema.
        statement = " UNION ALL ".join(
            "SELECT table_name, comment FROM system.metadata.table_comments WHERE catalog_name = "
            f"{catalog} AND schema_name = {schema} AND table_name = {literal(name)}"
            for name in names
        )
        return {row[0]: row[1] for row in await self.trino.execute(statement)}

    async def create_schema(self) -> None:
        # Look first: Trino demands the right to create a schema even if it exists already.
        found = await self.trino.execute(f"SHOW SCHEMAS FROM {identifier(self.target.catalog)}")
        if [self.target.schema] not in found:
            statement = f"CREATE SCHEMA IF NOT EXISTS {identifier(*self.target)}"
            await self.trino.execute(statement, tolerate=ALREADY_EXISTS)

    async def create_table(self, table: ExternalTable) -> None:
        columns = ", ".join(Column(*column).sql for column in table.all_columns.items())
        await self.trino.execute(
            f"CREATE TABLE IF NOT EXISTS {table.name} ({columns}) "
            f"COMMENT {literal(table.first_comment)} WITH ("
            f"format = {literal(table.format)}, external_location = {literal(table.location)}, "
            f"partitioned_by = ARRAY[{literals(table.partitioned_by)}])",
            tolerate=ALREADY_EXISTS,
        )

    async def add_columns(self, table: ExternalTable) -> None:
        present = {row[0] for row in await self.trino.execute(f"SHOW COLUMNS FROM {table.name}")}
        for name, type_ in table.columns.items():
            if name not in present:
                statement = f"ALTER TABLE {table.name} ADD COLUMN IF NOT EXISTS {name} {type_.sql}"
                await self.trino.execute(statement, tolerate=ALREADY_EXISTS)

    async def set_comment(self, table: ExternalTable) -> None:
        await self.trino.execute(f"COMMENT ON TABLE {table.name} IS {literal(table.comment)}")

    async def partitions(self, table: str) -> set[tuple[str, ...]]:
        return set(map(tuple, await self.trino.execute(f'SELECT * FROM "{table}$partitions"')))

    async def count(self, view: str, condition: str) -> int:
        return int(
            (await self.trino.execute(f"SELECT count(*) FROM {view} WHERE {condition}"))[0][0]
        )

    async def register(self, table: str, values: dict[str, str], location: str) -> None:
        """A partition that is registered already stays as it is."""
        call = self._call("register_partition", table, values, location)
        await self._with_second_try(table, call, tolerate=ALREADY_EXISTS)

    async def file_in(self, table: str, values: dict[str, str]) -> str | None:
        """The URL of one file that the partition reads, if it reads any."""
        where = " AND ".join(f"{name} = {literal(value)}" for name, value in values.items())
        rows = await self.trino.execute(f'SELECT "$path" FROM {table} WHERE {where} LIMIT 1')
        return str(rows[0][0]) if rows else None

    async def unregister(self, table: str, values: dict[str, str]) -> None:
        call = self._call("unregister_partition", table, values)
        await self.trino.execute(call, tolerate=("NOT_FOUND",))

    async def write_view(
        self, view: View, *, replace: bool, confirm: Callable[[], Awaitable[None]]
    ) -> None:
        """Write the view unless `confirm` raises.

        Trino aborts a transaction that idles for five minutes. So a process that freezes after
        confirming cannot wake up much later and put back a view whose files are gone.
        """
        verb = "CREATE OR REPLACE" if replace else "CREATE"
        statement = f"{verb} VIEW {view.name} COMMENT {literal(view.comment)} AS\n{view.text}"
        try:
            await self._with_second_try(view.name, statement, confirm=confirm)
        except QueryError as error:
            if error.name == METASTORE_ERROR:
                raise ViewRefused(_refusal(view, error), error.name) from None
            if error.name not in ALREADY_EXISTS:
                raise
            if replace:
                raise Conflict(f"{view.name} was created by another process") from None

    async def drop(self, *, views: Sequence[str] = (), tables: Sequence[str] = ()) -> None:
        for kind, names in (("VIEW", views), ("TABLE", tables)):
            for name in names:
                await self.trino.execute(f"DROP {kind} IF EXISTS {name}")

    async def _with_second_try(self, name: str, statement: str, **options: Any) -> None:
        """A metastore may fail in passing, as the file metastore does when two callers race."""
        try:
            await self.trino.execute(statement, **options)
        except QueryError as error:
            if error.name != METASTORE_ERROR:
                raise
            # This raises if the metastore is down, so a second failure is the statement's own.
            await self.comments([name])
            await self.trino.execute(statement, **options)

    def _call(self, procedure: str, table: str, values: dict[str, str], *rest: str) -> str:
        arguments = [literals([self.target.schema, table]), f"ARRAY[{literals(values)}]"]
        arguments += [f"ARRAY[{literals(values.values())}]", *map(literal, rest)]
        return f"CALL {identifier(self.target.catalog)}.system.{procedure}({', '.join(arguments)})"


def _refusal(view: View, error: QueryError) -> str:
    # A Hive metastore's message goes on with a stack trace, and may quote the whole view.
    reason = shorten(str(error).partition("\n")[0], 160, placeholder=" ...")
    return (
        f"the catalog refused {view.name}, whose SQL has {len(view.text):,} characters ({reason}): "
        "give the metastore more room for a view's text, or set typed = false"
    )
