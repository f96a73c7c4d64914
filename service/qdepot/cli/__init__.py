"""The qdepot command."""

import atexit
import gc
import io
import sys

from qdepot.cli.exit_codes import EXIT_INTERRUPTED
from qdepot.errors import QdepotError

# Exceeds the number of objects that a command's imports allocate.
_STARTUP_GC_THRESHOLD = 500_000


def main() -> None:
    # Imports dominate a command's run time. Garbage collection would add a third to it and free nothing.
    default_thresholds = gc.get_threshold()
    gc.set_threshold(_STARTUP_GC_THRESHOLD)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from qdepot.cli.commands import SERVICE_COMMANDS, app

        if sys.argv[1:2] in ([name] for name in SERVICE_COMMANDS):
            gc.set_threshold(*default_thresholds)
        app(prog_name="qdepot")
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except QdepotError as error:
        sys.exit(f"qdepot: {error.detail}")
    finally:
        gc.set_threshold(*default_thresholds)
