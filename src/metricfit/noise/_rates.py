"""The two flip rates: given, read from the tails of a ranking, or counted on checked rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._findings import Finding
from metricfit._results import NoiseRates
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._formulas import running
from metricfit.metrics._intervals import Estimate, Z, effective_rows, wilson
from metricfit.metrics._measure import AUC, value
from metricfit.metrics._spelling import parse_number

# A tail is chosen by this upper confidence limit, in standard errors, of its share of contrary labels.
_TAIL_Z = 3.0
# Tails whose limits are within about this many standard errors of the best are averaged with it.
_TAIL_BLUR = 0.35
# Choosing the tail leaves its share a little uncertain beyond the binomial.
_CHOSEN_Z = 2.3
# How many standard errors above chance the scores must be, and how far flipped rows must stand out.
_SIGNAL_Z = _CONTRADICTION_Z = 3.0
_UNKNOWN = Estimate(0.0, 0.0, 1.0)
_NAMES = ("tau_pos", "tau_neg")
_CLASSES = ("positives", "negatives")

NO_SIGNAL = (
    "The scores do not rank the labels clearly better than chance, so the rates of wrong labels cannot be "
    "estimated"
)
_UPPER_BOUND = Finding.warning(
    "noise-upper-bound",
    "Overlapping classes look like wrong labels, so an estimated rate is an upper bound, and figures "
    "corrected by it are optimistic limits. To settle it, verify a random sample of rows and pass --checked.",
)
_ASSUMPTION = Finding.info(
    "noise-assumption",
    "The correction assumes that the chance of a wrong label depends on the true class alone.",
)


@dataclass(frozen=True)
class Rates:
    """How often labels are wrong. Unpacks as the two values: `tau_pos, tau_neg = rates`.

    `tau_pos` is the share of true positives labelled negative, and `tau_neg` the reverse. `source` is
    "given", "checked", or "estimated" if either rate rests on the scores alone.
    """

    tau_pos: Estimate
    tau_neg: Estimate
    source: str
    findings: list[Finding] = field(default_factory=list, repr=False, compare=False)
    refused: bool = field(default=False, repr=False)

    def __iter__(self) -> Iterator[float]:
        return iter((self.tau_pos.value, self.tau_neg.value))

    @property
    def notes(self) -> list[str]:
        """What to know before trusting the rates."""
        return [finding.message for finding in self.findings]

    @property
    def applied(self) -> tuple[float, float]:
        """The rates to correct by: each shrunk towards 0 by its own uncertainty and by that of their sum."""
        if self.refused:
            return 0.0, 0.0
        variances = [((rate.high - rate.low) / (2 * Z)) ** 2 for rate in (self.tau_pos, self.tau_neg)]
        kept = (1 - sum(self)) ** 2
        trust = kept / (kept + 4 * sum(variances))
        tau_pos, tau_neg = (
            trust * rate**3 / (rate**2 + variance) if variance else rate
            for rate, variance in zip(self, variances)
        )
        return tau_pos, tau_neg

    def as_dict(self) -> NoiseRates:
        """The keys that `--json` prints."""
        return {
            "tau_pos": self.tau_pos.as_dict(),
            "tau_neg": self.tau_neg.as_dict(),
            "rates_source": self.source,
        }


def _parse_rate(part: Any, spec: Any) -> float | None:
    if part is None or (isinstance(part, str) and part.strip().lower() == "auto"):
        return None
    try:
        rate = parse_number(part) if isinstance(part, str) else float(part)
    except (TypeError, ValueError):
        rate = None
    if rate is None or not 0 <= rate < 1:
        raise InputError(
            f'The noise rates cannot be {quote(spec)}. Each is "auto", or a number from 0 to below 1, '
            "as in 0.3,0.1 or auto,0."
        )
    return float(rate)


def parse_rates(spec: Any) -> tuple[float | None, float | None]:
    """Read "auto", "TAU_POS,TAU_NEG" or a pair. None stands for a rate to be estimated."""
    if spec is None or (isinstance(spec, str) and spec.strip().lower() == "auto"):
        return None, None
    parts = spec.split(",") if isinstance(spec, str) else list(spec) if np.iterable(spec) else []
    if len(parts) != 2:
        raise InputError(
            f'The noise rates cannot be {quote(spec)}. Give "auto", or two rates: the share of true '
            "positives "
            "labelled negative, then the reverse, as in 0.3,0.1 or auto,0."
        )
    tau_pos, tau_neg = (_parse_rate(part, spec) for part in parts)
    if (tau_pos or 0) + (tau_neg or 0) >= 1 - 1e-12:
        raise InputError(
            f"The noise rates {tau_pos:g} and {tau_neg:g} sum to 1 or more, so the labels would say nothing, "
            "or the opposite of the truth. They must sum to less than 1."
        )
    return tau_pos, tau_neg


def rate_limits(curve: Curve) -> tuple[float, float]:
    """What each rate must stay below: the share of rows that carry the label it invents."""
    return curve.negatives / curve.total, curve.positives / curve.total


def check_possible(rates: tuple[float | None, float | None], curve: Curve) -> None:
    """Refuse a rate that would leave no true row of one class."""
    for name, rate, limit, label in zip(_NAMES, rates, rate_limits(curve), ("negative", "positive")):
        if rate is not None and rate >= limit:
            raise InputError(
                f"The noise rate {name} = {rate:g} cannot hold: only {limit:.3g} of the rows are labelled "
                f"{label}, "
                f'so none would truly be {label}. Give a rate below that, or "auto". The first rate is the '
                "share "
                "of true positives labelled negative, and the second the reverse."
            )


def _weighted_share(share: float, rows: float, odds: float, z: float) -> Estimate:
    """A share of rows and its Wilson limits, as shares of weight when those rows weigh `odds` times more."""
    counted = share, *wilson(np.asarray(share), np.asarray(rows), z)
    return Estimate(*(float(part * odds / (part * odds + 1 - part)) for part in counted))


def _tail_rate(contrary: Array, agreeing: Array, odds: float) -> Estimate:
    """The share of contrary labels in the tail that bounds that share best.

    The arrays are effective row counts by group, from the extreme inwards, and a contrary row weighs
    `odds` times as much as an agreeing one. A short tail is pure but uncertain, and a long one certain
    but mixed with the other class, so the lowest upper confidence limit balances the two. The very
    lowest is partly luck, so tails that come close to it share the vote.
    """
    wrong, rows = running(contrary)[1:], running(contrary + agreeing)[1:]
    lengths = np.unique(np.searchsorted(rows, np.geomspace(min(10.0, rows[-1]), rows[-1], 120)))
    lengths = lengths.clip(max=len(rows) - 1)
    shares, rows = (wrong[lengths] / rows[lengths]).clip(0, 1), rows[lengths]
    limits = wilson(shares, rows, _TAIL_Z)[1]
    best = limits.argmin()
    error = max(limits[best] - shares[best], 1e-12) / _TAIL_Z
    votes = rows * np.exp((limits[best] - limits) / (_TAIL_BLUR * error))
    # Where the best tail has no contrary label at all, longer ones add nothing but overlap.
    share = min(1.0, np.average(shares, weights=votes)) if shares[best] else 0.0
    return _weighted_share(share, rows[best], odds, _CHOSEN_Z)


def _lead_over_chance(curve: Curve) -> float:
    """AUC's distance above 1/2 in standard errors, were labels and scores unrelated (Mann and Whitney)."""
    positives, negatives = effective_rows(curve)
    untied = 1 - float((((curve.pos + curve.neg) / curve.total) ** 3).sum())
    variance = untied * (positives + negatives + 1) / (12 * positives * negatives)
    return (value(AUC, curve) - 0.5) / math.sqrt(variance) if untied > 1e-12 else 0.0


def _tail_rates(curve: Curve) -> tuple[Estimate, Estimate] | None:
    """Upper bounds on the rates, or None if the scores carry no signal."""
    if _lead_over_chance(curve) < _SIGNAL_Z:
        return None
    pos_weight, neg_weight = curve.row_weights
    pos, neg = curve.pos / pos_weight, curve.neg / neg_weight
    return _tail_rate(neg, pos, neg_weight / pos_weight), _tail_rate(
        pos[::-1], neg[::-1], pos_weight / neg_weight
    )


def checked_rows(
    y: Array, scores: Array, weight: Array | None, checked: Array
) -> Iterator[tuple[Array, Array, Array | None]]:
    """For the verified positives, then the negatives: which labels are wrong, the scores and the weights."""
    for truth, rows in ((True, checked == 1), (False, checked == 0)):
        yield y[rows] != truth, scores[rows], None if weight is None else weight[rows]


def checked_curves(y: Array, scores: Array, weight: Array | None, checked: Array) -> list[Curve]:
    """A curve for each class of `checked_rows`, in which "positive" means wrongly labelled."""
    return [Curve.of(*rows) for rows in checked_rows(y, scores, weight, checked)]


def _counted_rate(verified: Curve) -> Estimate:
    wrong, right = effective_rows(verified)
    odds = verified.row_weights[0] / verified.row_weights[1]
    return _weighted_share(wrong / (wrong + right), wrong + right, odds, Z)


def _dependence(verified: Curve, rows: str) -> list[Finding]:
    """Within a true class, flips that ignore the features are unrelated to the scores."""
    if min(verified.positives, verified.negatives) <= 0:
        return []
    lead = _lead_over_chance(verified)
    if abs(lead) < _CONTRADICTION_Z:
        return []
    message = (
        f"The checked rows contradict the assumption that wrong labels do not depend on the features: among "
        f"verified {rows}, those with a wrong label score {'higher' if lead > 0 else 'lower'} than the rest. "
        "Corrected figures and chances may be biased. Trust figures measured on the checked rows."
    )
    return [Finding.warning("noise-depends-on-row", message)]


def _contradiction(side: int, given: float, tail: Estimate | None, counted: Estimate | None) -> list[Finding]:
    """A warning if the data speaks against a rate that the user gave."""
    if counted is not None and not counted.low <= given <= counted.high:
        against = f"the checked rows put it between {counted.low:.3g} and {counted.high:.3g}."
    elif tail is not None and given > tail.high + (tail.high - tail.value):
        against = (
            f"the labels at the {('top', 'bottom')[side]} of the ranking allow at most {tail.high:.3g}. The "
            "rate is too high, or wrong labels depend on the features. Either way, corrected figures are "
            "too good."
        )
    else:
        return []
    return [Finding.warning("noise-contradicted", f"{_NAMES[side]} was given as {given:g}, but {against}")]


def _settle_one(
    side: int, given: float | None, tail: Estimate | None, verified: Curve | None
) -> tuple[Estimate | None, str, list[Finding]]:
    """One rate and its source, from the best evidence there is."""
    counted, findings = None, []
    if verified is not None and verified.total > 0:
        counted, findings = _counted_rate(verified), _dependence(verified, _CLASSES[side])
    if given is not None:
        return Estimate(given, given, given), "given", findings + _contradiction(side, given, tail, counted)
    if counted is None:
        unsettled = f"The checked rows hold no true {_CLASSES[side]}, so they cannot settle {_NAMES[side]}."
        return tail, "estimated", [] if verified is None else [Finding.warning("noise-unsettled", unsettled)]
    if tail is not None and counted.low <= tail.high < counted.high:
        # The tail's bound holds whatever the overlap, and with few checked rows it is the tighter one.
        counted = Estimate(max(counted.low, min(counted.value, tail.value)), counted.low, tail.high)
    return counted, "checked", findings


def settle_curve(spec: Any, curve: Curve, verified: list[Curve] | None = None) -> Rates:
    """Settle the rates for a curve of observed labels. `verified` comes from `checked_curves`."""
    given = parse_rates(spec)
    curve.require_both_classes("Correcting for wrong labels")
    check_possible(given, curve)
    tails = _tail_rates(curve)
    (tau_pos, tau_neg), sources, (of_pos, of_neg) = zip(
        *(
            _settle_one(side, given[side], tails and tails[side], verified[side] if verified else None)
            for side in (0, 1)
        )
    )
    source = next(name for name in ("estimated", "checked", "given") if name in sources)
    rates = Rates(tau_pos or _UNKNOWN, tau_neg or _UNKNOWN, source, of_pos + of_neg)
    if tau_pos is None or tau_neg is None:
        refusal = f"{NO_SIGNAL}, and nothing was corrected. Give the rates, or pass --checked."
    elif any(rate >= limit * (1 - 1e-9) for rate, limit in zip(rates, rate_limits(curve))):
        refusal = (
            f"Rates of {tau_pos.value:.3g} and {tau_neg.value:.3g} would leave no true row of one class, so "
            "nothing was corrected. Check more rows, and choose them at random."
        )
    else:
        caveats = [_UPPER_BOUND] * (source == "estimated") + [_ASSUMPTION] * any(rates)
        return replace(rates, findings=rates.findings + caveats)
    return replace(
        rates, findings=[*rates.findings, Finding.warning("noise-unsettled", refusal)], refused=True
    )


def settle_rates(
    spec: Any, y: Array, scores: Array, weight: Array | None = None, checked: Array | None = None
) -> Rates:
    """Settle the rates from held-out scores. `checked` is 1, 0, or -1 for a row that nobody verified."""
    verified = None if checked is None else checked_curves(y, scores, weight, checked)
    return settle_curve(spec, Curve.of(y, scores, weight), verified)
