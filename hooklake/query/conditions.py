"""Turns what `erase` was asked for into a condition that misses no copy of the value."""

import asyncio
import re
from typing import NamedTuple

from hooklake.compactor.parquet.reader import read_rows
from hooklake.compactor.typed.scan import scan
from hooklake.shared.catalog.dialect import Dialect
from hooklake.shared.config import Source
from hooklake.shared.config.terms import parse_choice
from hooklake.shared.errors import InputError
from hooklake.shared.format.erasures import value_digest
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import State
from hooklake.shared.jsonpath import JsonPath
from hooklake.shared.sql import identifier, literal
from hooklake.shared.typed import Field

_EQUALITY = re.compile(
    r"""\s*("?)(?P<column>\w+)\1\s*=\s*(?:'(?P<text>(?:[^']|'')*)'|(?P<number>-?[0-9]+))\s*"""
)
_WORD = re.compile(r"'(?:[^']|'')*'|(\w+)")


class Condition(NamedTuple):
    sql: str
    value_digest: str | None = None
    """A test for one value has a digest that stands for it in a spool, where there is no engine."""
    untyped_sql: str | None = None
    """It also has a form that needs no typed column, since the erasure may remove that."""


async def of(
    log: SourceLog, state: State, key: str | None, where: str | None, dialect: Dialect
) -> Condition:
    """The condition for `--key`, or else for `--where`."""
    if key is not None:
        return _for_key(log.source, key, dialect)
    return await _for_sql(log, state, str(where), dialect)


def _for_key(source: Source, key: str, dialect: Dialect) -> Condition:
    """A row has no key if its place was redacted before a rebuild, though its payload has one."""
    terms = parse_choice(source.key[0]) if len(source.key) == 1 else ()
    paths = [term.path for term in terms if term.kind == "$"]
    others = [f"key IS NULL AND {_equals(path, key, dialect)}" for path in paths]
    sql = " OR ".join([f"key = {literal(key)}", *others])
    return Condition(sql, value_digest(None, key), sql)


async def _for_sql(log: SourceLog, state: State, where: str, dialect: Dialect) -> Condition:
    """A value of another type than its column reads as null there, so SQL alone would miss it."""
    fields = {field.name: field for field in state.schema.live if state.snapshot.settings.typed}
    if match := _EQUALITY.fullmatch(where):
        column, text = match["column"].lower(), match["number"] or match["text"].replace("''", "'")
        if column == "key":
            return _for_key(log.source, text, dialect)
        if field := fields.get(column):
            untyped = _equals(field.path, text, dialect)
            sql = f"({where}) OR {identifier(column)} IS NULL AND {untyped}"
            return Condition(sql, value_digest(field.path, text), untyped)

    words = {word.lower() for word in _WORD.findall(where)}
    for field in (fields[word] for word in sorted(words) if word in fields):
        sibling = next((each.name for each in fields.values() if each.sibling_of == field.id), None)
        if field.sibling_of or words & {"payload", sibling}:
            continue
        if sibling or await _has_unseen_mismatches(log, state, field):
            raise InputError(
                f"some events hold {field.name} as another type than {field.declared}, and the "
                f"condition would miss them: test {sibling or 'payload'} as well"
            )
    return Condition(where)


def _equals(path: JsonPath, text: str, dialect: Dialect) -> str:
    return f"{dialect.scalar_at(path)} = {literal(text)}"


async def _has_unseen_mismatches(log: SourceLog, state: State, field: Field) -> bool:
    """Rows that are older than a column never had the chance to give it a sibling."""
    async for rows in read_rows(log.store, state.file_sets if field.backfill else (), ["payload"]):
        scanned = await asyncio.to_thread(scan, [field], rows["payload"].combine_chunks())
        if scanned[field.id].fit.has_mismatches:
            return True
    return False
