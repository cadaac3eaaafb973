"""How a schema follows its source: pins, new columns, widening and siblings."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain, count
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from hooklake.compactor.typed.decode import NumberText
from hooklake.compactor.typed.documents import INDEX
from hooklake.compactor.typed.scan import ScannedColumn, extract, scan
from hooklake.compactor.typed.survey import Candidate, Survey
from hooklake.shared.config.pins import Pin
from hooklake.shared.event import TEST_EVENT_START
from hooklake.shared.format.columns import RESERVED
from hooklake.shared.jsonpath import JsonPath, parse_path
from hooklake.shared.typed.patterns import DOUBLE_INTEGER_BOUND
from hooklake.shared.typed.schema import Field, Schema

MAX_NAME_LENGTH = 120
MAX_PASSED_OVER = 200


def with_unseen_rows(schema: Schema) -> Schema:
    """For when rows are stored without typed values, so that views read their payloads instead."""
    fields = tuple(each if each.retired else replace(each, backfill=True) for each in schema.fields)
    return Schema(fields, has_rows=True, passed_over=((),))


def apply_pins(schema: Schema, pins: Mapping[str, Pin]) -> Schema:
    builder = SchemaBuilder(schema)
    builder.pin(pins)
    builder.rename_clashes()
    return builder.build()


def evolve_schema(
    schema: Schema, max_columns: int, payloads: pa.Array
) -> tuple[Schema, dict[str, pa.Array]]:
    """Evolve the schema to hold the payloads, and give its live fields' values by stored name.

    Raises TooWide.
    """
    is_test = pc.starts_with(payloads, TEST_EVENT_START)
    if pc.any(is_test).as_py():
        # The values of a test event are made up, so they decide no column.
        real = payloads.filter(pc.invert(is_test))
        evolved, _ = evolve_schema(schema, max_columns, real)
        return replace(evolved, has_rows=True), extract(evolved.live, payloads, to_store=True)

    builder = SchemaBuilder(schema)
    room = max_columns - sum(_is_inferred(field) for field in builder.live)
    survey = Survey(field.path for field in builder.live if _covers_its_path(field))
    readings = scan(builder.live, payloads, survey if room > 0 else None, to_store=True)
    candidates, passed_over = survey.findings()
    builder.admit(candidates, room)
    if len(payloads) and (room <= 0 or len(candidates) > room):
        passed_over = [()]

    # Each round reads the fields that the last one added. There are at most three.
    scanned = dict(readings)
    while True:
        for id_, reading in scanned.items():
            builder.fit(builder.fields[id_], reading)
        if not (unread := [field for field in builder.live if field.id not in readings]):
            break
        readings |= (scanned := scan(unread, payloads, to_store=True))

    builder.pass_over(passed_over)
    builder.has_rows |= len(payloads) > 0
    evolved = builder.build()
    arrays = {field.stored: readings[field.id].array for field in evolved.live}
    return evolved, arrays


class SchemaBuilder:
    """A schema that is being changed. `has_rows` and `passed_over` describe earlier chunks."""

    def __init__(self, schema: Schema) -> None:
        self.fields = {field.id: field for field in schema.fields}
        self.has_rows = schema.has_rows
        self.passed_over = list(schema.passed_over)

    @property
    def live(self) -> list[Field]:
        return [field for field in self.fields.values() if not field.retired]

    def build(self) -> Schema:
        return Schema(tuple(self.fields.values()), self.has_rows, tuple(self.passed_over))

    def pass_over(self, paths: Iterable[JsonPath]) -> None:
        for path in paths:
            if not self._was_passed_over(path):
                is_all = not path or len(self.passed_over) == MAX_PASSED_OVER
                self.passed_over = [()] if is_all else [*self.passed_over, path]

    def pin(self, pins: Mapping[str, Pin]) -> None:
        """A pin takes its name from any column that has it."""
        wanted = {name: (parse_path(pin.path), pin.type) for name, pin in pins.items()}
        for field in self.live:
            is_pin = field.pinned and field.sibling_of is None
            if is_pin and wanted.get(field.name) == (field.path, field.declared):
                del wanted[field.name]
            elif is_pin or field.name in wanted:
                self._retire(field)
                if self.has_rows:
                    self.pass_over([field.path])
        for name, (path, declared) in wanted.items():
            self._add(name, path, declared, backfill=self.has_rows, pinned=True)

    def rename_clashes(self) -> None:
        """Of names that Trino takes for one, a pin's stays, and else the oldest."""
        taken = set(RESERVED)
        for field in sorted(self.live, key=lambda each: not each.pinned):
            if _folded(name := field.name) in taken:
                self._change(field, name=(name := self._free_name(name, field.path)))
            taken.add(_folded(name))

    def admit(self, candidates: list[Candidate], room: int) -> None:
        """Add the best-filled candidates, and of equals the shallowest."""
        ranked = sorted(candidates, key=lambda candidate: (-candidate.filled, len(candidate.path)))
        names: dict[JsonPath, str] = {}
        # A path that needs no respelling has the first claim to its name.
        for path, *_ in sorted(ranked[: max(room, 0)], key=lambda one: _is_respelled(one.path)):
            names[path] = self._free_name(_name_for(path), path, names.values())
        for path, declared, _ in candidates:
            if path in names:
                # Earlier rows may have had an object here, or a list at an index on the way.
                seen_before = declared == "json" or any(INDEX.fullmatch(str(s)) for s in path)
                backfill = (seen_before and self.has_rows) or self._was_passed_over(path)
                self._add(names[path], path, declared, backfill=backfill)

    def fit(self, field: Field, reading: ScannedColumn) -> None:
        """Widen the field, or give it a sibling, if a value did not fit."""
        if field.retired or field.sibling_of is not None:
            return
        if field.declared == "bigint" and not (field.pinned or field.outgrew_double):
            extremes = pc.min_max(reading.array).as_py().values()
            if any(abs(extreme or 0) >= DOUBLE_INTEGER_BOUND for extreme in extremes):
                self._change(field, outgrew_double=True)
            elif NumberText in reading.kinds:
                self._widen(field)
                return
        if reading.has_mismatches and not self._sibling(field):
            self._add_sibling(field, self._free_name(f"{field.name}__text", field.path))

    def _widen(self, field: Field) -> None:
        sibling = self._sibling(field)
        self._retire(field)
        wider = self._add(field.name, field.path, "double", backfill=True)
        if sibling:
            self._add_sibling(wider, sibling.name)

    def _add(self, name: str, path: JsonPath, declared: str, **options: Any) -> Field:
        field = Field(len(self.fields) + 1, name, path, declared, **options)
        self.fields[field.id] = field
        return field

    def _add_sibling(self, of: Field, name: str) -> None:
        backfill = self.has_rows  # An object that came before the column does not fit it either.
        self._add(name, of.path, of.declared, backfill=backfill, pinned=of.pinned, sibling_of=of.id)

    def _sibling(self, of: Field) -> Field | None:
        return next((field for field in self.live if field.sibling_of == of.id), None)

    def _retire(self, field: Field) -> None:
        for retiring in filter(None, (field, self._sibling(field))):
            self._change(retiring, retired=True)

    def _change(self, field: Field, **changes: bool | str) -> None:
        self.fields[field.id] = replace(self.fields[field.id], **changes)

    def _was_passed_over(self, path: JsonPath) -> bool:
        return any(path[: len(prefix)] == prefix for prefix in self.passed_over)

    def _free_name(self, name: str, path: JsonPath, claimed: Iterable[str] = ()) -> str:
        """A retired name returns only for the same path, so no query changes its meaning."""
        used = (old.name for old in self.fields.values() if not old.retired or old.path != path)
        taken = set(map(_folded, [*used, *RESERVED, *claimed]))
        numbered = (f"{name}_{number}" for number in count(2))
        return next(one for one in chain([name], numbered) if _folded(one) not in taken)


def _folded(name: str) -> str:
    """Trino compares names letter by letter in upper case, so a dotless i is an i."""
    if name.isascii():
        return name
    return "".join(each.upper().lower() if len(each.upper()) == 1 else each for each in name)


def _name_for(path: JsonPath) -> str:
    steps = (re.sub(r"\W", "_", str(step).lower()) or "_" for step in path)
    return "__".join(steps)[:MAX_NAME_LENGTH]


def _is_respelled(path: JsonPath) -> bool:
    return _name_for(path).split("__") != list(path)


def _is_inferred(field: Field) -> bool:
    return not field.pinned and field.sibling_of is None


def _covers_its_path(field: Field) -> bool:
    """A pin under a name of its own leaves the path its usual column too."""
    return not field.pinned or field.name == _name_for(field.path)
