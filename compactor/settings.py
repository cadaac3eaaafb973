"""Records in a snapshot the parts of the config that all compactors and views must agree on."""

from hooklake.shared.config import Source
from hooklake.shared.format.erasures import read_erasures, write_erasures
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import FORMAT, Settings, State
from hooklake.shared.format.window import MINUTE
from hooklake.shared.typed.rules import Rules
from hooklake.shared.typed.schema_builder import with_rules


def settings_differ(source: Source, state: State) -> bool:
    """A new source differs too, so that its first commit is one without files."""
    snapshot = state.snapshot
    stored = snapshot.format, snapshot.settings, snapshot.retention.minutes, state.schema.rules
    wanted = FORMAT, Settings.of(source), source.retention // MINUTE, Rules.of(source)
    return not snapshot.id or stored != wanted or _has_old_erasures(state)


async def commit_settings(log: SourceLog, state: State) -> State:
    source, snapshot, erasure_list = log.source, state.snapshot, state.snapshot.erasure_list
    rules = Rules.of(source)
    if _has_old_erasures(state):
        erasure_list = await write_erasures(
            log, state, (await read_erasures(log, state)).records, {}
        )
    return await log.commit(
        state,
        "settings",
        settings=Settings.of(source),
        schema=None if rules == state.schema.rules else with_rules(state.schema, rules),
        retention=snapshot.retention.set_to(source.retention, await log.store.now()),
        longest_lookback_minutes=max(
            snapshot.longest_lookback_minutes, snapshot.settings.dedup_lookback_minutes
        ),
        erasure_list=erasure_list,
    )


def _has_old_erasures(state: State) -> bool:
    """Format 1 kept an object for each erasure, and the upgrade joins them into one list."""
    return bool(state.snapshot.erasures and not state.snapshot.erasure_list)
