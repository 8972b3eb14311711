"""`monitor` on the raw tables, against Evidently's default drift test; and `--amount`.

python -m benchmarks.monitoring [alarms] [breaks] [precision] [money] [--peer]
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data, tables
from benchmarks.raw_tables import about
from benchmarks.speed.peers import drift_report

TRAINING_ROWS, SIZES, BROKEN_ROWS = 15_000, (200, 2_000, 20_000), 2_000
KINDS = ("unit", "blank", "swap", "recode")


@cache
def prepared(name: str) -> tuple[metricfit.Model, pd.DataFrame, pd.DataFrame]:
    """The default model of half of the shuffled rows, those rows, and the others."""
    frame, facts = pd.read_csv(data.RAW_TABLES / f"{name}.csv.gz", low_memory=False), about()[name]
    frame = frame.sample(frac=1, random_state=0)
    cut, file = min(len(frame) // 2, TRAINING_ROWS), data.SCRATCH / f"monitored-{name}.mfit"
    if not file.exists():
        roles = {role: facts[role] for role in ("target", "positive", "id")}
        metricfit.fit(frame[:cut], threshold="top=5%", shuffled=True, threads=1, output=file, **roles)
    return metricfit.load(file), frame[:cut], frame[cut:]


def ours(name: str, rows: pd.DataFrame) -> tuple[bool, set[str]]:
    """Whether there is an alarm, and the columns that it names."""
    result = prepared(name)[0].monitor(rows, threads=1)
    return result["status"] != "ok", {own["column"] for own in result["drift"] if own["alarm"]}


def evidently(name: str, rows: pd.DataFrame) -> tuple[bool, set[str]]:
    """Its alarm for a table needs half of the columns. It gets the model's columns, but for the dates."""
    model, training, _ = prepared(name)
    columns = [own for kind, names in model.info()["columns"].items() if kind != "dates" for own in names]
    report = drift_report(include_tests=True)
    tests = report.run(rows[list(dict.fromkeys(columns))], training[list(dict.fromkeys(columns))]).dict()[
        "tests"
    ]
    failed = [test["metric_config"]["params"].get("column") for test in tests if test["status"] == "FAIL"]
    return None in failed, set(filter(None, failed))


def alarms(options: argparse.Namespace) -> None:
    """Each cell has the share of batches with an alarm, and with any column named."""
    watch = evidently if options.peer else ours
    tables.header(["Table", *(f"{size:,} rows" for size in SIZES), "Seconds at 2,000"])
    for name in options.tables:
        pool, cells, seconds = prepared(name)[2], [], []
        for size in SIZES:
            found = []
            for seed in range(options.draws if size <= len(pool) else 0):
                rows, start = pool.sample(size, random_state=seed), time.perf_counter()
                alarm, named = watch(name, rows)
                found.append((alarm, bool(named)))
                seconds += [time.perf_counter() - start] * (size == BROKEN_ROWS)
            cells.append("{:.0%} / {:.0%}".format(*np.mean(found, axis=0)) if found else "")
        tables.row([name, *cells, np.median(seconds)], digits=3)


def broken(
    name: str, rows: pd.DataFrame, rng: np.random.Generator
) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each kind of break that suits each of the five most important columns."""
    model, training, _ = prepared(name)
    kinds, ranked = model.info()["columns"], list(model._file.predictor.importances)
    for column in ranked[:5]:
        kind, cells = next(kind for kind, names in kinds.items() if column in names), rows[column]
        yield "blank", column, rows.assign(**{column: np.nan})
        if kind == "numbers":
            yield (
                "unit",
                column,
                rows.assign(**{column: pd.to_numeric(cells, errors="coerce") * rng.choice([100, 0.01])}),
            )
        elif kind != "dates":
            known = training[column].dropna().unique()
            renamed = [f"code{at}" for at in range(len(known))]
            others = renamed if rng.random() < 0.5 else np.roll(known, 1 + rng.integers(len(known) - 1))
            yield "recode", column, rows.assign(**{column: cells.map(dict(zip(known, others)))})
        if alike := [own for own in ranked if own in kinds[kind] and own != column][:5]:
            other = alike[rng.integers(len(alike))]
            yield "swap", column, rows.assign(**{column: rows[other], other: cells})


def breaks(options: argparse.Namespace) -> None:
    """Each cell has the breaks for which an alarm names the column, and their number."""
    watch, totals = evidently if options.peer else ours, np.zeros((len(KINDS), 2), int)
    tables.header(["Table", *KINDS, "Missed"])
    for name in options.tables:
        counts, missed = np.zeros_like(totals), set()
        for seed in range(max(options.draws // 10, 1)):
            batch = prepared(name)[2].sample(BROKEN_ROWS, random_state=seed)
            for kind, column, rows in broken(name, batch, np.random.default_rng(seed)):
                try:
                    caught = column in watch(name, rows)[1]
                except (ValueError, AttributeError) as error:  # A refusal counts if it names the column.
                    caught = column in str(error)
                counts[KINDS.index(kind)] += caught, 1
                missed |= set() if caught else {f"{kind} `{column}`"}
        totals += counts
        tables.row([name, *(f"{a} of {b}" for a, b in counts), ", ".join(sorted(missed))])
    tables.row(
        [
            "**All**",
            *(f"{a / max(b, 1):.1%}" for a, b in totals),
            f"{totals[:, 0].sum() / totals[:, 1].sum():.1%} caught",
        ]
    )


def precision(options: argparse.Namespace) -> None:
    """Rows are drawn by the rank of one main column, up or down. Then half of the positives are stopped."""
    tables.header(
        ["Table", "Shifts", "Mean error", "Error of the promise", "Labels changed: estimated", "True"]
    )
    errors = []
    for name in options.tables:
        (model, _, pool), facts, own = prepared(name), about()[name], []
        pool = pool[:60_000]
        y, rng = (pool[facts["target"]] == facts["positive"]).to_numpy(), np.random.default_rng(0)
        flagged, promise = (
            model.decision_function(pool) > model.threshold,
            model.summary["at_threshold"]["precision"]["value"],
        )
        for column in list(model._file.predictor.importances)[:3]:
            rank = pool[column].rank(pct=True, na_option="bottom").to_numpy()
            for chance in (rank, 1 - rank):
                kept = rng.random(len(pool)) < 0.1 + 0.9 * chance
                estimate = model.monitor(pool[kept], threads=1)["at_threshold"]["precision"]["value"]
                own.append(np.abs(np.array([estimate, promise]) - y[kept & flagged].mean()))
        errors.append(np.mean(own, axis=0))
        estimate = model.monitor(pool, threads=1)["at_threshold"]["precision"]["value"]
        tables.row(
            [name, len(own), *errors[-1], estimate, (y & (rng.random(len(y)) < 0.5))[flagged].mean()],
            digits=3,
        )
    tables.row(["**Mean**", "", *np.mean(errors, axis=0), "", ""], digits=3)


def money(_: argparse.Namespace) -> None:
    """The share of the positives' amount in the top 5% of the held-out rows."""
    tables.header(["Table", "Default ranking", "Its probability × amount", "`amount@5%`", "Promised"])
    for name in ("kick", "taiwan_default"):
        (default, training, rows), facts = prepared(name), about()[name]
        roles = {role: facts[role] for role in ("target", "positive", "id", "amount")}
        model = metricfit.fit(training, metric="amount@5%", threads=1, **roles)
        amount = rows[facts["amount"]].fillna(training[facts["amount"]].median()).to_numpy()
        lost = ((rows[facts["target"]] == facts["positive"]) * rows[facts["amount"]].fillna(0)).to_numpy()
        ways = (
            default.decision_function(rows),
            default.predict_proba(rows)[:, 1] * amount,
            model.decision_function(rows),
        )
        shares = (lost[np.argsort(-scores)[: len(rows) // 20]].sum() / lost.sum() for scores in ways)
        tables.row(
            [
                name,
                *shares,
                "{value:.3f} ({low:.3f} to {high:.3f})".format(**model.summary["metrics"]["amount@0.05"]),
            ],
            digits=3,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (alarms, breaks, precision, money)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--tables", nargs="+", default=list(about()))
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--peer", action="store_true", help="run Evidently in our place")
    warnings.simplefilter("ignore")
    data.SCRATCH.mkdir(exist_ok=True)
    for part in (given := parser.parse_args()).parts:
        parts[part](given)
