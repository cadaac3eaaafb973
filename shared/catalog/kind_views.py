"""The text of each kind's views, and of the one swapped view that they all read.

That view has the stored slots. A kind's view gives them names, so it changes only with its fields.
"""

from dataclasses import dataclass

from hooklake.shared.catalog.dialect import Dialect
from hooklake.shared.catalog.typed_view import IS_CHECKED
from hooklake.shared.catalog.view import RAW_HEADERS, ExtraColumns, named_columns
from hooklake.shared.columns import INTEGER, TIMESTAMP, VARCHAR
from hooklake.shared.config.typed import kind_places
from hooklake.shared.format.columns import VIEW_COLUMNS
from hooklake.shared.format.snapshot import State
from hooklake.shared.jsonpath import EACH
from hooklake.shared.names import RelationNames
from hooklake.shared.sql import literal
from hooklake.shared.typed import Field, Kind
from hooklake.shared.typed.rules import ENTITY, STAGE, VERSION, Rules, wildcard_pattern
from hooklake.shared.typed.slots import Slot, banks

LATEST_STORED_FIRST = "received_at DESC, window_start DESC, commit_id DESC NULLS FIRST, line DESC"


def kind_columns(state: State, dialect: Dialect, *, from_payloads: bool = False) -> ExtraColumns:
    """`lowest` is a constant in each branch, so a query on stored values reads no payload.

    With `from_payloads`, no row claims to have stored values. That suits any version of a kind's
    view, and so serves while those are replaced.
    """
    schema, slots = state.schema, banks(state.schema, whole=True)

    def values(lowest: int | None) -> list[str]:
        if lowest is None:
            # A union gives each null its type. Without one, that must be written out.
            casts = [f"CAST(NULL AS {dialect.type_name(type_)})" for type_ in slots.values()]
            nulls = ["NULL"] * len(slots) if state.file_sets else casts
            return [_kind(schema.rules, dialect, RAW_HEADERS), "0", "0", *nulls]
        kind = _kind(schema.rules, dialect, "headers")
        kind = (
            "kind"
            if lowest >= schema.baseline
            else f"IF(fields >= {schema.baseline}, kind, {kind})"
        )
        stored = ["least(fields, 0)", "0"] if from_payloads else ["fields", str(lowest)]
        return [kind, *stored, *slots]

    return ExtraColumns({"kind": VARCHAR, "fields": INTEGER, "lowest": INTEGER, **slots}, values)


@dataclass(frozen=True)
class KindQuery:
    names: RelationNames
    state: State
    kind: Kind
    dialect: Dialect

    @property
    def events(self) -> str:
        columns = self.kind.shown_columns
        return named_columns(f"({self._rows(columns)}) typed", self.dialect, columns)

    @property
    def latest(self) -> str:
        """Of each entity, the event that its sender made last."""
        rules, columns = self.state.schema.rules, self.kind.columns
        hidden = {field.name: field.stored for field in columns if field.is_hidden}
        order = [f"{hidden[VERSION]} DESC NULLS LAST"] if VERSION in hidden else []
        order += ["event_time DESC"] if rules.has_sender_time else []
        order += [f"{_stage(rules, hidden.get(STAGE, 'event_type'))} DESC"] if rules.stages else []
        entity = hidden.get(ENTITY, "key")
        window = f"PARTITION BY {entity} ORDER BY {', '.join([*order, LATEST_STORED_FIRST])}"
        ranked = (
            f"(SELECT *, row_number() OVER ({window}) AS age FROM ({self._rows(columns)}) typed "
            f"WHERE {entity} IS NOT NULL) ranked WHERE age = 1"
        )
        return named_columns(ranked, self.dialect, self.kind.shown_columns)

    def _rows(self, columns: tuple[Field, ...]) -> str:
        if self.dialect.folds_through_unions:
            return self._select(columns, "lowest")
        lowest = min((each.fields for each in self.state.file_sets), default=0)
        raw, stored = self._select(columns, "0"), self._select(columns, str(lowest))
        return f"{raw} AND NOT compacted UNION ALL {stored} AND compacted"

    def _select(self, columns: tuple[Field, ...], lowest: str) -> str:
        is_kind, values = f"kind = {literal(self.kind.value)}", []
        for field in columns:
            needed = self.state.schema.stored_from(field)
            # An engine may test an analyst's condition before it has left out the other kinds.
            from_payload = self.dialect.typed_value(field, f"{IS_CHECKED} AND {is_kind}")
            is_stored = f"{lowest} >= {needed} OR fields >= {needed}"
            values.append(
                f"IF({is_stored}, {self._stored(field)}, {from_payload}) AS {field.stored}"
            )
        selected = ", ".join([*VIEW_COLUMNS, "line", *values])
        return f"SELECT {selected} FROM {self.names.kind_rows} WHERE {is_kind}"

    def _stored(self, field: Field) -> str:
        """A list of rows is put together from its members' lists, position by position."""
        dialect, depth = self.dialect, field.path.count(EACH)
        value = ".".join(Slot.of(field)) + "".join(f"[at{level}]" for level in range(depth))
        if not field.members:
            return (
                dialect.zoned_member.format(value) if depth and field.type == TIMESTAMP else value
            )
        members = ", ".join(map(self._stored, field.members))
        row = f"CAST(ROW({members}) AS {dialect.type_name(field.type.members[0].type)})"
        return dialect.transform.format(value, f"at{depth}", f"IF(at{depth} IS NULL, NULL, {row})")


def _kind(rules: Rules, dialect: Dialect, headers: str) -> str:
    """What `compactor.typed.kinds` gives."""
    if places := kind_places(str(rules.kind)):
        found = [
            dialect.scalar_at(term.path)
            if term.kind == "$"
            else dialect.map_value.format(headers, literal(term.key))
            for term in places
        ]
        return f"coalesce({', '.join(found)}, NULL)"
    group = f"regexp_extract(event_type, {literal(rules.type_pattern)}, 1)"
    return f"coalesce(nullif({group}, ''), event_type)"


def _stage(rules: Rules, value: str) -> str:
    """The position in `stages` of the first pattern that matches, or else that of `*`."""
    patterns = {
        at: literal(rf"\A{wildcard_pattern(each)}\z") for at, each in enumerate(rules.stages)
    }
    del patterns[other := rules.stages.index("*")]
    cases = (
        f"WHEN regexp_extract({value}, {each}) <> '' THEN {at}" for at, each in patterns.items()
    )
    return f"CASE {' '.join(cases)} ELSE {other} END"
