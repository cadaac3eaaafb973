"""What Hooklake is measured against. `python -m bench.baselines NAME ARGUMENT...` runs one."""

import sys


def no_op(port):
    """The limit for any aiohttp receiver: a low-level handler that only reads the body."""
    import asyncio
    import gc

    import uvloop
    from aiohttp import web

    async def handle(request):
        await request.read()
        return web.Response()

    async def serve():
        runner = web.ServerRunner(web.Server(handle, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", int(port), backlog=4096).start()
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
        await asyncio.Event().wait()

    uvloop.run(serve())


def duckdb_compact(segments, output):
    """Read, deduplicate, sort and write a window in one statement."""
    import duckdb

    columns = dict.fromkeys(("event_id", "event_type", "key", "payload"), "VARCHAR")
    columns |= {"received_at": "TIMESTAMP", "event_time": "TIMESTAMP", "line": "INTEGER"}
    duckdb.execute(f"""
        COPY (
            SELECT * FROM read_json('{segments}', format = 'newline_delimited', columns = {columns})
            QUALIFY row_number() OVER (PARTITION BY event_id ORDER BY received_at) = 1
            ORDER BY received_at
        ) TO '{output}' (COMPRESSION zstd, COMPRESSION_LEVEL 1)""")


def duckdb_typed(segments, output, *paths):
    """Infer types from every payload, and write the payloads beside the given fields.

    The payloads go through a file, since inferring from a column takes over 18 GiB.
    """
    import duckdb

    lines = f"{output}.jsonl"
    duckdb.execute(f"""
        COPY (SELECT payload FROM read_json('{segments}', columns = {{payload: 'VARCHAR'}}))
        TO '{lines}' (FORMAT csv, HEADER false, QUOTE '', DELIMITER e'\\x01')""")
    fields = ", ".join(f"typed.{path} AS f{number}" for number, path in enumerate(paths))
    duckdb.execute(f"""
        COPY (
            SELECT text.json, {fields}
            FROM read_json('{lines}', sample_size = -1) typed
            POSITIONAL JOIN read_ndjson_objects('{lines}') text
        ) TO '{output}' (COMPRESSION zstd, COMPRESSION_LEVEL 1)""")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
