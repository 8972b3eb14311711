"""The command line. Nothing heavy is imported until a command needs it."""

import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    from metricfit._cli.exits import guarded

    def work() -> None:
        from metricfit._cli.app import run

        run(list(sys.argv[1:] if arguments is None else arguments))

    return guarded(work, own_process=arguments is None)
