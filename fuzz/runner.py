"""Runs a fuzzer's `case(rng)` on one seed after another, with Numba's bounds checks on."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

Case = Callable[[random.Random], None]
_SLOW_SECONDS = 20


def mutated(rng: random.Random, data: bytes, tokens: Sequence[bytes]) -> bytes:
    """Damage `data` in a few places: with tokens that matter to its parser, stray bytes, cuts and copies."""
    result = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4, 12])):
        at, other = rng.randrange(len(result) + 1), rng.randrange(len(result) + 1)
        replacement = rng.choices(
            [rng.choice(tokens), rng.choice(tokens) * 40, rng.randbytes(1), b"", result[other : other + 30]],
            [8, 1, 2, 2, 1],
        )[0]
        result[at : at + rng.choice([0, 0, 1, 1, 5])] = replacement
    return bytes(result[: rng.randrange(len(result) + 1)] if rng.random() < 0.1 else result)


def run(case: Case) -> None:
    """The command line of a fuzzer. A finding is any exception from `case`, or a case that takes too long."""
    name = sys.modules["__main__"].__spec__.name  # type: ignore[union-attr]
    parser = argparse.ArgumentParser(prog=f"python -m {name}", description=sys.modules["__main__"].__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long to run (default 60)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first case's seed")
    options = parser.parse_args()
    if os.environ.get("NUMBA_BOUNDSCHECK") != "1":
        # Numba reads this on import, and its cache does not tell checked code from unchecked.
        cache = Path(tempfile.gettempdir()) / "metricfit-fuzz"
        checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(cache)}
        sys.exit(subprocess.call([sys.executable, "-m", name, *sys.argv[1:]], env=checked))
    warnings.simplefilter("error", RuntimeWarning)
    seed, end = options.seed, time.monotonic() + options.seconds
    while seed == options.seed or time.monotonic() < end:
        try:
            started = time.process_time()
            case(random.Random(seed))
            if time.process_time() - started > _SLOW_SECONDS:
                raise TimeoutError(f"the case took over {_SLOW_SECONDS} s")
        except Exception:
            traceback.print_exc()
            sys.exit(f"A finding. Repeat it with: python -m {name} --seed {seed} --seconds 0")
        seed += 1
    print(f"{name}: {seed - options.seed:,} cases from seed {options.seed}, and no finding.")
