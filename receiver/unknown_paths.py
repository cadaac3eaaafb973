"""Remembers the paths that got 404 and look like a mistyped hook, without their secrets."""

from collections.abc import Collection
from urllib.parse import unquote

from hooklake.receiver.stats import Occurrences
from hooklake.shared.payload.document import storable

REMEMBERED_PATHS = 10
MAX_STEP_LENGTH = 64
HIDDEN = "…"


class UnknownPaths:
    def __init__(self) -> None:
        self.requests = 0
        self.recent: dict[str, Occurrences] = {}

    def count(
        self, method: str, path: str, names: Collection[str], secrets: Collection[str]
    ) -> None:
        """`names` and `secrets` are those of all the sources."""
        self.requests += 1
        first, *rest = path.removeprefix("/").split("/", 2)
        is_hook = "hook" in first.lower() or any(each in names for each in (first, *rest))
        # Anything else is most likely a scanner.
        if not (is_hook or (method == "POST" and path == "/")):
            return
        # What follows a source's name is the place for a token.
        named = 0 if first in names else 1
        steps = [_shown(step, secrets) for step in (first, *rest[:named])]
        shown = "/" + "/".join([*steps, *[HIDDEN] * any(rest[named:])])
        self.recent[shown] = seen = self.recent.pop(shown, Occurrences())
        seen.add_one()
        if len(self.recent) > REMEMBERED_PATHS:
            del self.recent[next(iter(self.recent))]


def _shown(step: str, secrets: Collection[str]) -> str:
    if len(step) > MAX_STEP_LENGTH:
        return HIDDEN
    decoded = unquote(step)
    return HIDDEN if any(each in decoded or each in step for each in secrets) else storable(step)
