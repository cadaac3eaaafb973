"""The names of columns and kinds. Each keeps the name that it first got."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain, count

from hooklake.shared.format.columns import RESERVED
from hooklake.shared.jsonpath import JsonPath
from hooklake.shared.names import LATEST, kind_name
from hooklake.shared.typed.schema import Field, Kind, list_around

MAX_NAME_LENGTH = 120


def names_for(path: JsonPath, root: JsonPath) -> list[str]:
    """The names that a field would like, best first."""
    if around := list_around(path):
        return [_spelled(path[len(around) :])]
    is_under_root = path[: len(root)] == root and 0 < len(root) < len(path)
    return [*([_spelled(path[len(root) :])] if is_under_root else []), _spelled(path)]


def claim_order(path: JsonPath, root: JsonPath) -> tuple[bool, bool]:
    """A field under the root has the first claim to a name, and then one that is spelled so."""
    steps = names_for(path, root)[0].split("__")
    return path[: len(root)] != root, steps != list(path[-len(steps) :])


def free_column_name(wanted: Sequence[str], path: JsonPath, fields: Collection[Field]) -> str:
    """A retired name returns only for the same path, so no query changes its meaning."""
    around = list_around(path)

    def is_free(name: str) -> bool:
        name = folded(name)
        holders = (old for old in fields if folded(old.name) == name)
        return (bool(around) or name not in RESERVED) and not any(
            list_around(old.path) == around and not (old.retired and old.path == path)
            for old in holders
        )

    return _first_free(wanted, is_free)


def free_kind_name(value: str, max_length: int, kinds: Iterable[Kind]) -> str:
    taken = {kind.name for kind in kinds}
    return _first_free(
        [kind_name(value)[:max_length]],
        lambda name: name not in taken and not name.endswith(LATEST),
    )


def folded(name: str) -> str:
    """Trino compares names letter by letter in upper case, so a dotless i is an i."""
    if name.isascii():
        return name
    return "".join(each.upper().lower() if len(each.upper()) == 1 else each for each in name)


def _first_free(wanted: Sequence[str], is_free: Callable[[str], bool]) -> str:
    return next(filter(is_free, chain(wanted, (f"{wanted[0]}_{number}" for number in count(2)))))


def _spelled(path: JsonPath) -> str:
    steps = (re.sub(r"\W", "_", str(step).lower()) or "_" for step in path)
    return "__".join(steps)[:MAX_NAME_LENGTH]
