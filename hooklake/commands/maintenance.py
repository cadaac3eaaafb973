"""`compact`, `verify`, `repair` and `drop`."""

from collections.abc import Awaitable, Callable

from hooklake.compactor.rewrites.repair import Repair
from hooklake.compactor.source import compactor_for
from hooklake.compactor.verify import verify as verify_source
from hooklake.output import OutputFormat, confirm, counted, note, write_rows
from hooklake.shared.config import Source
from hooklake.shared.errors import Damaged, HooklakeError
from hooklake.shared.lake import Lake
from hooklake.shared.store import delete_all


async def compact(lake: Lake, name: str | None, *, now: bool) -> bool:
    async def one(source: Source) -> None:
        compactor = compactor_for(lake, source)
        state = await compactor.run(now=now)
        events = counted(state.events, "event")
        print(f"{source.name}: snapshot {state.snapshot.id}, {events} in Parquet")
        if damage := state.snapshot.damage:
            raise Damaged(f"{lake.store.url(damage[0].key)} cannot be read: run `hooklake repair`")
        compactor.check_views()

    return await _for_each(lake.sources(name), one)


async def verify(lake: Lake, name: str | None, format: OutputFormat) -> bool:
    rows: list[tuple[str, str, str]] = []
    for source in lake.sources(name):
        problems = []
        try:
            async for problem in verify_source(lake.log(source), lake.publisher(source)):
                problems.append(problem)
        except HooklakeError as error:
            problems.append(str(error))
        failures = [(source.name, "failed", problem) for problem in problems]
        rows += failures or [(source.name, "ok", "")]
    if not name:
        from hooklake.files.audit import registered_problems

        rows += [("registered files", "failed", each) for each in await registered_problems(lake)]
    write_rows(format, ["source", "result", "problem"], rows, clip=False)
    return all(result == "ok" for _, result, _ in rows)


async def repair(lake: Lake, name: str | None, *, accept_loss: bool = False) -> bool:
    async def one(source: Source) -> None:
        def say(sentence: str) -> None:
            print(f"{source.name}: {sentence}")

        await Repair(compactor_for(lake, source), say, accept_loss=accept_loss).run()
        say("the objects and the catalog are in order")

    succeeded = await _for_each(lake.sources(name), one)
    if not name:
        # Imported here, because it is slow to import.
        from hooklake.files.audit import repair_registered

        await repair_registered(lake, print, accept_loss=accept_loss)
    return succeeded


async def drop(lake: Lake, name: str, *, purge: bool, yes: bool) -> None:
    source = lake.config.source(name)
    root = lake.log(source).layout.root
    objects = (
        f"and delete every object under {lake.store.url(root)}" if purge else "and keep its objects"
    )
    confirm(f"Drop the tables of {name}, {objects}?", yes=yes)
    await lake.publisher(source).drop()
    if purge:
        await delete_all(lake.store, root)
    print(f"Dropped {name}. Take it out of the config, or the services will make its tables again.")


async def _for_each(sources: list[Source], action: Callable[[Source], Awaitable[None]]) -> bool:
    """One source's failure does not keep the others from their turn."""
    succeeded = True
    for source in sources:
        try:
            await action(source)
        except HooklakeError as error:
            note(f"Error: {source.name}: {error}")
            succeeded = False
    return succeeded
