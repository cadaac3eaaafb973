"""Paths into a JSON document: `$.a.b`, `$["a b"]` and `$.a[0]`.

A pattern may name many values: `[*]` or `.*` is every member, and `..name` is a name at any depth.
"""

import json
import re
from collections.abc import Collection, Iterable
from enum import Enum
from types import EllipsisType


class Descent(Enum):
    ANY_DEPTH = ".."


ANY_DEPTH = Descent.ANY_DEPTH
# In the path of a field, this position stands for each item of a list.
EACH = -1

Step = str | int
type JsonPath = tuple[Step, ...]
# `...` stands for `[*]` and `.*`. `ANY_DEPTH` is always followed by another step.
type PatternStep = Step | EllipsisType | Descent
type Pattern = tuple[PatternStep, ...]

_STEP = re.compile(
    r"""\.(?P<name>[\w-]+)
    | \[(?P<index>[0-9]{1,9})]
    | \[(?P<quoted>"(?:[^"\\]|\\.)*")]
    | \['(?P<single>[^'\\]*)']
    | (?P<descent>\.(?=\.[\w*-]) | \.\.(?=\[))
    | \[\*] | \.\*""",
    re.VERBOSE,
)


def parse_pattern(text: str) -> Pattern:
    if not text.startswith("$"):
        raise ValueError(f"the path {text!r} must start with $, as in $.data.id")
    steps: list[PatternStep] = []
    at = 1
    while at < len(text):
        try:
            step, at = _step_at(text, at)
        except ValueError:
            raise ValueError(
                f'cannot read the path {text!r} from {text[at:]!r} on: write .name, ["a b"] or [0]'
            ) from None
        steps.append(step)
    return tuple(steps)


def parse_path(text: str) -> JsonPath:
    """The steps of a path to one value."""
    pattern = parse_pattern(text)
    path = tuple(step for step in pattern if isinstance(step, Step))
    if path != pattern:
        raise ValueError(f"the path {text!r} must name one value, so it cannot hold * or ..")
    return path


def render_path(steps: Iterable[PatternStep]) -> str:
    text = "$"
    for step in map(_render_step, steps):
        text += step.removeprefix(".") if text.endswith("..") else step
    return text


def after_step(patterns: Iterable[Pattern], step: Step) -> Collection[Pattern]:
    """What is left of the patterns one step down. `()` among them names the value there."""
    left = set()
    for pattern in patterns:
        if pattern[0] is ANY_DEPTH:
            left.add(pattern)
            pattern = pattern[1:]
        if pattern[0] == step or pattern[0] is ...:
            left.add(pattern[1:])
    return left


def covers(patterns: Collection[Pattern], path: JsonPath) -> bool:
    """Whether a pattern names the value at the path, or one that contains it."""
    return () in patterns or (bool(path) and covers(after_step(patterns, path[0]), path[1:]))


def reaches_into(patterns: Collection[Pattern], path: JsonPath) -> bool:
    """Whether a pattern may name a value that lies within the one at the path."""
    for step in path:
        patterns = after_step(filter(None, patterns), step)
    return any(patterns)


def _step_at(text: str, at: int) -> tuple[PatternStep, int]:
    match = _STEP.match(text, at)
    if not match:
        raise ValueError
    if match["index"]:
        return int(match["index"]), match.end()
    if match["quoted"]:
        return json.loads(match["quoted"]), match.end()
    if match["descent"]:
        return ANY_DEPTH, match.end()
    return (match[match.lastgroup] if match.lastgroup else ...), match.end()


def _render_step(step: PatternStep) -> str:
    if step is ... or step == EACH:
        return "[*]"
    if step is ANY_DEPTH:
        return ".."
    if isinstance(step, int):
        return f"[{step}]"
    if re.fullmatch(r"[A-Za-z_]\w*", step, re.ASCII):
        return f".{step}"
    return f"[{json.dumps(step, ensure_ascii=False)}]"
