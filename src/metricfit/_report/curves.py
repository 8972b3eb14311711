"""The numbers behind the charts: what happens down a ranked list, and whether the probabilities hold."""

from dataclasses import dataclass, replace

import numpy as np

from metricfit._report.content import Content
from metricfit._report.sentences import corrected_heading
from metricfit._report.spelling import NO_VALUE, Result, count, percent
from metricfit._report.tables import TextTable
from metricfit._results import Interval
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._formulas import ratio
from metricfit.metrics._intervals import estimate, standard_error
from metricfit.metrics._measure import AUC, parse_measure

_BUDGETS = (0.0001, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_USUAL = ("gini", "ks", "lift@0.1")
_FEWEST_ALERTS = 20  # A precision from fewer rows than this says nothing.


@dataclass(frozen=True)
class Cuts:
    """The outcome of flagging each tie group and all above it. Entry 0 flags nothing."""

    flagged: Array
    precision: Array
    recall: Array
    fpr: Array
    amount: Array | None = None

    @classmethod
    def of(cls, curve: Curve) -> "Cuts":
        hits, alarms = curve.groups.tp, curve.groups.fp
        flagged = hits + alarms
        # Masses corrected for noise can be negative, which takes a ratio outside [0, 1].
        with np.errstate(invalid="ignore", divide="ignore"):
            shares = flagged / flagged[-1], hits / flagged, hits / hits[-1], alarms / alarms[-1]
        amount = None if curve.amounts is None else ratio(curve.groups.caught, curve.groups.caught[-1])
        return replace(cls(*(np.clip(share, 0, 1) for share in shares)), amount=amount)

    def reaching(self, share: float) -> int:
        """The first entry that flags at least this share."""
        return min(int(np.searchsorted(self.flagged, share * (1 - 1e-9))), len(self.flagged) - 1)

    def at(self, entry: int) -> dict[str, float]:
        return {name: shares[entry] for name, shares in vars(self).items() if shares is not None}


def smallest_share(content: Content) -> float:
    """The shortest list worth showing, as a share of the rows."""
    measured = (content.result.get("held_out") or content.result)["rows"]
    return min(_FEWEST_ALERTS / max(measured, 1), 0.1)


def threshold_table(content: Content, curve: Curve) -> TextTable:
    """A range of alert budgets, with the threshold in use marked among them."""
    result, cuts = content.result, Cuts.of(curve)
    true = None if content.corrected is None else Cuts.of(content.corrected)

    def cells(figures: dict[str, float], corrected: dict[str, float] | None, threshold: str) -> list[str]:
        return [
            percent(figures["flagged"]),
            *([] if result.get("weighted") else [count(figures["flagged"] * result["rows"])]),
            *(percent(figures[name]) for name in ("precision", "recall", "fpr")),
            f"{figures['recall'] / figures['flagged']:.1f}" if figures["flagged"] else NO_VALUE,
            *([] if cuts.amount is None else [percent(figures["amount"])]),
            threshold,
            *(percent(corrected[name]) for name in ("precision", "recall") if corrected and true),
        ]

    rows = {}
    for budget in _BUDGETS:
        i = cuts.reaching(budget)
        if budget >= smallest_share(content) and i < len(curve.scores):
            corrected = true.at(true.reaching(cuts.flagged[i])) if true else None
            rows[cuts.flagged[i]] = cells(
                cuts.at(i), corrected, _between(curve.scores[i], curve.scores[i - 1])
            )
    own = None
    if content.threshold is not None:
        # The figures of the opening sentences, which allow for the threshold having been fitted.
        figures, corrected = (
            {name: estimate["value"] for name, estimate in result.get(key, {}).items()}
            for key in ("at_threshold", "corrected_at_threshold")
        )
        own = figures["flagged"]
        rows = {share: row for share, row in rows.items() if abs(share - own) > 0.1 * own}
        rows[own] = cells(figures, corrected, f"{content.threshold:.6g}")
    shares = sorted(rows)
    header = [
        *(["Weight flagged"] if result.get("weighted") else ["Rows flagged", "Alerts"]),
        *("Precision", "Recall", "False-alarm rate", "Lift"),
        *([] if cuts.amount is None else ["Money caught"]),
        "Score above",
        *(f"{name}, {corrected_heading(result).lower()}" for name in ("Precision", "Recall") if true),
    ]
    return TextTable(
        "Thresholds", header, [rows[s] for s in shares], marked=None if own is None else shares.index(own)
    )


def _between(low: float, high: float) -> str:
    """The shortest decimal that flags `high` and not `low`."""
    spellings = (f"{low / 2 + high / 2:.{digits}g}" for digits in range(4, 18))
    return next((text for text in spellings if low <= float(text) < high), repr(float(low)))


def with_usual_measures(result: Result, curve: Curve) -> Result:
    """Gini, KS and lift beside the result's own. Their intervals are widened as that of its AUC is."""
    plain, given = estimate(AUC, curve).as_dict(), result["metrics"].get(AUC.key)
    widen = max(standard_error(given) / max(standard_error(plain), 1e-12), 1.0) if given else 1.0
    usual = {
        key: estimate(parse_measure(key), curve, widen=widen).as_dict()
        for key in _USUAL
        if key not in result["metrics"]
    }
    if given and "gini" in usual:
        usual["gini"] = Interval(
            value=2 * given["value"] - 1, low=2 * given["low"] - 1, high=2 * given["high"] - 1
        )
    return {**result, "metrics": result["metrics"] | usual}


_BINS = 12
# A gap counts if it passes so many standard errors, and this part of the probability or of its complement.
_CLEAR, _CLEAR_IN_A_BIN, _LARGE = 2.5, 3.0, 0.1


@dataclass(frozen=True)
class Reliability:
    """Bins along the ranking, the highest first."""

    mass: Array
    promised: Array  # The mean probability.
    found: Array  # The share of positives.
    variance: Array  # Of that share, were the probabilities right.

    @classmethod
    def of(cls, curve: Curve, probabilities: Array) -> "Reliability":
        """Bins hold equal parts of the rows and the expected positives together: rare ones fill several."""
        mass = curve.pos + curve.neg
        expected = mass * probabilities
        part = mass / mass.sum() + expected / max(expected.sum(), np.finfo(float).tiny)
        bins = ((np.cumsum(part) - part / 2) / 2 * _BINS).astype(int)
        pos_weight, neg_weight = curve.row_weights
        spread = (
            expected * (1 - probabilities) * ((1 - probabilities) * pos_weight + probabilities * neg_weight)
        )
        total, predicted, found, variance = (
            np.bincount(bins, own) for own in (mass, expected, curve.pos, spread)
        )
        filled = total > 0
        total = total[filled]
        return cls(
            total,
            predicted[filled] / total,
            np.clip(found[filled] / total, 0, 1),
            variance[filled] / total**2,
        )

    def sentences(self) -> list[str]:
        weight = self.mass / self.mass.sum()
        promised, found = weight @ self.promised, weight @ self.found
        overall = (
            f"The model expected {percent(promised)} of the rows to be positive, and {percent(found)} were."
        )
        gaps = _errors_off(self.promised, self.found, self.variance)
        whole = _errors_off(promised, found, weight**2 @ self.variance)
        if abs(whole) <= _CLEAR and np.abs(gaps).max() <= _CLEAR_IN_A_BIN:
            return [
                overall,
                "The points lie close to the dotted line, or within noise of it. So the probabilities can "
                "be taken at face value.",
            ]
        worst = int(np.abs(self.promised - self.found).argmax() if not gaps.any() else np.abs(gaps).argmax())
        side = (
            "above the line, so the probabilities are too low"
            if whole > 0
            else "below the line, so the probabilities are too high"
        )
        return [
            overall,
            f"On the whole the points lie {side}."
            if abs(whole) > _CLEAR
            else "But some points lie far from the line.",
            f"Of the rows that were given about {percent(self.promised[worst])}, "
            f"{percent(self.found[worst])} were positive.",
            "With labelled rows, adjust --recalibrate can mend this.",
        ]


def _errors_off(promised: Array, found: Array, variance: Array) -> Array:
    """In standard errors, or 0 where the gap is small."""
    large = np.abs(found - promised) > _LARGE * np.minimum(promised, 1 - promised)
    return large * (found - promised) / np.sqrt(np.maximum(variance, 1e-300))
