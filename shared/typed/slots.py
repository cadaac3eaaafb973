"""Where the values of kinds are stored.

A row has one kind, so all kinds share one set of slots, and each gives them its own meanings. Slots
come in banks: a column of a row type. A table takes one statement to gain a bank, and then needs
none for the fields that move into it.
"""

import re
from collections import Counter
from typing import NamedTuple

from hooklake.shared.columns import Column, Row
from hooklake.shared.type_parser import parse_type
from hooklake.shared.typed.schema import Field, Schema

BANK_SIZE = 32


class Slot(NamedTuple):
    bank: str
    name: str

    @classmethod
    def of(cls, field: Field) -> Slot:
        return cls.numbered(field.stored_type.sql, field.slot or 0)

    @classmethod
    def numbered(cls, type_text: str, number: int) -> Slot:
        bank, position = divmod(number, BANK_SIZE)
        return cls("_".join([*re.findall(r"\w+", type_text.lower()), str(bank)]), f"s{position}")


def banks(schema: Schema, *, whole: bool = False) -> dict[str, Row]:
    """The banks that the kinds use: with the slots that are taken, or with `whole` all."""
    taken, slots = Counter[str](), dict[str, list[Column]]()
    for kind in schema.kinds:
        taken |= Counter(kind.slots)
    for type_text, count in sorted(taken.items()):
        for number in range(count + (-count % BANK_SIZE if whole else 0)):
            bank, name = Slot.numbered(type_text, number)
            slots.setdefault(bank, []).append(Column(name, parse_type(type_text)))
    return {bank: Row(tuple(columns)) for bank, columns in slots.items()}
