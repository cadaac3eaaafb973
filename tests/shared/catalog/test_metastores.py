"""The tests of the views again, on the catalogs that production uses."""

import os
import subprocess
import sys

import pytest

from tests.support import catalogs, servers

VIEW_TESTS = [
    "tests/shared/catalog",
    "tests/compactor/typed/test_view.py",
    "tests/compactor/test_rewrites.py::test_erase_leaves_no_trace_and_a_retry_brings_nothing_back",
    "tests/formats",
    "tests/commands/test_commands.py::test_check_passes_on_real_servers_and_leaves_nothing_behind",
    "tests/commands/test_commands.py::test_verify_and_repair_see_to_the_catalog",
]
# Derby, as it comes, is there to refuse a view.
REFUSAL_TESTS = ["tests/shared/catalog/test_publisher.py", "-k", "refused"]


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("metastore", catalogs.METASTORES)
def test_the_views_work_on(metastore):
    # Nothing can be installed from inside the network namespace.
    catalogs.install()
    servers.install(f"trino-server=={servers.TRINO_VERSION}")
    servers.install(f"seaweedfs=={servers.SEAWEEDFS_VERSION}")
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "-"]
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--long",
        "-m",
        "servers",
        f"--metastore={metastore}",
    ]
    environment = os.environ | {"HOOKLAKE_TEST_SERVERS": "{}"}
    tests += REFUSAL_TESTS if metastore == "derby" else VIEW_TESTS
    subprocess.run([*isolated, *tests], cwd=servers.ROOT, env=environment, check=True)
