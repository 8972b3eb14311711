"""The two flip rates: given, read from the tails of a ranking, or counted on checked rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._findings import Finding
from metricfit._results import NoiseRates
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Estimate, Z
from metricfit.metrics._measure import parse_number
from metricfit.noise._tails import Evidence, mann_whitney_z, tail_evidence, tail_rates
from metricfit.noise._verified import Verified, VerifiedLabels

GivenRates = tuple[float | None, float | None]  # The two rates; None is one to estimate.

# By how many standard errors flipped rows must stand out, to be heeded and to be reported.
_HINT_Z, _CONTRADICTION_Z = 2.0, 3.0
_MATTERS = 0.2  # Beside proven flips, fewer unproven ones than this share get no warning.
# So many wrong labels give their rate to within about a third. A queue finds them sooner than a random draw.
_WRONG_TO_SEE, _TO_VERIFY = 30, (200, 1000)
NO_NOISE = (0.0, 0.0)
_UNKNOWN = Estimate(0.0, 0.0, 1.0)
_NAMES = ("tau_pos", "tau_neg")
_CLASSES = ("positives", "negatives")

TO_SETTLE = "To settle it,"
NO_SIGNAL = (
    "The scores do not rank the labels clearly better than chance, so the rates of wrong labels cannot be "
    "estimated"
)
_UPPER_BOUND = Finding.warning(
    "noise-upper-bound",
    "An estimated rate is an upper bound, and figures corrected by it are optimistic limits. "
    "Only verified rows can settle it.",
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
    evidence: tuple[Evidence, ...] = field(default=(Evidence.FIRM,) * 2, repr=False)
    # The intervals' widths, if that is not what they span: an unproven rate's is taken down to 0.
    widths: tuple[float, ...] = field(default=(), repr=False)
    verified: Verified | None = field(default=None, repr=False, compare=False)
    # Whether corrections follow `verified`, and not the two rates.
    by_row: bool = field(default=False, repr=False)

    def __iter__(self) -> Iterator[float]:
        return iter((self.tau_pos.value, self.tau_neg.value))

    @property
    def notes(self) -> list[str]:
        """What to know before trusting the rates."""
        return [finding.message for finding in self.findings]

    @property
    def applied(self) -> tuple[float, float]:
        """The rates to correct by: each shrunk towards 0 by its own uncertainty and by that of their sum."""
        if self.refused or sum(self) >= 1:
            return NO_NOISE
        variances = [(width / (2 * Z)) ** 2 for width in self.widths or _widths(self)]
        kept = (1 - sum(self)) ** 2
        trust = kept / (kept + 4 * sum(variances))
        tau_pos, tau_neg = (
            trust * rate**3 / (rate**2 + variance) if variance else rate
            for rate, variance in zip(self, variances)
        )
        return tau_pos, tau_neg

    @property
    def trusted(self) -> tuple[float, float]:
        """Those of the `applied` rates that may change a model."""
        tau_pos, tau_neg = (
            0.0 if proof is Evidence.NONE else rate for rate, proof in zip(self.applied, self.evidence)
        )
        return tau_pos, tau_neg

    def as_dict(self) -> NoiseRates:
        """The keys that `--json` prints."""
        return {
            "tau_pos": self.tau_pos.as_dict(),
            "tau_neg": self.tau_neg.as_dict(),
            "rates_source": self.source,
        }


def _widths(rates: Rates) -> tuple[float, ...]:
    return tuple(rate.high - rate.low for rate in (rates.tau_pos, rates.tau_neg))


def _parse_rate(part: Any) -> float | None:
    """A number, None for one to estimate, or NaN for anything else."""
    if part is None or (isinstance(part, str) and part.strip().lower() == "auto"):
        return None
    try:
        number: Any = parse_number(part) if isinstance(part, str) else part
        return float(number)
    except (TypeError, ValueError):
        return math.nan


def parse_rates(spec: Any) -> GivenRates:
    """Read "auto", "TAU_POS,TAU_NEG" or a pair. None stands for a rate to be estimated."""
    if spec is None or (isinstance(spec, str) and spec.strip().lower() == "auto"):
        return None, None
    parts = spec.split(",") if isinstance(spec, str) else list(spec) if np.iterable(spec) else []
    rates = [_parse_rate(part) for part in parts]
    if len(rates) != 2 or not all(rate is None or 0 <= rate < 1 for rate in rates):
        raise InputError(
            f'The noise rates cannot be {quote(spec)}. Give "auto", or two rates from 0 to below 1: the '
            "share of true positives labelled negative, then the reverse, as in 0.3,0.1 or auto,0."
        )
    tau_pos, tau_neg = rates
    if (tau_pos or 0) + (tau_neg or 0) >= 1 - 1e-12:
        raise InputError(
            f"The noise rates {tau_pos:g} and {tau_neg:g} sum to 1 or more, so the labels would say nothing, "
            "or the opposite of the truth. They must sum to less than 1."
        )
    return tau_pos, tau_neg


def parse_known_rates(spec: Any, complaint: str) -> tuple[float, float]:
    """Read two rates where neither can be estimated. "auto" raises an error with the `complaint`."""
    tau_pos, tau_neg = parse_rates(spec)
    if tau_pos is None or tau_neg is None:
        raise InputError(complaint)
    return tau_pos, tau_neg


def rate_limits(curve: Curve) -> tuple[float, float]:
    """What each rate must stay below: the share of rows that carry the label it invents."""
    return curve.negatives / curve.total, curve.positives / curve.total


def check_possible(rates: GivenRates, curve: Curve) -> None:
    """Refuse a rate that would leave no true row of one class."""
    for name, rate, limit, label in zip(_NAMES, rates, rate_limits(curve), ("negative", "positive")):
        if rate is not None and rate >= limit:
            raise InputError(
                f"The noise rate {name} = {rate:g} cannot hold: only {limit:.3g} of the rows are labelled "
                f'{label}, so none would truly be {label}. Give a rate below that, or "auto". The first rate '
                "is the share of true positives labelled negative, and the second the reverse."
            )


def _dependence(verified: Verified) -> list[float]:
    """For each true class, by how many standard errors its wrongly labelled rows score above the others."""
    curves = map(verified.of_class, (True, False))
    return [mann_whitney_z(curve) if min(curve.positives, curve.negatives) > 0 else 0.0 for curve in curves]


def _check_dependence(z_scores: list[float]) -> list[Finding]:
    messages = (
        f"The checked rows contradict the assumption that wrong labels do not depend on the features: among "
        f"verified {rows}, those with a wrong label score {'higher' if z > 0 else 'lower'} than the rest. "
        "So corrections follow the checked rows score by score, and are only as sure as their number allows."
        for rows, z in zip(_CLASSES, z_scores)
        if abs(z) >= _CONTRADICTION_Z
    )
    return [Finding.warning("noise-depends-on-row", message) for message in messages]


def _check_sampling(verified: Verified) -> list[Finding]:
    drawn = "a random sample" if verified.verdicts.chance is None else "the draw that their chances describe"
    if verified.chosen_by_score:
        how = "some scores, or to wrong labels. So they settle no rate, and their figures describe only them"
    elif verified.chosen_by_label:
        how = "one label. The rates allow for that, if the rows with each label were drawn at random"
    else:
        return []
    chances = "give --checked-chance" if verified.verdicts.chance is None else "keep each one's chance"
    remedy = f"Take the rows from audit's queue for review, work through them in order, and {chances}."
    message = f"The checked rows are plainly not {drawn}: they lean to {how}. {remedy}"
    return [Finding.warning("checked-not-random", message)]


def _check_given(side: int, given: float, tail: Estimate | None, counted: Estimate | None) -> list[Finding]:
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
    side: int, given: float | None, tail: Estimate | None, verified: Verified | None, by_row: bool
) -> tuple[Estimate | None, str, list[Finding]]:
    """One rate and its source, from the best evidence there is. If flips go `by_row`, tails bound nothing."""
    bound = None if by_row else tail
    counted = None
    if verified and verified.bands[side].covered and (verified.verdicts.truth != side).any():
        counted = verified.rate(not side)
    if given is not None:
        return Estimate(given, given, given), "given", _check_given(side, given, bound, counted)
    if counted is None:
        unsettled = (
            f"The checked rows lack true {_CLASSES[side]}, or rows labelled {_CLASSES[1 - side][:-1]}, "
            f"so they cannot settle {_NAMES[side]}."
        )
        return tail, "estimated", [] if verified is None else [Finding.warning("noise-unsettled", unsettled)]
    if bound is not None and counted.low <= bound.high < counted.high:
        # The tail's bound holds whatever the overlap, and with few checked rows it is the tighter one.
        counted = Estimate(max(counted.low, min(counted.value, bound.value)), counted.low, bound.high)
    return counted, "checked", []


def _goes_by_row(verified: Verified, z_scores: list[float], given: bool) -> bool:
    """Whether to correct by the verified rows, which is unbiased, and not by two rates, which is steadier."""
    if not all(bands.covered for bands in verified.bands) or len(np.unique(verified.verdicts.truth)) < 2:
        return False
    z = max(map(abs, z_scores))
    hinted = verified.verdicts.chance is not None or z >= _HINT_Z
    share = verified.verdicts.mass.sum() / verified.curve.total
    return bool(share >= 0.5) or z >= _CONTRADICTION_Z or (hinted and not given)


def _with_evidence(rates: Rates, sources: tuple[str, str], curve: Curve) -> Rates:
    """The rates with their evidence. The range of one that could be mere overlap is taken down to 0."""
    from_tails = tail_evidence(curve, (rates.tau_pos.value, rates.tau_neg.value))
    evidence = tuple(
        proof if source == "estimated" and rate > 0 else Evidence.FIRM
        for proof, source, rate in zip(from_tails, sources, rates)
    )
    tau_pos, tau_neg = (
        rate if proof is Evidence.FIRM else replace(rate, low=0.0)
        for rate, proof in zip((rates.tau_pos, rates.tau_neg), evidence)
    )
    rates = replace(rates, tau_pos=tau_pos, tau_neg=tau_neg, evidence=evidence, widths=_widths(rates))
    return replace(rates, findings=_check_unproven(rates, curve) + rates.findings)


def _check_unproven(rates: Rates, curve: Curve) -> list[Finding]:
    tau_pos, tau_neg = rates
    sides = [side for side in (0, 1) if rates.evidence[side] is not Evidence.FIRM]
    positives = (curve.positives / curve.total - tau_neg) / (1 - tau_pos - tau_neg)
    wrong = np.array([tau_pos * positives, tau_neg * (1 - positives)])
    if (doubtful := wrong[sides].sum()) <= _MATTERS * wrong.sum():
        return []
    wanted = np.clip(_WRONG_TO_SEE / doubtful, *_TO_VERIFY).round(-2)
    rows = min(wanted, math.ceil(sum(curve.effective_rows)))
    spans = (
        f"from 0 to {(rates.tau_pos, rates.tau_neg)[side].high:.1%} of the true {_CLASSES[side]} may be "
        f"labelled {_CLASSES[1 - side][:-1]}"
        for side in sides
    )
    effect = "So training, probabilities and thresholds make no allowance for that."
    if Evidence.LEVEL in rates.evidence:
        effect = (
            "The labels do level off as flips would leave them, so with --noise auto, training, "
            "probabilities and thresholds allow for them. If the labels are facts, leave it out."
        )
    remedy = f"verify about {rows:,.0f} rows from audit --review {rows:.0f}, and pass --checked."
    if rates.verified:
        remedy = "verify more rows, drawn at random or from audit's queue for review."
    message = (
        "These rows cannot tell wrong labels from classes that overlap, or from outcomes that the columns "
        f"do not foresee: {', and '.join(spans)}. {effect} {TO_SETTLE} {remedy}"
    )
    return [Finding.warning("noise-unproven", message)]


def settle_rates(
    spec: Any, curve: Curve, verdicts: VerifiedLabels | None = None, widen: float = 1.0
) -> Rates:
    """Settle the rates for a curve of given labels, some of whose rows may have `verdicts`.

    `widen` is the factor by which groups of rows raise a standard error.
    """
    given = parse_rates(spec)
    curve.require_both_classes("Correcting for wrong labels")
    check_possible(given, curve)
    verified = None if verdicts is None else Verified(verdicts, curve)
    findings = _check_sampling(verified) if verified and not verified.whole else []
    # Rows that were chosen by their scores cannot stand for the rest.
    sample = None if findings and verified and verified.chosen_by_score else verified
    by_row = whole = False
    if sample:
        z_scores = _dependence(sample)
        by_row, whole = _goes_by_row(sample, z_scores, None not in given), sample.whole
        if by_row and not whole:
            findings += _check_dependence(z_scores)

    curve = replace(curve, pos_squares=curve.pos_squares * widen**2, neg_squares=curve.neg_squares * widen**2)
    top, bottom = tail_rates(curve) or (None, None)
    tau_pos, pos_source, pos_findings = _settle_one(0, given[0], top, sample, by_row)
    tau_neg, neg_source, neg_findings = _settle_one(1, given[1], bottom, sample, by_row)
    findings += pos_findings + neg_findings
    source = next(name for name in ("estimated", "checked", "given") if name in (pos_source, neg_source))
    rates = Rates(tau_pos or _UNKNOWN, tau_neg or _UNKNOWN, source, findings, verified=verified)

    if tau_pos is None or tau_neg is None:
        remedy = "verify more rows" if verified else "pass --checked"
        return _refused(rates, f"{NO_SIGNAL}, and nothing was corrected. Give the rates, or {remedy}.")
    if by_row and whole:
        return replace(rates, by_row=True)
    if any(rate >= limit * (1 - 1e-9) for rate, limit in zip(rates, rate_limits(curve))):
        reason = (
            f"Rates of {tau_pos.value:.3g} and {tau_neg.value:.3g} would leave no true row of one class, so "
            "nothing was corrected. Check more rows, and choose them at random."
        )
        return _refused(rates, reason)
    caveats = [_UPPER_BOUND] if source == "estimated" else []
    if any(rates) and not by_row:
        caveats.append(_ASSUMPTION)
    rates = replace(rates, findings=findings + caveats, by_row=by_row)
    return _with_evidence(rates, (pos_source, neg_source), curve) if source == "estimated" else rates


def _refused(rates: Rates, reason: str) -> Rates:
    findings = [*rates.findings, Finding.warning("noise-unsettled", reason)]
    return replace(rates, findings=findings, refused=True)
