"""The rows of a table as the JSON payloads of events."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from hooklake.files.arrays import as_texts, json_values
from hooklake.files.dataset import Dataset
from hooklake.files.inputs import InputFile
from hooklake.shared.config import Source
from hooklake.shared.config.values import suggestion
from hooklake.shared.errors import InputError
from hooklake.shared.jsonpath import ANY_DEPTH, JsonPath, render_path

_encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


def row_payloads(dataset: Dataset, file: InputFile, source: Source) -> Iterator[bytes]:
    """An object for each row, with the values of the file's `name=value` directories too."""
    for rows in dataset.read(file):
        columns = {name: rows[name].combine_chunks() for name in rows.column_names}
        for name, value in file.partition.items():
            columns.setdefault(name, pa.repeat(value, len(rows)))
        paths = _paths_of([*columns], source)
        objects = _objects(dict(zip(paths, columns.values(), strict=True)))
        yield from map(_encode, json_values(objects))


def column_payloads(dataset: Dataset, file: InputFile, path: JsonPath) -> Iterator[bytes]:
    """The text of the one column that holds each event's JSON."""
    for rows in dataset.read(file):
        if len(path) > 1 or path[0] not in rows.column_names:
            known = [render_path([name]) for name in rows.column_names]
            raise InputError(f"--records names no column{suggestion(render_path(path), known)}")
        texts = as_texts(rows[path[0]].combine_chunks())
        yield from texts.fill_null("").cast(pa.binary()).to_pylist()


def _paths_of(names: Sequence[str], source: Source) -> list[JsonPath]:
    """Where each column goes in the payload.

    A column such as `Data.ID` goes to `$.data.id` if the source reads or redacts that path. So does
    `data.Secret` to `$.data.secret`, if the source redacts `$..secret`.
    """
    read = [term.path for term in source.event_terms if term.kind == "$"]
    known: dict[str, JsonPath] = {
        ".".join(steps).lower(): steps
        for path in (*source.redacted, *read)
        if (steps := tuple(step for step in path if isinstance(step, str))) == path
    }
    anywhere = {
        str(pattern[-1]).lower(): str(pattern[-1])
        for pattern in source.redacted
        if pattern[:-1] == (ANY_DEPTH,)
    }
    for name in names:
        *outer, last = name.split(".")
        if last.lower() in anywhere:
            known.setdefault(name.lower(), (*outer, anywhere[last.lower()]))
    paths: list[JsonPath] = [(name,) for name in names]
    for at, name in enumerate(names):
        if path := known.get(name.lower()):
            others = paths[:at] + paths[at + 1 :]
            if not any(path[: len(other)] == other[: len(path)] for other in others):
                paths[at] = path
    return paths


def _objects(columns: dict[JsonPath, pa.Array]) -> pa.Array:
    members: dict[Any, dict[JsonPath, pa.Array]] = {}
    for path, values in columns.items():
        members.setdefault(path[0], {})[path[1:]] = values
    fields = [inner[()] if () in inner else _objects(inner) for inner in members.values()]
    return pa.StructArray.from_arrays(fields, [*members])
