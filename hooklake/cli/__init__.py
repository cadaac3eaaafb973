"""The commands and their options. Slow imports wait until a command runs."""

import io
import os
import signal
import sys

# Importing these adds their commands to the program, in the order in which `--help` lists them.
from hooklake.cli import running, looking, changing, files  # noqa: F401  # isort: skip
from hooklake.cli.app import app
from hooklake.output import configure_stdout
from hooklake.shared.errors import HooklakeError


def main() -> None:
    # Leave by an exception, so that temporary files are removed and the lease is freed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.stdout = sys.stdout or io.StringIO()  # There is none if the caller closed it.
    configure_stdout()
    # Arrow's allocator keeps freed memory for a second, which adds a third to a compaction's peak.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "100")
    try:
        # Closing writes the last of the output, which may fail too.
        with sys.stdout:
            app(prog_name="hooklake")
    except BrokenPipeError:
        sys.exit(1)
    except HooklakeError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        cause = filter(None, [error.strerror or str(error) or repr(error), error.filename])
        sys.exit(f"Error: {': '.join(map(str, cause))}")
