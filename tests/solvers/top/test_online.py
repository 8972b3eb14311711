"""The claims of the online framework, on seeded data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from metricfit import AUCClassifier, FBetaClassifier, InputError, PartialAUCClassifier, PrecisionAtKClassifier
from metricfit._solvers.top_problem import WhitenedMatrix, Whitening
from metricfit.online import Game, batch_gap, regret_curve

MAKERS = {
    "pauc": lambda **options: PartialAUCClassifier(0.3, **options),
    "prec": lambda **options: PrecisionAtKClassifier(0.15, **options),
    "prbep": lambda **options: PrecisionAtKClassifier(**options),
    "f1": FBetaClassifier,
}
every_measure = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@pytest.fixture
def stream(gaussian):
    return lambda rows, seed=0: gaussian(rows, seed=seed, share=0.3, columns=5)


@every_measure
def test_penalties_sum_to_the_full_loss(stream, make):
    X, y = stream(150)
    game = Game(make(), X, y, 3.0)
    w = game.probes(1)[0]
    penalties = [game.penalty(w, t, t + 1)[0] for t in range(150)]
    assert sum(penalties) == pytest.approx(150 * game.objective(game.rows @ w, y, None)[0])


def test_an_additive_loss_charges_each_row_its_own_loss(stream):
    def mean_square(scores, y, weight):
        return ((scores - y) ** 2).sum() / max(len(y), 1), 2 * (scores - y) / max(len(y), 1)

    (X, y), w = stream(60), np.linspace(-1, 1, 5)
    game = Game(FBetaClassifier(), X, y, 3.0)
    game.rows, game.objective = WhitenedMatrix(X, Whitening(np.zeros(5), np.ones(5))), mean_square
    assert_allclose([game.penalty(w, t, t + 1)[0] for t in range(60)], (X @ w - y) ** 2)


def test_sorted_scores_are_lipschitz_at_every_position(stream):
    X, _ = stream(500)
    rows = WhitenedMatrix(X / np.linalg.norm(X, axis=1).max(), Whitening(np.zeros(5), np.ones(5)))
    rng = np.random.default_rng(0)
    for distance in np.logspace(-3, 1, 100):
        w, move = rng.normal(size=5), distance * rng.normal(size=5)
        assert np.abs(np.sort(rows @ w) - np.sort(rows @ (w + move))).max() <= np.linalg.norm(move)


@pytest.mark.parametrize("name", ["pauc", "prec", "prbep"])
def test_penalties_lipschitz_constants_stay_bounded(stream, name):
    game = Game(MAKERS[name](), *stream(6500), 3.0)
    weights = game.probes(4)

    def constant(first):
        slopes = [
            abs(game.penalty(w, t, t + 1)[0] - game.penalty(v, t, t + 1)[0]) / np.linalg.norm(w - v)
            for t in range(first, first + 40)
            for w, v in (weights[:2], weights[2:])
        ]
        return max(slopes)

    # The loss itself grows 64-fold between these.
    assert max(constant(800), constant(6400)) < 2.5 * constant(100)


@every_measure
@pytest.mark.parametrize("solver", ["ftrl", "1pmb"])
def test_regret_per_row_and_excess_loss_fall(stream, make, solver):
    curves = [regret_curve(make(solver=solver), *stream(rows)) for rows in (144, 900, 4900)]
    assert [len(curve.rows) for curve in curves] == [12, 30, 70]
    per_row = [curve.regret[-1] / curve.rows[-1] for curve in curves]
    excess = [curve.excess_loss for curve in curves]
    # The theory's rate is one over the root of the number of batches: 2.4 times from first to last.
    assert per_row[0] > per_row[1] > per_row[2] and per_row[2] < per_row[0] / 2
    assert excess[0] > excess[1] > excess[2] > -1e-4 and excess[2] < excess[0] / 1.5
    for curve in curves:
        assert (curve.regret < curve.bound).all() if solver == "ftrl" else curve.bound is None


def test_ftrl_keeps_under_its_bound_on_a_hostile_order(stream):
    X, y = stream(900)
    y[450:] = ~y[450:]
    curve = regret_curve(PartialAUCClassifier(0.3, solver="ftrl"), X, y, batch_size=40)
    assert curve.rows[-1] == 900 and (curve.regret < curve.bound).all()
    assert curve.penalty[0] == pytest.approx(40)  # The first weights are zero, where the surrogate is 1.


@every_measure
def test_batch_gap_falls_as_one_over_the_root_of_the_size(stream, make):
    found = batch_gap(make(), *stream(20_000), batch_sizes=[100, 400, 1600], n_weights=12)
    assert np.polyfit(np.log(found.batch_sizes), np.log(found.gap), 1)[0] == pytest.approx(-0.5, abs=0.12)
    assert (found.worst >= found.gap).all()


def test_a_batch_of_all_rows_has_no_gap(stream):
    assert batch_gap(PartialAUCClassifier(), *stream(300), batch_sizes=[300]).worst[0] < 1e-12


def test_wrong_arguments_say_what_is_valid(stream):
    X, y = stream(100)
    with pytest.raises(InputError, match="ftrl, 1pmb"):
        regret_curve(PartialAUCClassifier(solver="smooth"), X, y)
    with pytest.raises(InputError, match="must be a PartialAUCClassifier"):
        regret_curve(AUCClassifier(), X, y)
    with pytest.raises(InputError, match="batch_size must be a whole number"):
        regret_curve(PartialAUCClassifier(), X, y, batch_size=0)
    with pytest.raises(InputError, match="from 1 to 100"):
        batch_gap(PartialAUCClassifier(), X, y, batch_sizes=[101])
