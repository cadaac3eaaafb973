"""Fits a schema to a chunk of rows, and gives the values to store with them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.typed.kinds import can_be_kind, kinds_of
from hooklake.compactor.typed.scan import Scanner, feed, scan
from hooklake.compactor.typed.stored import Columns, bank_types, in_banks
from hooklake.compactor.typed.survey import Survey
from hooklake.shared.event import TEST_EVENT_START
from hooklake.shared.names import kind_name
from hooklake.shared.typed.rules import ENTITY
from hooklake.shared.typed.schema import Field, LeftOut, Reason, Schema
from hooklake.shared.typed.schema_builder import SchemaBuilder
from hooklake.shared.typed.slots import Slot
from hooklake.shared.typed.table_builder import TableBuilder


def evolve_schema(schema: Schema, rows: pa.Table) -> tuple[Schema, Columns]:
    """Raises TooWide."""
    is_test = pc.starts_with(rows["payload"], TEST_EVENT_START).fill_null(False)
    if not pc.any(is_test).as_py():
        return _read(schema, rows, infers=True)
    # The values of a test event are made up, so they decide no column.
    schema, _ = _read(schema, rows.filter(pc.invert(is_test)), infers=True)
    return _read(schema, rows, infers=False)


def _read(schema: Schema, rows: pa.Table, *, infers: bool) -> tuple[Schema, Columns]:
    """The rows are read kind by kind, so that one decoding serves the typed view and the kind's."""
    builder, kinds = SchemaBuilder(schema), kinds_of(schema.rules, rows)
    if infers:
        new = filter(can_be_kind, set(kinds.unique().to_pylist()) - builder.kinds.keys())
        # A kind that needs no respelling has the first claim to its name.
        for value in sorted(new, key=lambda each: (kind_name(each) != each, each)):
            builder.add_kind(value)

    typed = _Reading(builder.typed, infers=infers)
    positions, payloads, slots = [], [], list[dict[Slot, pa.Array]]()
    for value, found in _groups(kinds, list(builder.kinds)):
        group = rows.select(["payload", "key"])
        group = group if len(found) == len(rows) else group.take(found)
        positions.append(found)
        payloads.append(group["payload"].combine_chunks())
        if value is None:
            feed(payloads[-1], typed.scanner)
            slots.append({})
            continue
        kind = _Reading(table := builder.kind(value), infers=infers)
        feed(payloads[-1], typed.scanner, kind.scanner)
        values = kind.finish(payloads[-1:])
        slots.append({Slot.of(field): array for field, array in values.items()})
        entities = [array for field, array in values.items() if field.name == ENTITY]
        entities += [group["key"]] if schema.rules.of_kind(value).entity_is_key else []
        if infers and any(each.null_count < len(each) for each in entities):
            table.update(has_entity=True)

    columns = {field.stored: array for field, array in typed.finish(payloads).items()}
    schema = builder.build()
    types = bank_types(schema)
    groups = [in_banks(types, *each) for each in zip(slots, map(len, positions), strict=True)]
    columns |= {bank: pa.concat_arrays([each[bank] for each in groups]) for bank in types}
    if len(positions) > 1:
        stored_order = pa.array(np.argsort(np.concatenate(positions)))
        columns = {name: array.take(stored_order) for name, array in columns.items()}
    return schema, columns if schema.rules.kind is None else {"kind": kinds} | columns


def _groups(kinds: pa.Array, known: list[str]) -> Iterator[tuple[str | None, np.ndarray]]:
    """The positions of each known kind's rows, and under None those of the rest."""
    numbers = pc.index_in(kinds, pa.array(known, pa.string())).fill_null(len(known)).to_numpy()
    for number in np.unique(numbers) if len(numbers) else [len(known)]:
        yield [*known, None][number], np.flatnonzero(numbers == number)


class _Reading:
    """One view's part in reading a chunk. Feed its scanner, then finish it."""

    def __init__(self, table: TableBuilder, *, infers: bool) -> None:
        self._table, self._infers = table, infers
        has_no_room = table.room <= 0 and LeftOut((), Reason.UNLISTED) in table.left_out
        survey = Survey(table.covered, table.rules) if infers and not has_no_room else None
        self.scanner = Scanner(table.live, survey, to_store=True)

    def finish(self, payloads: list[pa.Array]) -> dict[Field, pa.Array]:
        """Change the table to fit the payloads that were fed, and give its live fields' values."""
        table, columns = self._table, self.scanner.results()
        if self.scanner.survey:
            candidates, left_out = self.scanner.survey.findings()
            table.admit(candidates)
            table.leave_out(left_out)
        # Each round reads the fields that the last one added. There are at most three.
        scanned = dict(columns)
        while self._infers:
            for field_id, column in scanned.items():
                table.fit(table.fields[field_id], column.fit)
            if not (unread := [field for field in table.live if field.id not in columns]):
                break
            whole = payloads[0] if len(payloads) == 1 else pa.concat_arrays(payloads)
            columns |= (scanned := scan(unread, whole, to_store=True))
        return {field: columns[field.id].array for field in table.live}
