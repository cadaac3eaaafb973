"""The catalogs of production, for Trino to use in place of its file metastore."""

import re
import socket
import zipfile
from contextlib import suppress
from functools import partial

from tests.support import servers
from tests.support.servers import BUCKET, Process, answers, free_ports, virtual_environment


def install():
    """Return the prefixes of Spark, for its jars of Hive 2.3 and Derby, and of moto."""
    return (
        virtual_environment("pyspark-3.5.7", "pyspark==3.5.7"),
        virtual_environment("moto-5.2.7", "moto[server,glue]==5.2.7"),
    )


def thrift(directory, *, long_views=True):
    """A Hive metastore on Derby. It listens on every address, so it needs a network namespace.

    With `long_views`, it has as much room for a view's text as it has on PostgreSQL or MySQL.
    """
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this under `unshare --net`"
    (jars,) = install()[0].glob("lib/*/site-packages/pyspark/jars")
    (port,) = free_ports(1)
    settings = {
        "javax.jdo.option.ConnectionURL": f"jdbc:derby:{directory}/derby;create=true",
        "datanucleus.schema.autoCreateAll": "true",
        "hive.metastore.schema.verification": "false",
        "hive.hmshandler.retry.interval": "100ms",
        "hive.async.log.enabled": "false",
        "hive.metastore.warehouse.dir": f"file://{directory}/warehouse",
        # The metastore makes a directory for each location. Without S3A, these go to the disk.
        "fs.s3.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
        f"fs.viewfs.mounttable.{BUCKET}.linkFallback": f"file://{directory}/s3",
    }
    (directory / "s3").mkdir()
    if long_views:
        (jar,) = jars.glob("hive-metastore-*.jar")
        mapping = zipfile.Path(jar, "package.jdo").read_text()
        view_text = r'(name="VIEW_\w+_TEXT" jdbc-type=)"LONGVARCHAR"'
        (directory / "package.jdo").write_text(re.sub(view_text, r'\1"CLOB"', mapping))
    properties = (
        f"<property><name>{name}</name><value>{value}</value></property>"
        for name, value in settings.items()
    )
    (directory / "hive-site.xml").write_text(
        f"<configuration>{''.join(properties)}</configuration>"
    )

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    java = servers.install(f"trino-server=={servers.TRINO_VERSION}") / "bin/java"
    command = [java, "-XX:TieredStopAtLevel=1", "-cp", f"{directory}:{jars}/*"]
    command += ["org.apache.hadoop.hive.metastore.HiveMetaStore", "-p", port]
    process = Process(command, log=directory / "metastore.log", ready=listens, cwd=directory)
    client = {
        "hive.metastore.uri": f"thrift://127.0.0.1:{port}",
        # By default, Trino tries a call that is refused for half a minute.
        "hive.metastore.thrift.client.max-retry-time": "1s",
    }
    process.catalog = _catalog("thrift", client)
    return process


def glue(directory):
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    command = [
        install()[1] / "bin/python",
        "-I",
        servers.ROOT / "tests/support/glue_server.py",
        port,
    ]
    process = Process(command, log=directory / "glue.log", ready=answers(f"{url}/moto-api/"))
    settings = {
        "region": "us-east-1",
        "endpoint-url": url,
        "aws-access-key": "any",
        "aws-secret-key": "any",
        "default-warehouse-dir": f"s3://{BUCKET}/warehouse",
    }
    process.catalog = _catalog("glue", {f"hive.metastore.glue.{k}": v for k, v in settings.items()})
    return process


def _catalog(kind, settings):
    metastore = {"hive.metastore": kind, "hive.metastore.catalog.dir": None}
    return servers.catalog_with(metastore | settings)


METASTORES = {"thrift": thrift, "derby": partial(thrift, long_views=False), "glue": glue}
