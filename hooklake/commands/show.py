"""`show`."""

from datetime import UTC

from hooklake.output import OutputFormat, note, printable, write_rows
from hooklake.search.history import event_history
from hooklake.search.terms import EventHistory, StoredDelivery
from hooklake.shared.errors import InputError
from hooklake.shared.event import Event
from hooklake.shared.lake import Lake

SHOWN_CHARACTERS = 100_000_000


async def show(lake: Lake, name: str, event_id: str, format: OutputFormat) -> None:
    history = await event_history(
        lake.log(lake.config.source(name)), event_id, room=SHOWN_CHARACTERS
    )
    for key in history.coverage.unreadable:
        note(f"Warning: {lake.store.url(key)} cannot be read: run `hooklake repair`")
    if not history.deliveries:
        raise InputError(f"{name} has no event with the id {event_id!r}")
    if format is OutputFormat.TABLE:
        _print(history)
    else:
        record = _record(history.main.event)
        record["deliveries"] = [_delivery_record(each) for each in history.deliveries]
        write_rows(format, list(record), [list(record.values())])
    if history.omitted:
        note(f"{history.omitted:,} later deliveries are left out. Is the source's `id` right?")


def _record(event: Event) -> dict[str, object]:
    record = {name: getattr(event, name) for name in Event.__struct_fields__ if name != "line"}
    times = {name: record[name].replace(tzinfo=UTC) for name in ("received_at", "event_time")}
    return record | times


def _delivery_record(delivery: StoredDelivery) -> dict[str, object]:
    event = _record(delivery.event)
    shown = ["received_at", "headers", "problem", *(["payload", "body"] * delivery.differs)]
    return {name: event[name] for name in shown} | {
        "window_start": delivery.window_start,
        "compacted": delivery.is_compacted,
        "duplicate": delivery.is_hidden,
        "differs": delivery.differs,
    }


def _print(history: EventHistory) -> None:
    event = history.main.event
    for name, value in _record(event).items():
        if value is not None and name not in ("payload", "headers", "body"):
            print(f"{name:<12} {printable(value)}")
    if event.headers:
        print("\nHeaders")
        for name, text in event.headers.items():
            print(f"  {printable(name)}: {printable(text)}")
    print("\nDeliveries")
    for each in history.deliveries:
        place = "compacted" if each.is_compacted else "raw"
        print(f"  {each.event.received_at:%Y-%m-%d %H:%M:%S.%f} UTC  {place}, {each.standing}")
    for each in history.deliveries:
        if content := each.content:
            when = f", as delivered at {each.event.received_at} UTC" if each.differs else ""
            print(f"\n{printable(content.title)}{when}")
            print(*map(printable, content.text.split("\n")), sep="\n")
            if content.is_cut_short:
                note("The rest is left out.")
