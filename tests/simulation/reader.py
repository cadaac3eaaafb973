"""Runs a view's own SQL on DuckDB, over the files that Trino would find in the fake catalog."""

from compression import zstd
from functools import cache

import duckdb
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from hooklake.compactor.arrow import arrow_schema
from hooklake.query.functions import duckdb_dialect
from hooklake.shared.columns import VARCHAR
from hooklake.shared.errors import QueryError
from hooklake.shared.names import RelationNames

ROOT = "s3://simulated/"
NAMES = RelationNames.of("shop")
TABLES = NAMES.raw, NAMES.compacted, NAMES.merged, NAMES.erased


def typed_value(field, is_checked):
    """Enough for the simulation's payloads, whose fields are plain numbers and text."""
    path = "$." + ".".join(field.path)
    text, kind = f"(payload ->> '{path}')", f"json_type(payload, '{path}')"
    kinds = {"bigint": "'UBIGINT'", "double": "'UBIGINT', 'DOUBLE'"}.get(field.declared)
    fitting = f"IF({kind} IN ({kinds}), CAST({text} AS {field.declared}), NULL)" if kinds else text
    if field.may_widen and field.slot is not None:
        return f"IF({kind} = 'DOUBLE' AND {is_checked}, error('a fraction'), {fitting})"
    return f"IF({fitting} IS NULL, {text}, NULL)" if field.sibling_of else fitting


DIALECT = duckdb_dialect(NAMES)._replace(
    typed_value=typed_value,
    scalar_at=lambda path: f"(payload ->> '$.{path[0]}')",
    zoned="{}",
    folds_through_unions=True,
)


@cache
def session():
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


class Reader:
    def __init__(self, metastore):
        self._metastore = metastore
        self._files, self._answers, self._defined = {}, {}, {}

    def rows(self, text):
        """Raise `QueryError` where the query would fail."""
        tables = [name for name in TABLES if name in text]
        if not self._metastore.tables.keys() >= {*tables}:
            raise QueryError("a table is missing", "TABLE_NOT_FOUND")
        files = {name: self._visible_files(name, text) for name in tables}
        inputs = text, *files.values()
        if inputs not in self._answers:
            for name in tables:
                self._define(name, files[name])
            try:
                self._answers[inputs] = session().sql(text).to_arrow_table().to_pylist()
            except duckdb.InvalidInputException as error:
                self._answers[inputs] = str(error)
        if isinstance(answer := self._answers[inputs], str):
            raise QueryError(answer, "GENERIC_USER_ERROR")
        return answer

    def rows_of_kinds(self):
        """The rows of each kind's view, but of one that fails because a column must widen."""
        views = self._metastore.views
        names = [name for name in views if name.startswith(NAMES.kind_prefix)]
        for name in names if NAMES.kind_rows in views else ():
            try:
                yield from self.rows(
                    f"WITH {NAMES.kind_rows} AS ({views[NAMES.kind_rows]}) {views[name]}"
                )
            except QueryError as error:
                if "a fraction" not in str(error):
                    raise

    def _visible_files(self, name, text):
        metastore = self._metastore
        table = metastore.definitions[name]
        partitions = metastore.tables[name] if table.partitioned_by else {(): table.location}
        return tuple(
            (values, key, metastore.store.objects[key])
            for values, location in sorted(partitions.items())
            for key in metastore.keys_in(location)
            if key.rpartition("/")[2][0] not in "._"
            # The view names the parts and the erasure list, so Trino opens no others.
            if name in (NAMES.raw, NAMES.compacted) or (values[-1] if values else key) in text
        )

    def _define(self, name, files):
        table = self._metastore.definitions[name]
        if self._defined.get(name) != (table, files):
            self._defined[name] = table, files
            schema = arrow_schema((table.all_columns | {"$path": VARCHAR}).items())
            pieces = filter(None, (self._file(table, *file) for file in files))
            rows = pa.concat_tables([schema.empty_table(), *pieces], promote_options="default")
            session().register(name, rows.combine_chunks())

    def _file(self, table, values, key, body):
        """A file that cannot be read gives no rows, which is the worst that Trino does with one."""
        if (key, body) not in self._files:
            try:
                rows = _decode(table, key, body)
            except ValueError, OSError, zstd.ZstdError:
                rows = None
            else:
                for name, value in zip(
                    [*table.partitioned_by, "$path"], [*values, ROOT + key], strict=True
                ):
                    rows = rows.append_column(name, pa.repeat(value, len(rows)))
            self._files[key, body] = rows
        return self._files[key, body]


def _decode(table, key, body):
    if table.format == "PARQUET":
        return pq.ParquetFile(pa.BufferReader(body)).read(use_threads=False)
    lines = zstd.decompress(body) if key.endswith(".zst") else body
    options = pyarrow.json.ParseOptions(
        arrow_schema(table.columns.items()), unexpected_field_behavior="ignore"
    )
    return pyarrow.json.read_json(
        pa.BufferReader(lines), pyarrow.json.ReadOptions(use_threads=False), options
    )
