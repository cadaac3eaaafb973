"""How settings name a part of a request: `$.id`, `header:Name`, `a | b`, and `{a}` in a text."""

import re
from typing import NamedTuple

from pydantic import AfterValidator

from hooklake.shared.jsonpath import JsonPath, parse_path

HEADER_NAME = re.compile(r"[\w.-]+", re.ASCII)
MAX_POSITION = 99

# A brace before anything else, as in a JSON reply, is plain text.
_PLACEHOLDER = re.compile(r"\{([a-z$][^{}]*)\}")
_ALTERNATIVE = re.compile(r'(?:"[^"]*"|[^|])+')
_WRITTEN = {
    "$": "$.path",
    "batch": "batch:$.path",
    "header": "header:Name",
    "item": "item:name=",
    "query": "query:name",
}


class Term(NamedTuple):
    """`header:Name` has a kind and a name, `$.a` has the kind `$` and a path, `body` a kind."""

    kind: str
    name: str = ""
    path: JsonPath = ()

    @property
    def key(self) -> str:
        """The name under which an event's `headers` keep this term's value."""
        return (self.name if self.kind == "header" else f"{self.kind}:{self.name}").lower()


# Alternatives, of which the first with a value counts.
type Choice = tuple[Term, ...]
type Template = tuple[str | Choice, ...]


def parse_choice(text: str) -> Choice:
    return tuple(_term(part.strip()) for part in _ALTERNATIVE.findall(text) or [""])


def parse_template(text: str) -> Template:
    parts = enumerate(_PLACEHOLDER.split(text))
    return tuple(parse_choice(part) if odd % 2 else part for odd, part in parts if part)


def terms_of(*parts: str | Choice) -> list[Term]:
    return [term for part in parts if not isinstance(part, str) for term in part]


def parse_field_path(text: str) -> JsonPath:
    """A path whose value can be picked out without building the document around it."""
    path = parse_path(text)
    for step in path:
        if step > MAX_POSITION if isinstance(step, int) else re.search(r'["\\\0-\x1f]', step):
            raise ValueError(
                f"{text} cannot be used here: a name may hold no quote, backslash or control "
                f"character, and a position may be {MAX_POSITION} at most"
            )
    return path


def choice_of(*kinds: str) -> AfterValidator:
    return AfterValidator(lambda text: only(kinds, text, terms_of(parse_choice(text))))


def template_of(*kinds: str) -> AfterValidator:
    return AfterValidator(lambda text: only(kinds, text, terms_of(*parse_template(text))))


def only(kinds: tuple[str, ...], text: str, terms: list[Term]) -> str:
    """Return the text if its terms are all of these kinds."""
    for term in terms:
        if term.kind not in kinds or bool(term.name) != (term.kind in _WRITTEN):
            known = ", ".join(_WRITTEN.get(kind, kind) for kind in kinds)
            raise ValueError(f"cannot use {term.kind!r} here; choose from {known}")
    return text


def _term(text: str) -> Term:
    if text.startswith("$"):
        return Term("$", text, parse_field_path(text))
    kind, _, name = (part.strip() for part in text.partition(":"))
    if kind == "header" and not HEADER_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a header")
    return Term(kind, name, parse_field_path(name) if kind == "batch" else ())
