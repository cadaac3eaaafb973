"""A command gives its result, or one plain message, whatever its surroundings."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.world import HOOKLAKE

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def run(world, *arguments, environment=None, stdout=subprocess.PIPE):
    return subprocess.run(
        [*HOOKLAKE, *arguments],
        cwd=world.directory,
        env=os.environ | (environment or {}),
        stdout=stdout,
        stderr=subprocess.PIPE,
    )


@pytest.mark.parametrize(
    ("environment", "shown"),
    [(ASCII, rb"Zo\xeb \u7a7a"), ({"PYTHONIOENCODING": "latin-1"}, b"Zo\xeb \\u7a7a")],
)
async def test_a_query_gives_its_result_when_output_is_not_utf_8(world, environment, shown):
    def query(format):
        sql = "SELECT 'Zoë 空' AS name"
        return run(world, "query", sql, "--format", format, environment=environment).stdout

    assert query("table").splitlines() == [b"name", b"-----", shown]
    assert json.loads(query("json")) == {"name": "Zoë 空"}
    assert query("csv").decode() == "name\nZoë 空\n"


@pytest.mark.parametrize("rows", [1, 100_000])
async def test_a_full_disk_gets_one_plain_message(local, rows):
    with Path("/dev/full").open("wb") as full:
        ran = run(local, "query", f"SELECT * FROM range({rows})", stdout=full)
    assert (ran.returncode, ran.stderr) == (1, b"Error: No space left on device\n")
