"""One event for each item of some lists. Each keeps the shape of the whole."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from hooklake.shared.jsonpath import Pattern
from hooklake.shared.payload.spans import Span, find_spans, splice


class Exploder:
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        """Each pattern ends in `[*]`. An earlier `[*]` in it is a list that is exploded too."""
        tails = defaultdict[Pattern, list[Pattern]](list)
        for pattern in filter(None, patterns):
            at = pattern.index(...)
            tails[pattern[:at]].append(pattern[at + 1 :])
        self._lists = {path: Exploder(inner) for path, inner in tails.items()}
        self._hints = {path: json.dumps(path[-1]).encode() if path else b"" for path in tails}

    def explode(self, text: bytes) -> Iterator[bytes]:
        """Copies of valid JSON in which one list has one item, and the others are empty.

        Text with no more than one item in all is given back as it is.
        """
        lists = sorted(self._find_lists(text), key=lambda found: found[0])
        items = (
            (span, item)
            for span, inner in lists
            for element in _elements(text[slice(*span)])
            for item in inner.explode(element)
        )
        first, second = next(items, None), next(items, None)
        if not (first and second):
            yield text
            return
        around: dict[Span, tuple[bytes, bytes]] = {}
        for span, item in chain([first, second], items):
            if span not in around:
                around = {span: _around(text, span, [other for other, _ in lists])}
            yield item.join(around[span])

    def _find_lists(self, text: bytes) -> Iterator[tuple[Span, Exploder]]:
        for path, inner in self._lists.items():
            if self._hints[path] in text:
                spans = find_spans(text, [path])
                yield from ((span, inner) for span in spans if text.startswith(b"[", span[0]))


def _elements(text: bytes) -> Iterator[bytes]:
    return (text[slice(*span)] for span in find_spans(text, [(...,)]))


def _around(text: bytes, chosen: Span, lists: list[Span]) -> tuple[bytes, bytes]:
    """The text before and after the inside of the chosen list, with the other lists emptied."""
    start, end = chosen
    before = [span for span in lists if span[1] <= start]
    after = [(first - end, last - end) for first, last in lists if first >= end]
    return splice(text[:start], before, b"[]") + b"[", b"]" + splice(text[end:], after, b"[]")
