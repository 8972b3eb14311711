"""Counterexamples, checked by code that shares nothing with the search."""

from fractions import Fraction
from functools import partial
from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from scipy.optimize import minimize

from metricfit._objectives.formula import parse_loss
from metricfit.consistency import check_loss
from metricfit.consistency._counterexamples import (
    PossibleCounterexample,
    auc_case,
    class_case,
    label_case,
    verified,
)
from metricfit.consistency._proofs import ProvedShape
from metricfit.metrics import auc, hamming_loss, ranking_loss

LOSSES = {
    "hinge": lambda t: np.maximum(0, 1 - t),
    "absolute": lambda t: np.abs(1 - t),
    "perceptron": lambda t: np.maximum(0, -t),
    "exponential": lambda t: np.exp(-t),
    "logistic": lambda t: np.logaddexp(0, -t),
    "square": lambda t: (1 - t) ** 2,
    "max(exp(-t), 0.6)": lambda t: np.maximum(np.exp(-t), 0.6),
    "(1 + t)^2": lambda t: (1 + t) ** 2,
    "sigmoid": lambda t: 1 / (1 + np.exp(t)),
    "ramp": lambda t: np.clip(1 - t, 0, 1),
    "1 - exp(-(1 + t)^2)": lambda t: 1 - np.exp(-((1 + t) ** 2)),
}


def rows_of(distribution):
    """Each outcome's table of right answers, and its probability."""
    p = np.array(distribution["probability"])
    return np.array(distribution.get("labels", np.eye(len(p))), dtype=bool), p


def risk(phi, distribution, strategy, f):
    """The surrogate risk, for scores along the last axis."""
    pairs = phi(f[..., :, None] - f[..., None, :])
    if "eta" in distribution:
        eta = np.array(distribution["eta"])
        if len(eta) == 1:
            return (eta * phi(f) + (1 - eta) * phi(-f)).sum(axis=-1)
        return (np.outer(eta, 1 - eta) * pairs).sum(axis=(-2, -1)) / eta.sum() / (1 - eta).sum()
    total = 0
    for y, p in zip(*rows_of(distribution)):
        ranked = "labels" in distribution and strategy != "one-vs-all"
        weight = p / (y.sum() * (~y).sum()) if ranked else p
        if strategy == "pairwise":
            total += weight * (np.outer(y, ~y) * pairs).sum(axis=(-2, -1))
        else:
            total += weight * phi(np.where(y, f, -f)).sum(axis=-1)
    return total


def measure(name, distribution, f):
    f = np.array(f, dtype=float)
    if name == "auc":
        eta = np.array(distribution["eta"])
        return auc([1] * len(f) + [0] * len(f), np.r_[f, f], sample_weight=np.r_[eta, 1 - eta])
    if "eta" in distribution:
        (eta,) = distribution["eta"]
        return 0.5 - np.sign(f[0]) * (eta - 0.5)
    y, p = rows_of(distribution)
    if name == "error":
        return 1 - p[f == f.max()].mean()
    table = np.tile(f, (len(p), 1))
    if name == "ranking_loss":
        return ranking_loss(y, table, sample_weight=p)
    return (hamming_loss(y, table > 0, sample_weight=p) + hamming_loss(y, table >= 0, sample_weight=p)) / 2


def assert_real(phi, found, strategy):
    f = np.array(found.minimiser)
    lowest = risk(phi, found.distribution, strategy, f)
    assert lowest == pytest.approx(found.surrogate_risk)
    rng = np.random.default_rng(0)
    others = f + rng.normal(size=(20_000, len(f))) * 10.0 ** rng.uniform(-5, 0.5, (20_000, 1))
    assert risk(phi, found.distribution, strategy, others).min() >= lowest - 1e-12
    assert measure(found.measure, found.distribution, f) == pytest.approx(found.reached)
    orders = product((-1, 1, 2), repeat=len(f))
    values = [measure(found.measure, found.distribution, order) for order in orders]
    assert (max if found.measure == "auc" else min)(values) == pytest.approx(found.best)
    assert abs(found.best - found.reached) > 1e-3


@pytest.mark.parametrize("loss", LOSSES)
def test_every_counterexample_found_is_real(loss):
    checks = [check_loss(loss, task=task) for task in ("binary", "auc", "multiclass", "multilabel")]
    forms = [form for check in checks for form in check.forms or [check] if form.counterexample]
    assert forms
    for form in forms:
        assert_real(LOSSES[loss], form.counterexample, form.strategy)


KNOTS = np.arange(-2, 3)
# A broken line with whole knots has its least risk at whole scores, so a search of these is exact.
WHOLE_SCORES = np.array(list(product(range(-4, 5), repeat=3)))
LABEL_SETS = [y for y in product((0, 1), repeat=3) if 0 < sum(y) < 3]


def broken_line(heights):
    """The formula of a loss with these heights at the knots, and level beyond them."""
    steps = (f"({rise}) * min(1, max(0, t - ({knot})))" for knot, rise in zip(KNOTS, np.diff(heights)))
    return " + ".join([str(heights[0]), *steps])


def is_calibrated(heights):
    """The general definition, in whole numbers, at every η where two knots can tie and at one between."""
    positive = np.arange(1681, 3361)[:, None]
    risks = positive * heights + (3360 - positive) * heights[::-1]
    return (risks[:, KNOTS <= 0].min(axis=1) > risks.min(axis=1)).all()


def test_binary_verdicts_on_broken_lines_agree_with_the_definition():
    verdicts = []
    for heights in np.random.default_rng(0).integers(5, size=(100, len(KNOTS))):
        verdicts.append(check_loss(broken_line(heights)).verdict)
        assert verdicts[-1] in ("unknown", "consistent" if is_calibrated(heights) else "inconsistent"), (
            heights
        )
    assert min(verdicts.count("consistent"), verdicts.count("inconsistent")) >= 15
    assert verdicts.count("unknown") <= 12


def small_distribution(task, rng):
    if task == "auc":
        return {"eta": rng.random(3)}
    if task == "multiclass":
        return {"probability": rng.dirichlet([3] * 3)}
    return {"labels": LABEL_SETS, "probability": rng.dirichlet([0.5] * 6)}


def bayes_order(distribution):
    if "eta" in distribution:
        return distribution["eta"]
    y, p = rows_of(distribution)
    return p @ y


@pytest.mark.parametrize("task", ["auc", "multiclass", "multilabel"])
def test_other_verdicts_on_falling_broken_lines_agree_with_a_full_search(task):
    rng, verdicts = np.random.default_rng(0), []
    for heights in combinations_with_replacement((3, 1, 0), len(KNOTS)):
        phi = partial(np.interp, xp=KNOTS, fp=heights)
        check = check_loss(broken_line(heights), task=task)
        for form in check.forms or [check]:
            verdicts.append(form.verdict)
            if found := form.counterexample:
                scores = WHOLE_SCORES[:, : len(found.minimiser)]
                assert (
                    found.surrogate_risk <= risk(phi, found.distribution, form.strategy, scores).min() + 1e-9
                )
            elif form.verdict == "consistent":
                for _ in range(10):
                    assert_minimisers_are_best(phi, small_distribution(task, rng), form, WHOLE_SCORES)
    assert min(verdicts.count("consistent"), verdicts.count("inconsistent")) >= 3


def assert_minimisers_are_best(phi, distribution, form, scores):
    risks = risk(phi, distribution, form.strategy, scores)
    best, chances = scores[risks <= risks.min() + 1e-12], bayes_order(distribution)
    if form.task == "multiclass":
        assert (best[:, [chances.argmax()]] > np.delete(best, chances.argmax(), axis=1)).all()
    elif form.strategy == "one-vs-all":
        assert (np.sign(best) == np.sign(chances - 0.5)).all()
    else:
        assert (np.diff(best[:, np.argsort(chances)]) > 0).all()


@pytest.mark.parametrize(
    ("loss", "task", "strategy"),
    [
        *((loss, "multiclass", "one-vs-all") for loss in ("square", "(1 - t)^4")),
        *((loss, "multilabel", "weighted") for loss in ("square", "(1 - t)^4")),
        *((loss, "multiclass", "pairwise") for loss in ("square", "sigmoid")),
        ("sigmoid", "auc", None),
        ("sigmoid", "multilabel", "pairwise"),
    ],
)
def test_smooth_losses_that_are_held_consistent_have_the_best_minimisers(loss, task, strategy):
    form, rng = check_loss(loss, task=task, strategy=strategy), np.random.default_rng(0)
    assert form.verdict == "consistent"
    phi = parse_loss(loss).value
    for _ in range(10):
        distribution = small_distribution(task, rng)
        objective = partial(risk, phi, distribution, strategy)
        start = WHOLE_SCORES[objective(WHOLE_SCORES).argmin()]
        assert_minimisers_are_best(phi, distribution, form, minimize(objective, start).x[None])


def fractions(*values):
    return [Fraction(str(value)) for value in values]


def confirm(loss, case, scores, cause):
    shape = ProvedShape(parse_loss(loss))
    return verified(shape, PossibleCounterexample(case, fractions(*scores), cause, Fraction(1)))


AUC_CASE = auc_case(fractions(0.4, 0.45, 0.55))
LABEL_CASE = label_case(dict(zip([(0, 0, 1), (0, 1, 0), (1, 1, 0)], fractions(0.2, 0.5, 0.3))), "pairwise")


@pytest.mark.parametrize("loss", ["hinge", "absolute"])
def test_the_published_auc_counterexample(loss):
    found = confirm(loss, AUC_CASE, (0, 0, 1), "tie")
    assert (found.surrogate_risk, found.reached, found.best) == pytest.approx(
        (199 / 224, 249 / 448, 254 / 448)
    )
    assert_real(LOSSES[loss], found, None)


@pytest.mark.parametrize(
    ("strategy", "scores", "lowest"), [("pairwise", (1, 1, 0), 1.75), ("one-vs-all", (-1, -1, -1), 2)]
)
def test_the_published_multiclass_counterexample(strategy, scores, lowest):
    found = confirm("hinge", class_case(fractions(0.4, 0.35, 0.25), strategy), scores, "tie")
    assert (found.surrogate_risk, found.best) == pytest.approx((lowest, 0.6))
    assert_real(LOSSES["hinge"], found, strategy)


@pytest.mark.parametrize(
    ("loss", "scores", "reached"),
    [
        ("exponential", (0, 1.0548, 0.1456), 0.25),
        ("logistic", (0, 1.9409, 0.1023), 0.25),
        ("hinge", (0, 1, 0), 0.225),
    ],
)
def test_the_published_multilabel_counterexample(loss, scores, reached):
    assert LABEL_CASE.bayes_scores == fractions(0.15, 0.4, 0.1)
    found = confirm(loss, LABEL_CASE, scores, "tie" if loss == "hinge" else "order")
    assert (found.reached, found.best) == pytest.approx((reached, 0.2))
    solved = minimize(
        lambda f: risk(LOSSES[loss], found.distribution, "pairwise", np.r_[0, f]),
        [0.5, 0.3],
        method="Nelder-Mead",
        options={"xatol": 1e-8, "fatol": 1e-14},
    )
    np.testing.assert_allclose(solved.x, scores[1:], atol=1e-4)


def test_false_claims_are_rejected():
    assert confirm("squared_hinge", AUC_CASE, (0, 0, 1), "tie") is None
    assert confirm("hinge", AUC_CASE, (0, 1, 1), "tie") is None
    assert confirm("logistic", LABEL_CASE, (0, 1.9, 0.2), "order") is None
    assert confirm("hinge", AUC_CASE, (0, -1, -2), "wrong side") is None


def test_the_square_loss_minimiser_is_affine_in_the_known_function():
    eta = np.array([0.1, 0.3, 0.45, 0.8, 0.95])
    f = minimize(lambda f: risk(LOSSES["square"], {"eta": eta}, None, f), np.zeros(5), tol=1e-10).x
    known = (eta - eta.mean()) / (eta + eta.mean() - 2 * eta * eta.mean())
    assert np.corrcoef(f, known)[0, 1] == pytest.approx(1, abs=1e-9)
