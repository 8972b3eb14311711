"""How long `check-loss` takes, start-up included: for each named loss, and for formulas built to be slow."""

import json
import subprocess
import sys
import time

from benchmarks import tables
from metricfit._objectives.formula import NAMED_LOSSES
from metricfit.consistency._check import TASKS

NAMED_SECONDS = 5
HEAVY_SECONDS = 60
HEAVY = {
    "45 nested exponentials": "exp(" * 45 + "-t" + ")" * 45,
    "40 nested absolute values": "abs(1 - " * 40 + "t" + ")" * 40,
    "a tower of 20 powers": "^".join(["(2 + t*t)"] * 20),
    "24 fractions": "+".join(f"1/({k} + exp({k}*t) + t^2)^{k}" for k in range(1, 25)),
    "40 logistic terms": "+".join(f"log(1+exp({k}-t/{k}))" for k in range(1, 41)),
    "exponents of 300 digits": "(1e300 * t + 1e-300)^31 - (t + 3)^1e300",
}


def run(loss: str, task: str) -> tuple[str, float]:
    """The verdict on each form of the task, and the seconds that a fresh process took."""
    command = [sys.executable, "-m", "metricfit", "check-loss", loss, "--task", task, "--json"]
    start = time.perf_counter()
    result = json.loads(
        subprocess.run(command, capture_output=True, check=True, timeout=HEAVY_SECONDS).stdout
    )
    return ", ".join(form["verdict"] for form in result["forms"] or [result]), time.perf_counter() - start


def main() -> None:
    tables.header(["Loss", *TASKS, "Slowest, seconds"])
    slowest = 0.0
    for name in NAMED_LOSSES:
        verdicts, seconds = zip(*(run(name, task) for task in TASKS))
        tables.row([name, *verdicts, max(seconds)], digits=2)
        slowest = max(slowest, *seconds)
    tables.header(["Formula", "multilabel", "Seconds"])
    for name, formula in HEAVY.items():
        tables.row([name, *run(formula, "multilabel")], digits=2)
    if slowest > NAMED_SECONDS:
        raise SystemExit(f"A named loss took {slowest:.1f} s; the target is {NAMED_SECONDS} s.")


if __name__ == "__main__":
    main()
