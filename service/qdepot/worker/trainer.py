"""The trainer process's entry point. It runs jobs sequentially, and compiles kernels while it is idle."""

import os
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from qdepot import logs
from qdepot.processes import freeze_imported_objects, stop_with_parent


def main(pipe: "Connection[Any, Any]", parent_pid: int) -> None:
    # Ctrl-C and a service manager signal the whole group. Only the worker may stop a trainer.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    stop_with_parent(signal.SIGKILL, parent_pid)
    logs.configure_logging()

    # These imports are slow, so they follow the signal handlers.
    with freeze_imported_objects():
        from qdepot.catalogue.catalogue import Catalogue
        from qdepot.registry.retraining import open_database
        from qdepot.training import warm_up
        from qdepot.worker.runner import JobRunner
        from qdepot.worker.trainer_process import COMPILED, IDLE, STARTED, STOP

    settings, worker_path = pipe.recv()
    # The worker has validated `env_modules`, and may have found them in its current directory.
    sys.path += [entry for entry in worker_path if entry not in sys.path]
    database = open_database(settings.database_url)
    catalogue = Catalogue(settings.env_modules)
    os.nice(5)  # Web workers have priority.
    compilation_steps, has_compiled = warm_up.compile_kernels(), False
    while True:
        pipe.send(IDLE)
        while not (has_compiled or pipe.poll()):
            if has_compiled := next(compilation_steps, COMPILED) == COMPILED:
                pipe.send(COMPILED)
        if (attempt := pipe.recv()) == STOP:
            return
        pipe.send(STARTED)
        JobRunner(database, catalogue, attempt, should_stop=pipe.poll).run_job()


if __name__ == "__main__":
    worker_pipe: "Connection[Any, Any]" = Connection(int(sys.argv[1]))
    try:
        main(worker_pipe, int(sys.argv[2]))
    except Exception as error:
        with suppress(OSError):  # The worker has exited.
            worker_pipe.send(RuntimeError(f"{type(error).__name__}: {error}"[:2000]))
            traceback.print_exc()
        sys.exit(1)
