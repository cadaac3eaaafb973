"""What Hooklake is measured against. `python -m bench.baselines NAME ARGUMENT...` runs one."""

import json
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
    """Infer types from every payload, then write the payloads and the given fields."""
    import duckdb

    duckdb.execute(f"""
        CREATE VIEW raw AS SELECT * FROM read_json('{segments}', format = 'newline_delimited',
            columns = {{event_id: 'VARCHAR', received_at: 'TIMESTAMP', payload: 'VARCHAR'}})""")
    (structure,) = duckdb.execute("SELECT json_group_structure(payload::JSON) FROM raw").fetchone()
    structure = json.dumps(json.loads(structure) | {"items": "JSON"})
    fields = ", ".join(f"fields.{path} AS f{number}" for number, path in enumerate(paths))
    duckdb.execute(f"""
        COPY (
            SELECT event_id, received_at, payload, {fields}
            FROM (SELECT *, json_transform(payload, '{structure}') AS fields FROM raw)
        ) TO '{output}' (COMPRESSION zstd, COMPRESSION_LEVEL 1)""")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
