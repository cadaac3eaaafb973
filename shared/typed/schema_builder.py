"""How a schema changes as a whole: its rules, its kinds, and the ids that its tables share."""

from collections.abc import Collection

from msgspec.structs import replace

from hooklake.shared.jsonpath import JsonPath
from hooklake.shared.typed.naming import free_kind_name
from hooklake.shared.typed.rules import MAX_KINDS, Rules
from hooklake.shared.typed.schema import Kind, Reason, Schema
from hooklake.shared.typed.table_builder import TableBuilder


class SchemaBuilder:
    def __init__(self, schema: Schema) -> None:
        self.typed = TableBuilder(schema, schema.rules.of_table(), self._next_id)
        self.kinds = {kind.value: kind for kind in schema.kinds}
        self.needs_history = False
        """Whether the stored rows must be read again, because the schema may not fit them."""
        self._schema, self._last_id = schema, schema.last_id
        self._has_kinds_left_out = schema.has_kinds_left_out
        self._opened: dict[str, TableBuilder] = {}

    def kind(self, value: str) -> TableBuilder:
        if value not in self._opened:
            rules = self._schema.rules.of_table(value)
            self._opened[value] = TableBuilder(self.kinds[value], rules, self._next_id)
        return self._opened[value]

    def add_kind(self, value: str) -> None:
        """Add it if there is room."""
        if len(self.kinds) >= MAX_KINDS:
            self._has_kinds_left_out = True
            return
        name = free_kind_name(value, self._schema.rules.max_kind_name, self.kinds.values())
        self.kinds[value] = Kind(value=value, name=name)
        self.kind(value).follow(self.kind(value).rules)
        self.needs_history |= self._has_kinds_left_out

    def build(self) -> Schema:
        tables = [self.typed, *self._opened.values()]
        needs_history = self.needs_history or any(table.needs_history for table in tables)
        baseline = self._next_id() if needs_history else self._schema.baseline
        kinds = self.kinds | {value: table.build() for value, table in self._opened.items()}
        schema: Schema = self.typed.build()
        return replace(
            schema,
            kinds=tuple(kinds.values()),
            has_kinds_left_out=self._has_kinds_left_out,
            ids_taken=self._last_id,
            baseline=baseline,
        )

    def _next_id(self) -> int:
        self._last_id += 1
        return self._last_id


def with_rules(schema: Schema, rules: Rules) -> Schema:
    """The schema under these rules. Every stored file is stale under it."""
    old = schema.rules
    kinds = schema.kinds if rules.kind == old.kind else ()
    builder = SchemaBuilder(replace(schema, rules=rules, kinds=kinds, has_kinds_left_out=False))
    if rules.stores_values:
        builder.typed.follow(old.of_table())
    for value in builder.kinds:
        builder.kind(value).follow(old.of_table(value))
        if not rules.of_kind(value).has_entity:
            builder.kind(value).update(has_entity=False)
    builder.needs_history = True
    return builder.build()


def without(schema: Schema, paths: Collection[JsonPath], kinds: Collection[str]) -> Schema:
    """The schema with no trace of these. A pin stays, since it comes from the config."""
    kept = tuple(kind for kind in schema.kinds if kind.value not in kinds)
    builder = SchemaBuilder(replace(schema, kinds=kept))
    for table in [builder.typed, *map(builder.kind, builder.kinds)]:
        fields = list(table.fields.values())
        table.forget(each for each in fields if each.path in paths and not each.pinned)
        # A key that was only ever null cannot be traced to its events.
        left_out = (each for each in table.left_out if each.reason is not Reason.NULL)
        table.left_out = dict.fromkeys(each for each in left_out if each.path not in paths)
    return builder.build()
