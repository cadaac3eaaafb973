"""How one view's fields change: pins, new columns, widening and siblings."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from hooklake.shared.format.columns import RESERVED
from hooklake.shared.jsonpath import EACH, JsonPath
from hooklake.shared.typed.naming import claim_order, folded, free_column_name, names_for
from hooklake.shared.typed.rules import TableRules
from hooklake.shared.typed.schema import Field, Kind, LeftOut, Reason, Table, list_around
from hooklake.shared.typed.sql import text_size

MAX_LEFT_OUT = 500
# Trino compiles a list's members into one method of limited size.
MAX_MEMBERS = 100
# Glue stores 409,600 characters of a view, which Trino writes in base64.
MAX_VIEW_BYTES = 290_000
# For these reasons, stored rows may have values that a later column must take.
HIDES_VALUES = {Reason.CHANGING_KEYS, Reason.FULL, Reason.DENSE, Reason.UNLISTED}
HAS_NO_VALUE = Reason.NULL, Reason.EMPTY


class Candidate(NamedTuple):
    path: JsonPath
    declared: str
    filled: int
    may_have_been_other: bool = False
    """Whether earlier rows may have had a value here that was not taken for this field."""


class Fit(NamedTuple):
    """How some values fit their field."""

    has_mismatches: bool = False
    has_fractions: bool = False
    has_long_integers: bool = False


class TableBuilder:
    def __init__(self, table: Table, rules: TableRules, next_id: Callable[[], int]) -> None:
        self.rules = rules
        self.fields = {field.id: field for field in table.fields}
        self.left_out = dict.fromkeys(table.left_out)
        self.needs_history = False
        """Whether a new column has yet to be fitted to the rows that are stored."""
        self._table, self._next_id = table, next_id
        self._slots = Counter(table.slots if isinstance(table, Kind) else {})

    @property
    def live(self) -> list[Field]:
        return [field for field in self.fields.values() if not field.retired]

    @property
    def covered(self) -> list[Field]:
        """A pin under a name of its own leaves the path its usual column too."""
        return [
            field
            for field in self.live
            if not self._is_named_pin(field) or field.name in names_for(field.path, self.rules.root)
        ]

    @property
    def room(self) -> int:
        inferred = (each for each in self.live if not each.pinned and each.sibling_of is None)
        return self.rules.max_columns - sum(EACH not in each.path for each in inferred)

    def build(self) -> Any:
        """The table that this began with, of the same class, as it is now."""
        slots = {"slots": dict(self._slots)} if self.rules.is_kind else {}
        fields, left_out = tuple(self.fields.values()), tuple(self.left_out)
        return replace(self._table, fields=fields, left_out=left_out, **slots)

    def update(self, **changes: Any) -> None:
        self._table = replace(self._table, **changes)

    def follow(self, old: TableRules) -> None:
        """Follow the rules where they differ from `old`. The stored rows will be read again."""
        self.left_out.clear()
        if self.rules.is_kind:
            self.forget(
                field
                for field in list(self.fields.values())
                if old.about(field.path) != self.rules.about(field.path)
            )
        self._pin()
        self._rename_clashes()

    def forget(self, fields: Iterable[Field]) -> None:
        """Leave no trace of these fields' names and paths."""
        for field in fields:
            if self.rules.is_kind:
                del self.fields[field.id]
            else:
                self.fields[field.id] = Field.blank(field.id)

    def admit(self, candidates: Collection[Candidate]) -> None:
        """Add those of the candidates that there is room for, in their order."""
        chosen, added = self._chosen(candidates), []
        for path, declared, _, may_have_been_other in candidates:
            if path not in chosen:
                continue
            reasons = {why for at, why in self.left_out if at == path[: len(at)]}
            is_unseen = may_have_been_other or bool(reasons & HIDES_VALUES)
            self.needs_history |= is_unseen and declared not in ("varchar", "json", "rows")
            backfill = is_unseen or LeftOut(path, Reason.EMPTY) in self.left_out
            pinned = path in self.rules.pinned_types
            added.append(self._add("", path, declared, backfill=backfill, pinned=pinned))
        root = self.rules.root
        for field in sorted(added, key=lambda each: claim_order(each.path, root)):
            self._change(field, name=self._free_name(names_for(field.path, root), field.path))
        for gone in [each for each in self.left_out if each.path in chosen]:
            if gone.reason in (*HAS_NO_VALUE, Reason.FULL):
                del self.left_out[gone]
        self.leave_out(LeftOut(path, Reason.FULL) for path, *_ in candidates if path not in chosen)

    def leave_out(self, entries: Iterable[LeftOut]) -> None:
        """A null says nothing about a path that is known to hold more, so it is not listed."""
        listed = self.left_out | dict.fromkeys(entries)
        paths = [field.path for field in self.live] + [each.path for each in listed]
        holding = {path[:depth] for path in paths for depth in range(len(path))}
        holding.update(path for path, reason in listed if reason is not Reason.NULL)
        kept = [each for each in listed if each.reason != Reason.NULL or each.path not in holding]
        if len(kept) > MAX_LEFT_OUT:
            kept[MAX_LEFT_OUT:] = [LeftOut((), Reason.UNLISTED)]
        self.left_out = dict.fromkeys(kept)

    def fit(self, field: Field, fit: Fit) -> None:
        """Widen the field, or give it a sibling, if a value did not fit."""
        if field.retired or field.is_hidden or field.sibling_of is not None:
            return
        if field.may_widen and fit.has_long_integers:
            self._change(field, outgrew_double=True)
        elif field.may_widen and fit.has_fractions:
            self._widen(field)
            return
        if fit.has_mismatches and not self._sibling(field):
            self._add_sibling(field, self._free_name([f"{field.name}__text"], field.path))

    def _chosen(self, candidates: Iterable[Candidate]) -> set[JsonPath]:
        """The best filled, and of equals those under the root and then the shallowest."""
        root, chosen = self.rules.root, set[JsonPath]()

        def rank(each: Candidate) -> tuple[int, ...]:
            return (
                each.path.count(EACH),
                -each.filled,
                each.path[: len(root)] != root,
                len(each.path),
            )

        lists = {(), *((*each.path, EACH) for each in self.live if each.declared == "rows")}
        members = self._members()
        columns_left, bytes_left = self.room, self._bytes_left() if candidates else 0
        for path, declared, *_ in sorted(candidates, key=rank):
            name, pinned = names_for(path, root)[-1], path in self.rules.pinned_types
            size = self._size(Field(0, name, path, declared, pinned=pinned))
            outermost = _outermost_list(path)
            has_room = members[outermost] < MAX_MEMBERS if outermost else columns_left > 0
            if has_room and size <= bytes_left and list_around(path) in lists:
                chosen.add(path)
                lists.update([(*path, EACH)] if declared == "rows" else [])
                members[outermost] += 1
                columns_left, bytes_left = columns_left - (not outermost), bytes_left - size
        return chosen

    def _members(self) -> Counter[JsonPath]:
        return Counter(_outermost_list(field.path) for field in self.live)

    def _size(self, field: Field) -> int:
        return text_size(field) if self.rules.is_kind else 0

    def _bytes_left(self) -> int:
        return MAX_VIEW_BYTES - sum(map(self._size, self.live))

    def _pin(self) -> None:
        """A pin takes its name from any column that has it, and gives it back when it goes."""
        wanted = dict(self.rules.pins)
        for field in self.live:
            is_pin = field.pinned and field.sibling_of is None
            if is_pin and wanted.get(field.name) == (field.path, field.declared):
                del wanted[field.name]
            elif field.name in wanted:
                self._retire(field)
            elif self._is_named_pin(field):
                self._unpin(field)
        for name, (path, declared) in wanted.items():
            self._add(name, path, declared, pinned=True)

    def _unpin(self, pin: Field) -> None:
        self._retire(pin)
        for old in reversed(self.fields.values()):
            if old.name == pin.name and not old.pinned and old.sibling_of is None:
                self._add(old.name, old.path, old.declared)
                return

    def _is_named_pin(self, field: Field) -> bool:
        is_inherited = self.rules.pinned_types.get(field.path) == field.declared
        is_named = field.is_hidden or field.name in self.rules.pins or not is_inherited
        return field.pinned and field.sibling_of is None and is_named

    def _rename_clashes(self) -> None:
        """Of names that Trino takes for one, a pin's stays, and else the oldest."""
        taken = set(RESERVED)
        for field in sorted(self.live, key=lambda each: not each.pinned):
            if EACH not in field.path:
                if folded(name := field.name) in taken:
                    self._change(field, name=(name := self._free_name([name], field.path)))
                taken.add(folded(name))

    def _widen(self, field: Field) -> None:
        sibling = self._sibling(field)
        self._retire(field)
        wider = self._add(field.name, field.path, "double", backfill=True)
        if sibling:
            self._add_sibling(wider, sibling.name)

    def _add(self, name: str, path: JsonPath, declared: str, **options: Any) -> Field:
        field = Field(self._next_id(), name, path, declared, **options)
        if self.rules.is_kind:
            field = replace(field, slot=self._slots[type_text := field.stored_type.sql])
            self._slots[type_text] += 1
        self.fields[field.id] = field
        return field

    def _add_sibling(self, of: Field, name: str) -> None:
        options: dict[str, Any] = {"pinned": of.pinned, "sibling_of": of.id}
        size, outermost = self._size(replace(of, name=name, **options)), _outermost_list(of.path)
        if self.rules.excluded.has_path_within(of.path):
            self.leave_out([LeftOut(of.path, Reason.HOLDS_EXCLUDED)])
        elif size > self._bytes_left() or (outermost and self._members()[outermost] >= MAX_MEMBERS):
            self.leave_out([LeftOut(of.path, Reason.FULL)])
        else:
            # An object that came before the column does not fit it either.
            self._add(name, of.path, of.declared, backfill=True, **options)

    def _sibling(self, of: Field) -> Field | None:
        return next((field for field in self.live if field.sibling_of == of.id), None)

    def _retire(self, field: Field) -> None:
        for retiring in filter(None, (field, self._sibling(field))):
            self._change(retiring, retired=True)

    def _change(self, field: Field, **changes: bool | str) -> None:
        self.fields[field.id] = replace(self.fields[field.id], **changes)

    def _free_name(self, wanted: list[str], path: JsonPath) -> str:
        return free_column_name(wanted, path, self.fields.values())


def _outermost_list(path: JsonPath) -> JsonPath:
    return path[: path.index(EACH) + 1] if EACH in path else ()
