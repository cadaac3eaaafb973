"""What a source's tables and views are called."""

import re
from typing import NamedTuple, Self

# A Hive metastore takes no longer name.
MAX_RELATION_NAME = 128
LATEST = "__latest"


class RelationNames(NamedTuple):
    view: str
    typed: str
    rows: str
    typed_rows: str
    kind_rows: str
    raw: str
    compacted: str
    merged: str
    erased: str

    @classmethod
    def of(cls, source: str) -> Self:
        view = f"webhook_{source.replace('-', '_')}"
        return cls(view, *(f"{view}_{suffix}" for suffix in cls._fields[1:]))

    @property
    def kind_prefix(self) -> str:
        """The name of a kind's view is this, and then the kind's name."""
        return f"{self.view}__"


def kind_name(value: str) -> str:
    return re.sub("[^a-z0-9]", "_", value.lower())
