"""Serves moto's Glue on a port, with the parts of the real one that Trino needs and moto lacks."""

import json
import sys

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response, run_simple

moto = DomainDispatcherApplication(create_backend_app)


def with_defaults(fields):
    if "SerdeInfo" in fields or "Columns" in fields:
        fields.setdefault("NumberOfBuckets", 0)
    return fields


def glue(environ, start_response):
    action = Request(environ).headers.get("X-Amz-Target", "").removeprefix("AWSGlue.")
    print(action, flush=True)
    if "ColumnStatistics" in action:
        reply = Response(json.dumps({"ColumnStatisticsList": [], "Errors": []}))
    else:
        reply = Response.from_app(moto, environ, buffered=True)
        if action and reply.status_code == 200 and reply.data:
            fields = json.loads(reply.data, object_hook=with_defaults)
            if action == "BatchGetPartition":
                fields.setdefault("UnprocessedKeys", [])
            reply.data = json.dumps(fields)
    return reply(environ, start_response)


run_simple("127.0.0.1", int(sys.argv[1]), glue)
