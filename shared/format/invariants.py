"""What must hold between one snapshot and the next. The log refuses any other commit."""

from collections.abc import Iterator
from itertools import pairwise

from hooklake.shared.format.snapshot import State
from hooklake.shared.format.window import Window
from hooklake.shared.typed import Schema


def broken_invariants(old: State, new: State, *, added_rows: int, seal: Window) -> Iterator[str]:
    """`added_rows` is how many rows the committer means to add, less those it means to remove."""
    before, after = old.snapshot, new.snapshot
    for watermark in ("raw_from", "merged_until", "segments_from"):
        if getattr(after, watermark) < getattr(before, watermark):
            yield f"it lowers {watermark}"
    if max(after.merged_until, after.segments_from) > after.raw_from:
        yield "it moves a watermark past raw_from"
    if after.raw_from > seal:
        yield "it compacts windows that are not sealed"

    if any(each.last_window >= after.merged_until for each in new.parts) or not all(
        after.merged_until <= each.first_window < after.raw_from for each in new.windows
    ):
        yield "it has a file set on the wrong side of a watermark"
    if any(first.last_window >= second.first_window for first, second in pairwise(new.file_sets)):
        yield "it has file sets that overlap or are out of order"
    if new.rows != old.rows + added_rows:
        yield f"it holds {new.rows:,} rows where {old.rows + added_rows:,} are due"

    last_id = new.schema.last_id
    if last_id < old.schema.last_id or any(file.fields > last_id for file in new.files):
        yield "its schema lacks fields that files were written with"
    if new.schema != old.schema:
        was, now = _meanings(old.schema), _meanings(new.schema)
        for field_id in sorted(was.keys() & now.keys()):
            if was[field_id] != now[field_id]:
                yield f"it changes the meaning of the field {field_id}"


def _meanings(schema: Schema) -> dict[int, object]:
    fields = (field for table in schema.tables for field in table.fields if field.name)
    return {field.id: (field.path, field.declared, field.slot) for field in fields}
