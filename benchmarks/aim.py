"""What the default `fit` gains in a measure by training for it, and not for AUC.

Another seed of the AUC model shows what chance alone does. Exits with status 1 if the target is missed.
"""

import argparse
import sys
import warnings

import numpy as np

import metricfit
from benchmarks import data, tables
from benchmarks.accuracy import Split, splits
from metricfit._types import Array
from metricfit.metrics._functions import measured
from metricfit.metrics._measure import parse_measure

SETS = ("magic04", "letter", "ijcnn1", "covtype", "w8a", "a9a", "kick", "taiwan_default")
MEASURES = ("pauc@0.02", "prec@1%", "recall@fpr=0.01", "f1")
COVTYPE_ROWS, MARGIN = 60_000, 0.005


def margins(split: Split, measure: str, seed: int, options: argparse.Namespace) -> Array:
    """The test rows' scores, less the model's threshold. For AUC that is the one with the best F1."""
    file = data.SCRATCH / f"aim-{split.key}-{measure}-{seed}.npy"
    if options.cache and file.exists():
        return np.load(file)
    training = split.frame.iloc[split.train].assign(target=split.y[split.train])
    model = metricfit.fit(training, target="target", metric=measure, seed=seed, threads=options.threads)
    found = model.decision_function(split.frame.iloc[split.test]) - model.threshold
    if options.cache:
        data.SCRATCH.mkdir(exist_ok=True)
        np.save(file, found)
    return found


def run_set(name: str, measure: str, options: argparse.Namespace) -> Array:
    """The mean over the folds of the measure: trained for it, for AUC, and for AUC with another seed."""
    parsed, values = parse_measure(measure), []
    cut = 0.0 if parsed.needs_threshold else None
    for split in splits(name, 3, COVTYPE_ROWS if name == "covtype" else None):
        runs = [margins(split, *aim, options) for aim in ((measure, 0), ("auc", 0), ("auc", 1))]
        values.append([measured(parsed, split.y[split.test], scores, None, threshold=cut) for scores in runs])
    return np.mean(values, axis=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--measures", nargs="+", default=MEASURES)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cache", action="store_true", help="keep each fit's scores, and go on from them")
    options, missed = parser.parse_args(), False
    warnings.simplefilter("ignore", metricfit.DataWarning)
    for measure in options.measures:
        tables.header([f"`{measure}`", "Trained for it", "For AUC", "Gain", "Another seed"])
        gains, moves = [], []
        for name in options.sets:
            aimed, plain, again = run_set(name, measure, options)
            gains.append(aimed - plain)
            moves.append(abs(again - plain))
            tables.row([name, aimed, plain, f"{gains[-1]:+.4f}", f"{again - plain:+.4f}"])
        tables.row(["**Mean**", "", "", f"{np.mean(gains):+.4f}", f"±{np.mean(moves):.4f}"])
        missed |= measure == MEASURES[0] and bool(np.mean(gains) < MARGIN or min(gains) <= -MARGIN)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
