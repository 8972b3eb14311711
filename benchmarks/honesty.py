"""What `fit` reports, against what its saved model does on fresh rows.

python -m benchmarks.honesty [--tables 200] [--cases NAME...] [--model auto]
"""

import argparse
from collections.abc import Callable

import numpy as np

import metricfit
from benchmarks.tables import header, row
from metricfit._threads import in_order
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Z, delong

Table = dict[str, Array]
FRESH_ROWS = 40_000
# Each table sets its threshold by one of the rules, in turn.
RULES = {"top=2%": 0.02, "fpr=1%": 0.01}


def simulated(rows: int, share: float, seed: int, signal: float = 1.0) -> Table:
    """Six columns. Positives are shifted in three, spread in one, and have two that move together."""
    rng = np.random.default_rng([seed, rows])
    y = rng.permutation(rows) < round(share * rows)
    X = rng.normal(size=(rows, 6))
    X[y, :3] += signal * np.array([0.8, 0.5, 0.3])
    X[y, 3] *= 1 + 0.7 * signal
    X[y, 4] = (X[y, 4] + signal * X[y, 5]) / np.hypot(1, signal)
    return {**{f"x{j}": column for j, column in enumerate(X.T)}, "y": y}


# Name: rows, the share of positives, and the strength of the signal.
CASES = {
    "100-positives": (2_000, 0.05, 1.0),
    "2000-positives": (6_000, 1 / 3, 1.0),
    "random-labels": (500, 0.2, 0.0),
}


def one_table(case: str, model: str, seed: int) -> list[float]:
    """Whether the interval covers, the optimism, the width over DeLong's, and the rule's rate over aim."""
    rows, share, signal = CASES[case]
    rule, aim = list(RULES.items())[seed % 2]
    fitted = metricfit.fit(
        simulated(rows, share, seed, signal), target="y", model=model, threshold=rule, seed=seed
    )
    fresh = simulated(FRESH_ROWS, share if seed % 2 == 0 else 0.5, seed, signal)
    scores, y = fitted.decision_function(fresh), fresh["y"]
    true, figure = metricfit.metrics.auc(y, scores) if signal else 0.5, fitted.summary["metrics"]["auc"]
    # DeLong's interval for as many rows of each class as were held out.
    held, curve = fitted.summary["held_out"], Curve.of(y, scores)
    counts = np.where(y, held["positives"] / y.sum(), (held["rows"] - held["positives"]) / (~y).sum())
    variance = delong(
        Curve(curve.scores, curve.pos, curve.neg, curve.pos / counts[y][0], curve.neg / counts[~y][0]), true
    )[0]
    rate = (scores if seed % 2 == 0 else scores[~y]) > fitted.threshold
    width = (figure["high"] - figure["low"]) / (2 * Z * np.sqrt(variance))
    return [figure["low"] <= true <= figure["high"], figure["value"] - true, width, rate.mean() / aim]


def entities(people: int, seed: int, copies: int = 8) -> Table:
    """Each person appears several times, with a little noise."""
    table = {name: np.repeat(column, copies) for name, column in simulated(people, 0.3, seed).items()}
    table["x0"] = table["x0"] + np.random.default_rng(seed).normal(0, 0.05, people * copies)
    return table | {"person": np.repeat(np.arange(people), copies)}


def drifting(rows: int, seed: int, start: float = 0.0, stop: float = 1.0) -> Table:
    """The columns that tell the classes apart change over the first 0.8 of the time, and then stay."""
    rng = np.random.default_rng([seed, rows])
    when, y = rng.uniform(start, stop, rows), rng.random(rows) < 0.3
    turn = np.minimum(when / 0.8, 1) * np.pi / 2
    X = rng.normal(size=(2, rows)) + y * np.array([1.8 * np.cos(turn), 0.8 * np.sin(turn)])
    return {"x0": X[0], "x1": X[1], "when": when, "y": y}


def split_optimism(
    make: Callable[[int], Table], fresh: Table, role: str, column: str, tables: int
) -> list[float]:
    """Mean optimism in AUC with a plain split, and with the column given its role."""

    def optimism(seed: int) -> list[float]:
        models = [metricfit.fit(make(seed), target="y", **{use: column}) for use in ("ignore", role)]
        return [
            m.summary["metrics"]["auc"]["value"]
            - metricfit.metrics.auc(fresh["y"], m.decision_function(fresh))
            for m in models
        ]

    return list(np.mean(list(in_order(optimism, range(tables))), axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--cases", nargs="+", default=[*CASES, "splits"], choices=[*CASES, "splits"])
    parser.add_argument("--model", default="auto")
    asked = parser.parse_args()
    header(
        [
            "Case",
            "Tables",
            "Coverage",
            "Optimism in AUC",
            "Width / DeLong",
            *(f"{rule}: reached / aim" for rule in RULES),
        ]
    )
    for case in (name for name in asked.cases if name in CASES):
        runs = np.array(
            list(in_order(lambda seed, case=case: one_table(case, asked.model, seed), range(asked.tables)))
        )
        row([case, asked.tables, *runs[:, :3].mean(axis=0), runs[0::2, 3].mean(), runs[1::2, 3].mean()], 3)
    if "splits" in asked.cases:
        tables = max(asked.tables // 20, 1)
        header(["Case", "Tables", "Optimism, plain split", "Optimism with the flag"])
        grouped = split_optimism(
            lambda seed: entities(300, seed), simulated(10_000, 0.3, 0), "group", "person", tables
        )
        row(["repeated entities, --group", tables, *grouped], 3)
        timed = split_optimism(
            lambda seed: drifting(3000, seed), drifting(10_000, 0, 1, 1.2), "time", "when", tables
        )
        row(["drift, --time", tables, *timed], 3)


if __name__ == "__main__":
    main()
