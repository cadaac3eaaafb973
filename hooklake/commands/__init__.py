"""What the commands do. Each module loads on first use, so that `--help` is quick."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import admit as admit
    from . import demo as demo
    from . import erase as erase
    from . import maintenance as maintenance
    from . import probe as probe
    from . import query as query
    from . import replay as replay
    from . import rewrites as rewrites
    from . import schema as schema
    from . import send as send
    from . import services as services
    from . import setup as setup
    from . import show as show
    from . import snapshots as snapshots
    from . import status as status
    from . import tail as tail
else:

    def __getattr__(name):
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
