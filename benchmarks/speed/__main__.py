"""Time metricfit beside its peers. Exits with status 1 if a target is missed at full scale."""

import argparse
import pkgutil
import platform
import sys
from collections.abc import Iterator
from importlib import import_module

from benchmarks import speed, tables
from benchmarks.speed.harness import COLUMNS, Case, measure, thread_limit


def module_names() -> list[str]:
    found = (module.name for module in pkgutil.iter_modules(speed.__path__))
    return sorted(name for name in found if name not in ("harness", "peers") and not name.startswith("_"))


def selected_cases(names: list[str], scale: float) -> Iterator[Case]:
    """The cases of each MODULE, or of each MODULE.TEXT those whose name contains TEXT."""
    wanted: dict[str, list[str]] = {}
    for name in names or module_names():
        module, _, text = name.partition(".")
        wanted.setdefault(module, []).append(text.lower())
    for module, texts in wanted.items():
        cases = getattr(import_module(f"benchmarks.speed.{module}"), "cases", lambda scale: ())
        yield from (case for case in cases(scale) if any(text in case.name.lower() for text in texts))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    modules = ", ".join(module_names())
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{modules}; or MODULE.TEXT for some rows")
    parser.add_argument("--threads", type=int, default=1, help="the limit for every side (default 1)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of rows")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each side (default 3)")
    options = parser.parse_args()
    if min(options.threads, options.repeats) < 1 or not options.scale > 0:
        parser.error("--threads, --repeats and --scale must be above 0")
    for name in options.names:
        if name.partition(".")[0] not in module_names():
            parser.error(f"there is no benchmark {name!r}. Choose from: {modules}")
    return options


def main() -> int:
    options = parse_arguments()
    print(
        f"{platform.machine()}, Python {platform.python_version()}, {options.threads} thread(s), "
        f"scale {options.scale:g}, {options.repeats} repeats. The ratio is the peer's time over ours. "
        "Memory is the peak beyond the data already loaded, child processes included."
    )
    tables.header(COLUMNS)
    results = []
    with thread_limit(options.threads):
        for case in selected_cases(options.names, options.scale):
            with thread_limit(options.threads):  # Again, for libraries that the case has just loaded.
                result = measure(case, options.repeats)
            tables.row(result.cells())
            results.append(result)
    misses = [
        f"Under {own.target:g}×: {own.case}, against {own.peer.name}." for own in results if not own.met
    ]
    print("", *misses, sep="\n")
    return int(not results or (options.scale >= 1 and bool(misses)))


if __name__ == "__main__":
    sys.exit(main())
