"""The public functions for wrong labels."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError
from metricfit._types import Array
from metricfit.metrics._curve import Curve, Outcomes
from metricfit.metrics._functions import check_labels, check_rows, check_threshold, is_blank
from metricfit.metrics._intervals import Estimate
from metricfit.metrics._measure import parse_measure
from metricfit.noise._corrected import corrected_estimate
from metricfit.noise._rates import NO_SIGNAL, Rates, parse_known_rates, parse_rates, settle_rates
from metricfit.noise._suspects import WrongLabelModel
from metricfit.noise._verified import VerifiedLabels

_FLIP_STREAM = 0xF11B


def _check_verified(rows: Outcomes, checked: ArrayLike, chance: Any, pos_label: Any) -> VerifiedLabels:
    labels = np.asarray(checked, dtype=object)
    if labels.shape != rows.y.shape:
        raise InputError(
            f"checked has shape {labels.shape}, but y has {len(rows.y):,} rows. Give one entry per row, with "
            "NaN or None where the label was not verified."
        )
    filled = np.array([not is_blank(label) for label in labels])
    truth = np.zeros(len(labels), bool)
    if filled.any():
        truth[filled] = check_labels(labels[filled], pos_label, "checked")
    chances = None if chance is None else _check_chances(chance, filled)
    return VerifiedLabels(rows.y, truth, rows.scores, rows.weight, chances)[filled]


def _check_chances(chance: ArrayLike, filled: Array) -> Array:
    chances = np.ones(len(filled))
    with suppress(TypeError, ValueError, IndexError):
        chances[filled] = np.asarray(chance, dtype=object)[filled]
        if ((chances > 0) & (chances <= 1)).all():
            return chances
    raise InputError(
        "checked_chance needs one entry per row: above 0 and up to 1, wherever checked has a label."
    )


def _settled(rates: Any, curve: Curve, verdicts: VerifiedLabels | None = None) -> Rates:
    settled = rates if isinstance(rates, Rates) else settle_rates(rates, curve, verdicts)
    if settled.verified and not settled.verified.is_of(curve):
        settled = replace(settled, by_row=False)  # Only the two rates carry over to other rows or scores.
    if settled.refused:
        reason = settled.notes[-1]
        if reason.startswith(NO_SIGNAL):
            reason = f"{NO_SIGNAL}: they carry no signal. Give the rates, or use better scores."
        raise InputError(reason)
    return settled


def estimate_rates(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    rates: Any = "auto",
    checked: ArrayLike | None = None,
    checked_chance: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
) -> Rates:
    """Estimate how often each class's labels are wrong.

    The highest scores should all be true positives, so the share labelled negative among them estimates
    `tau_pos`; the lowest give `tau_neg`. Where classes overlap even there, these are upper bounds.

    Parameters
    ----------
    y, sample_weight, pos_label
        As in `metrics.auc`. `y` holds the observed labels.
    scores : array of shape (n_rows,)
        From a model that did not train on these rows, such as out-of-fold scores. Only their order matters.
    rates : "auto" or a pair, default "auto"
        Fixes a rate that you know. `("auto", 0)` says that no positive label was invented.
    checked : array of shape (n_rows,), optional
        Verified labels for a random sample of the rows, and NaN or None elsewhere. They remove the doubt
        about overlap.
    checked_chance : array of shape (n_rows,), optional
        Each verified row's chance of being drawn, where those differ, as in a review queue.

    Returns
    -------
    Rates
        `tau_pos` (true positives labelled negative) and `tau_neg`, each with `value`, `low` and `high`;
        `source`; and `notes` to read. It unpacks as the two values.

    Raises
    ------
    InputError
        If the scores carry no signal.

    Examples
    --------
    >>> scores = np.linspace(-1, 1, 20_000)
    >>> observed = flip(scores > 0, (0.3, 0.1), random_state=0)
    >>> [round(rate, 1) for rate in estimate_rates(observed, scores)]
    [0.3, 0.1]
    """
    rows = Outcomes(*check_rows(y, scores, sample_weight, pos_label))
    if checked is None and checked_chance is not None:
        raise InputError("checked_chance needs checked, the verified labels.")
    verdicts = None if checked is None else _check_verified(rows, checked, checked_chance, pos_label)
    return _settled(parse_rates(rates), rows.curve, verdicts)


def p_wrong(
    y: ArrayLike,
    scores: ArrayLike,
    *,
    rates: Any = "auto",
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
) -> Array:
    """Each row's chance that its label is wrong, given its label and the rank of its score.

    `rates` is "auto", a pair `(tau_pos, tau_neg)` of which either may be "auto", or the result of
    `estimate_rates`. Other parameters are as there.

    Examples
    --------
    >>> scores = np.linspace(-1, 1, 2000)
    >>> observed = flip(scores > 0, (0.3, 0.0), random_state=0)
    >>> suspects = np.argsort(-p_wrong(observed, scores, rates=(0.3, 0.0)))[:100]
    >>> bool((observed[suspects] != (scores[suspects] > 0)).all())
    True
    """
    rows = Outcomes(*check_rows(y, scores, sample_weight, pos_label))
    return WrongLabelModel.of(rows.curve, _settled(rates, rows.curve)).at(rows.y, rows.scores)[0]


def corrected(
    measure: str,
    y: ArrayLike,
    scores: ArrayLike,
    *,
    rates: Any = "auto",
    threshold: float | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    random_state: int = 0,
) -> Estimate:
    """What a measure would be against the true labels.

    `measure` is spelled as on the command line, and `rates` is as in `p_wrong`. F-measures and accuracy
    flag the scores above `threshold`, as in `metrics.fbeta`. With estimated rates the value is an
    optimistic limit, and the interval reaches to the observed figure.

    Returns
    -------
    Estimate
        With `value`, and the 95% interval `low` and `high`. `float()` gives the value.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.random(50_000) < 0.5
    >>> scores = rng.normal(size=50_000) + 1.81 * truth  # Their AUC is 0.9.
    >>> observed = flip(truth, (0.3, 0.1), random_state=1)
    >>> round(corrected("auc", observed, scores, rates=(0.3, 0.1)).value, 1)
    0.9
    """
    parsed = parse_measure(measure)
    rows = Outcomes(*check_rows(y, scores, sample_weight, pos_label))
    cut = check_threshold(threshold, rows.scores) if parsed.needs_threshold else 0.0
    return corrected_estimate(parsed, rows.curve, _settled(rates, rows.curve), cut, seed=random_state)


def flip(y: ArrayLike, rates: Any, *, random_state: Any = None, pos_label: Any = None) -> Array:
    """A copy of two-class labels, each made wrong at random, for simulations.

    Parameters
    ----------
    y, pos_label
        As in `metrics.auc`.
    rates : pair of floats
        The chance that a positive becomes negative, then the reverse.
    random_state : int or numpy.random.Generator, optional

    Examples
    --------
    >>> y = np.arange(10_000) % 2
    >>> observed = flip(y, (0.3, 0.0), random_state=0)
    >>> print(observed[y == 1].mean().round(1), observed[y == 0].mean())
    0.7 0.0
    """
    complaint = 'flip needs both rates as numbers, as in (0.3, 0.1), and cannot take "auto".'
    tau_pos, tau_neg = parse_known_rates(rates, complaint)
    positive = check_labels(y, pos_label)
    labels = np.asarray(y).reshape(-1)
    names = [np.unique(labels[~positive]), np.unique(labels[positive])]
    if labels.dtype.kind in "biuf" and pos_label is None:
        names = [name if len(name) else np.array([code], labels.dtype) for code, name in enumerate(names)]
    if len(names[0]) != 1 or len(names[1]) != 1:
        raise InputError(f"flip needs exactly two distinct labels, and y has {sum(map(len, names))}.")
    if isinstance(random_state, int | np.integer):
        # Labels drawn from the same seed would otherwise share their random numbers with the flips.
        random_state = [random_state, _FLIP_STREAM]
    wrong = np.random.default_rng(random_state).random(len(labels)) < np.where(positive, tau_pos, tau_neg)
    return np.concatenate(names)[(positive ^ wrong).astype(np.intp)]
