"""What a source says about its typed columns and its kinds."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, NonNegativeInt

from hooklake.shared.columns import Decimal
from hooklake.shared.config.terms import Choice, only, parse_choice
from hooklake.shared.config.values import Section, default, listed, suggestion
from hooklake.shared.errors import InputError
from hooklake.shared.format.columns import RESERVED
from hooklake.shared.jsonpath import parse_path, parse_pattern
from hooklake.shared.type_parser import parse_type

PINNABLE = (
    *("boolean", "tinyint", "smallint", "integer", "bigint", "double", "varchar"),
    *("date", "timestamp(6)", "json", "array(varchar)", "array(bigint)"),
)

KIND = "{kind}"
KEY = "key"


def kind_places(kind: str) -> Choice:
    """The places that a `kind` setting names. A pattern on the event type names none."""
    return () if KIND in kind else parse_choice(kind)


def _kind(text: str) -> str:
    if text.count(KIND) != 1 and not text.lstrip().startswith(("$", "header:", "batch:")):
        raise ValueError(
            'write a place, such as "$.object" or "header:X-Topic", or a pattern on the event '
            'type with {kind} in it once, such as "{kind}.*"'
        )
    return only(("$", "header", "batch"), text, [*kind_places(text)])


def _entity(text: str) -> str:
    return text if text in (KEY, "") else _path(text)


def _stages(stages: tuple[str, ...]) -> tuple[str, ...]:
    if stages and ("*" not in stages or len({*stages}) < 2):
        raise ValueError('write them in order, with "*" for all others: ["*.created", "*"]')
    return stages


def _fields(text: str) -> str:
    if text.startswith("$") and not parse_pattern(text):
        raise ValueError('name a field, as "$.customer.ssn" or "*_url" does')
    if not text.startswith("$") and "." in text:
        raise ValueError(f'a path starts with $, as in "$.{text}"')
    return text


def _name(name: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,119}", name):
        raise ValueError("a column's name takes lower-case letters, digits and _")
    if name in RESERVED:
        raise ValueError(f"the view has a column {name} of its own: choose another name")
    return name


def _path(text: str) -> str:
    parse_path(text)
    return text


def _type(text: str) -> str:
    try:
        type_ = parse_type(text)
    except InputError as error:
        raise ValueError(str(error)) from None
    if isinstance(type_, Decimal):
        return f"decimal({type_.precision},{type_.scale})"
    if type_.sql.lower() not in PINNABLE:
        hint = suggestion(text.lower(), [*PINNABLE, "decimal(12,2)"])
        raise ValueError(f"a column cannot be pinned as {text}{hint}")
    return type_.sql.lower()


PathText = Annotated[str, AfterValidator(_path)]
FieldPatterns = Annotated[
    tuple[Annotated[str, AfterValidator(_fields)], ...], BeforeValidator(listed)
]


class Pin(Section):
    """A column whose name, path and type are the user's choice."""

    path: PathText
    type: Annotated[str, AfterValidator(_type)]


class KindSettings(Section):
    """What a kind leaves unset, it takes from its source. That does not hold for `columns`."""

    root: PathText | None = None
    entity: Annotated[str, AfterValidator(_entity)] | None = None
    version: PathText | None = None
    columns: dict[Annotated[str, AfterValidator(_name)], Pin] = default({})


class TypedSettings(KindSettings):
    typed: bool = True
    max_columns: NonNegativeInt = 200
    exclude: FieldPatterns = ()
    kind_views: bool | None = None
    kind: Annotated[str, AfterValidator(_kind)] = KIND
    kinds: dict[str, KindSettings] = default({})
    epochs: FieldPatterns = ()
    stage: PathText | None = None
    stages: Annotated[tuple[str, ...], AfterValidator(_stages)] = ()

    @property
    def has_kind_views(self) -> bool:
        return self.typed if self.kind_views is None else self.kind_views

    @classmethod
    def typed_over(cls, preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """The settings in which a source adds to its preset instead of replacing it."""
        merged = _with_pins_of_both(preset, given)
        for key in {"exclude", "epochs"} & preset.keys() & given.keys():
            merged[key] = [*preset[key], *listed(given[key])]
        if isinstance(kinds := given.get("kinds"), dict):
            merged["kinds"] = preset.get("kinds", {}) | kinds
            for name, known in preset.get("kinds", {}).items():
                if isinstance(own := kinds.get(name), dict):
                    merged["kinds"][name] = known | own | _with_pins_of_both(known, own)
        return merged


def _with_pins_of_both(preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    pins = given.get("columns")
    return {"columns": preset.get("columns", {}) | pins} if isinstance(pins, dict) else {}
