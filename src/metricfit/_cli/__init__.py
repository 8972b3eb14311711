"""The command line. Nothing heavy is imported until a command needs it."""

import gc
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Without `arguments`, the process is taken to end next."""
    from metricfit._cli.exits import guarded

    def work() -> None:
        from metricfit._cli.app import run

        run(list(sys.argv[1:] if arguments is None else arguments))

    if arguments is None:
        gc.set_threshold(100_000)  # Imports make many objects and next to no garbage.
    status = guarded(work, own_process=arguments is None)
    if arguments is None:
        gc.freeze()  # Collecting Numba's objects at exit would take a quarter of a small predict's time.
    return status
