"""The typed columns of a Parquet file, which are the same for all rows under one schema."""

from collections.abc import Mapping

import pyarrow as pa

from hooklake.compactor.arrow import to_arrow
from hooklake.shared.typed import Schema
from hooklake.shared.typed.slots import Slot, banks

type Columns = dict[str, pa.Array]


def bank_types(schema: Schema) -> dict[str, pa.StructType]:
    return {bank: to_arrow(type_) for bank, type_ in banks(schema).items()}


def in_banks(
    types: Mapping[str, pa.StructType], slots: Mapping[Slot, pa.Array], length: int
) -> Columns:
    """Every bank, with nulls in the slots that are not given."""
    columns, used = {}, {slot.bank for slot in slots}
    for bank, type_ in types.items():
        if bank in used:
            nulls = pa.nulls(length, type_.field(0).type)
            arrays = [slots.get(Slot(bank, name), nulls) for name in type_.names]
            columns[bank] = pa.StructArray.from_arrays(arrays, fields=list(type_))
        else:
            columns[bank] = pa.nulls(length, type_)
    return columns


def carried_over(schema: Schema, rows: pa.Table) -> Columns:
    """The values of stored rows that lack none, in the columns that the schema has now."""
    stored, columns = set(rows.column_names), {}
    for field in schema.live:
        name = field.stored
        columns[name] = rows[name] if name in stored else pa.nulls(len(rows), to_arrow(field.type))
    if schema.rules.kind is None:
        return columns
    types, slots = bank_types(schema), dict[Slot, pa.Array]()
    for bank in stored & types.keys():
        array = rows[bank].combine_chunks()
        slots |= zip((Slot(bank, name) for name in array.type.names), array.flatten(), strict=True)
    return {"kind": rows["kind"]} | columns | in_banks(types, slots, len(rows))
