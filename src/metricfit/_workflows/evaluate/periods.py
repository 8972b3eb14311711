"""`evaluate --time`: the figures of each period."""

import numpy as np

from metricfit._errors import listed
from metricfit._findings import Finding
from metricfit._results import PartResult
from metricfit._selection.figures import HeldOut
from metricfit._selection.money import has_no_money, without_money
from metricfit._summaries.periods import Periods
from metricfit._workflows.evaluate.reading import Evaluation
from metricfit.metrics._measure import Measure

_FEWEST_OF_A_CLASS = 5


def by_period(
    done: Evaluation, measures: dict[str, Measure], threshold: float
) -> tuple[dict[str, PartResult], list[Finding]]:
    """The counts are exact. The figures come from the sample."""
    periods, sample = Periods.of_times(done.sums), done.sample.settled()
    assert sample.cell is not None
    outcomes, member = (
        sample.outcomes(done.sample.thinning(sample)),
        periods.of(done.sums.cell_of(sample.cell)),
    )
    found, small, penniless = dict[str, PartResult](), [], []
    for at, (name, (rows, positives)) in enumerate(zip(periods.names, periods.totals(done.sums))):
        own, figures = (
            outcomes[np.flatnonzero(member == at)],
            PartResult(rows=0, positives=0, metrics={}, at_threshold={}),
        )
        if own.fewest_of_a_class >= _FEWEST_OF_A_CLASS:
            figures = HeldOut.of_rows(own, measures, threshold, done.options.seed).result()
            if has_no_money(own.curve):
                figures = without_money(figures)
                penniless.append(name)
        else:
            small.append(name)
        found[name] = {**figures, "rows": int(rows), "positives": int(positives)}
    message = f"Too few rows to judge, with under {_FEWEST_OF_A_CLASS} of one class: {listed(small)}."
    findings = periods.findings() + [Finding.info("small-period", message)] * bool(small)
    message = (
        f"The positives hold no amount in {listed(penniless)}, so the money caught was not judged there."
    )
    return found, findings + [Finding.info("odd-amounts", message)] * bool(penniless)
