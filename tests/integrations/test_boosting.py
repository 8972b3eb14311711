import pickle
import warnings

import lightgbm as lgb
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import f1_score, roc_auc_score

from metricfit import InputError
from metricfit._objectives.boosting import top_weights
from metricfit._objectives.pairwise import pairwise_objective
from metricfit._objectives.top import PartialAUC
from metricfit.boosting import eval_metric, objective

MEASURES = ["auc", "pauc@0.3", "recall@fpr=0", "recall@precision=0.8", "prec@90", "prec@20%", "prbep", "ap"]
INTERFACES = ["lightgbm", "lightgbm-sklearn", "xgboost", "xgboost-sklearn"]


def rows(n=400, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.2
    return y, rng.normal(size=n) + y, rng.uniform(0.5, 2, n)


def table(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, (3 * X[:, 0] + X[:, 1] + rng.logistic(size=n) > 3).astype(int), rng.integers(1, 4, n) * 1.0


def train(interface, goal, measure, training, held_out, rounds=15, patience=None, rate=None):
    """The held-out raw scores, the measure's name and history, and the number of rounds kept."""
    (X, y, weight), (X_test, y_test, weight_test) = training, held_out
    if interface.startswith("lightgbm"):
        history = {}
        settings = {"objective": goal or "binary", "metric": "none", "verbosity": -1, "n_jobs": 1}
        settings |= {"learning_rate": rate} if rate else {}
        callbacks = [
            lgb.record_evaluation(history),
            *([lgb.early_stopping(patience, verbose=False)] if patience else []),
        ]
        if interface == "lightgbm":
            data, valid = lgb.Dataset(X, y, weight=weight), lgb.Dataset(X_test, y_test, weight=weight_test)
            booster = lgb.train(settings, data, rounds, [valid], feval=measure, callbacks=callbacks)
        else:
            model = clone(lgb.LGBMClassifier(n_estimators=rounds, **settings))
            valid = {"eval_set": [(X_test, y_test)], "eval_sample_weight": [weight_test]}
            booster = model.fit(X, y, weight, eval_metric=measure, callbacks=callbacks, **valid).booster_
        scores, kept = booster.predict(X_test, raw_score=True), booster.best_iteration
    else:
        xgb = pytest.importorskip("xgboost", reason="the xgboost extra is not installed")
        settings = {"max_depth": 3, "n_jobs": 1, "disable_default_eval_metric": True}
        settings |= {"learning_rate": rate} if rate else {}
        valid = xgb.DMatrix(X_test, y_test, weight=weight_test)
        if interface == "xgboost":
            history = {}
            booster = xgb.train(
                settings if callable(goal) else {**settings, "objective": goal or "binary:logistic"},
                xgb.DMatrix(X, y, weight=weight),
                rounds,
                evals=[(valid, "valid")],
                obj=goal if callable(goal) else None,
                custom_metric=measure,
                evals_result=history,
                early_stopping_rounds=patience,
                verbose_eval=False,
            )
        else:
            settings |= {"objective": goal or "binary:logistic", "early_stopping_rounds": patience}
            model = clone(xgb.XGBClassifier(n_estimators=rounds, eval_metric=measure, **settings))
            weights = {"sample_weight": weight, "sample_weight_eval_set": [weight_test]}
            model.fit(X, y, eval_set=[(X_test, y_test)], verbose=False, **weights)
            booster, history = model.get_booster(), model.evals_result()
        scores, kept = booster.predict(valid, output_margin=True), patience and booster.best_iteration + 1
    ((name, values),) = next(iter(history.values())).items()
    return scores, name, values, kept


@pytest.mark.parametrize(
    ("measure", "loss"),
    [(measure, "logistic") for measure in [*MEASURES, "f2", "accuracy"]]
    + [(measure, loss) for measure in MEASURES[:2] for loss in ("exponential",)],
)
def test_the_hessian_is_the_derivative_of_the_gradient(measure, loss):
    y, scores, weight = rows()
    goal = objective(measure, loss=loss)
    hessian = goal(y, scores, weight)[1]
    for row in range(0, len(y), 23):
        step = 1e-6 * (np.arange(len(y)) == row)
        slope = (goal(y, scores + step, weight)[0] - goal(y, scores - step, weight)[0])[row] / 2e-6
        assert slope == pytest.approx(hessian[row], rel=1e-4)


def test_the_gradient_is_that_of_the_documented_sum_over_pairs():
    y, scores, _ = rows(1000)
    P, N = y.sum(), (~y).sum()

    def value(s):
        top = np.clip(0.1 * N - np.arange(N), 0, 1) / (0.1 * N)
        pairs = np.logaddexp(0, np.sort(s[~y])[::-1] - s[y][:, None]).mean(axis=0)
        return (
            P
            * N
            / (2 * len(y))
            * (pairs @ (0.4 * top + 0.6 / N) / 0.25 + 0.05 * ((N - P) / len(y)) ** 2 * s.var())
        )

    direction = np.random.default_rng(1).normal(size=len(y))
    slope = (value(scores + 1e-7 * direction) - value(scores - 1e-7 * direction)) / 2e-7
    assert objective("pauc@0.1")(y, scores)[0] @ direction == pytest.approx(slope, rel=1e-3)


def test_the_hinge_on_top_weights_is_the_partial_auc_surrogate_also_under_ties():
    y, scores, weight = rows()
    scores, weight[:9] = np.round(scores * 4) / 4 + 0.1 * y, 0
    value, gradient = pairwise_objective("hinge")(scores, y, top_weights(scores, y, weight, 0.13))
    expected = PartialAUC(0.13)(scores, y, weight)
    assert value == pytest.approx(expected[0])
    assert_allclose(gradient, expected[1], atol=1e-12)


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
def test_the_hessian_starts_with_the_sum_of_log_loss(loss):
    y, scores, weight = rows()
    share = np.average(y, weights=weight)
    hessian = objective("auc", loss=loss, ridge=0)(y, 0 * scores, weight)[1]
    assert hessian.sum() == pytest.approx(weight.sum() * share * (1 - share), rel=1e-4)


@pytest.mark.parametrize("measure", ["auc", "pauc@0.3", "prec@30%", "f1"])
def test_a_weight_counts_as_repeated_rows(measure):
    y, scores, _ = rows(450)
    repeats = np.arange(450) % 3
    owner = np.repeat(np.arange(450), repeats)
    gradient = objective(measure)(y[owner], scores[owner])[0]
    assert_allclose(objective(measure)(y, scores, repeats)[0], np.bincount(owner, gradient, 450), atol=1e-9)


@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated")
@pytest.mark.parametrize("interface", INTERFACES)
class TestInterface:
    @pytest.mark.parametrize("weighted", [False, True])
    def test_trains_and_reports_the_measure(self, interface, weighted):
        training, held_out = (
            [*part[:2], part[2] if weighted else None] for part in (table(900, 0), table(600, 1))
        )
        scores, name, values, _ = train(interface, objective("auc"), eval_metric("AUC"), training, held_out)
        assert name == "auc"
        assert values[-1] == pytest.approx(
            roc_auc_score(held_out[1], scores, sample_weight=held_out[2]), abs=1e-5
        )
        assert values[-1] > 0.9

    def test_training_weights_decide_between_opposite_labels(self, interface):
        X, y, _ = held_out = table(600, 0)
        for light, low, high in ((0.01, 0.9, 1), (100, 0, 0.1)):
            training = np.vstack([X, X]), np.r_[y, 1 - y], np.repeat([1, light], len(y))
            values = train(interface, objective("auc"), eval_metric("auc"), training, held_out)[2]
            assert low <= values[-1] <= high

    def test_early_stopping_keeps_the_highest_value(self, interface):
        goal, measure = objective("pauc@0.1"), eval_metric("pauc@10%")
        _, name, values, kept = train(interface, goal, measure, table(900, 0), table(600, 1), 60, patience=5)
        assert name == ("pauc@0.1" if "lightgbm" in interface else "prefer_high_pauc@0.1")
        assert kept == np.argmax(values) + 1 != np.argmin(values) + 1

    @pytest.mark.parametrize("goal", [None, objective("f1")])
    def test_f1_suits_both_probabilities_and_raw_scores(self, interface, goal):
        _, y, weight = held_out = table(600, 1)
        scores, _, values, _ = train(interface, goal, eval_metric("f1"), table(900, 0), held_out, 30)
        assert values[-1] == pytest.approx(f1_score(y, scores > 0, sample_weight=weight), abs=1e-5)
        assert values[-1] > 1.5 * f1_score(y, np.ones_like(y), sample_weight=weight)


@pytest.mark.parametrize(
    "goal", [*map(objective, MEASURES), objective("pauc@0.1", loss="exponential")], ids=repr
)
def test_every_objective_ranks_about_as_well_as_log_loss(goal):
    data = table(2000, 0), table(2000, 1)
    restored = pickle.loads(pickle.dumps(goal))
    ours, log_loss = (train("lightgbm", each, eval_metric("ap"), *data)[2][-1] for each in (restored, None))
    assert ours > log_loss - 0.03


def test_a_high_beta_flags_more_rows():
    data = table(900, 0)
    flagged = [
        (train("lightgbm", objective(f), eval_metric(f), data, data)[0] > 0).sum() for f in ("f0.5", "f4")
    ]
    assert flagged[1] > 1.3 * flagged[0]


def upwards(first, second):
    """Somebody else's objective: least squares towards 0.4 and 0.9, so that raw scores stay in (0, 1)."""
    y, scores = (second.get_label(), first) if hasattr(second, "get_label") else (first, second)
    return scores - (0.4 + 0.5 * y), np.ones(len(y))


def unweighted(n, seed):
    return *table(n, seed)[:2], None


@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated", "error:.*cannot tell their scale")
class TestScale:
    @pytest.mark.parametrize("interface", INTERFACES)
    def test_raw_scores_between_0_and_1_are_cut_at_0(self, interface):
        _, y, _ = held_out = unweighted(600, 1)
        data = unweighted(900, 0), held_out
        scores, _, values, _ = train(interface, upwards, eval_metric("f1"), *data, rate=0.3)
        assert 0 < scores.min() < 0.5 < scores.max() < 1
        assert values[-1] == pytest.approx(f1_score(y, np.ones_like(y)), abs=1e-5)

    @pytest.mark.parametrize("interface", INTERFACES)
    @pytest.mark.parametrize("goal", [None, objective("f1")], ids=repr)
    @pytest.mark.parametrize("rounds", [1, 4])
    def test_the_first_small_steps(self, interface, goal, rounds):
        _, y, _ = held_out = unweighted(600, 1)
        data = unweighted(900, 0), held_out
        scores, _, values, _ = train(interface, goal, eval_metric("accuracy"), *data, rounds, rate=0.03)
        assert values[-1] == pytest.approx(np.mean((scores > 0) == y), abs=1e-5)

    @pytest.mark.parametrize(
        ("interface", "goal", "negative", "cut"),
        [
            ("lightgbm", "binary", -1, 0),
            ("lightgbm", "cross_entropy", 0, 0),
            ("lightgbm", "cross_entropy_lambda", 0, 0),
            ("lightgbm", "regression", 0, 0.5),
            ("lightgbm", "regression", -1, 0),
            ("lightgbm-sklearn", "l2", 0, 0.5),
            ("xgboost", "binary:logitraw", 0, 0),
            ("xgboost", "binary:hinge", 0, 0),
            ("xgboost", "reg:logistic", 0, 0),
            ("xgboost", "reg:squarederror", 0, 0.5),
            ("xgboost", "reg:squarederror", -1, 0),
            ("xgboost-sklearn", "binary:logitraw", 0, 0),
        ],
    )
    def test_built_in_objectives(self, interface, goal, negative, cut):
        data = [(X, np.where(y, 1, negative), None) for X, y, _ in (table(900, 0), table(600, 1))]
        scores, _, values, _ = train(interface, goal, eval_metric("f1"), *data, rate=0.3)
        assert values[-1] == pytest.approx(f1_score(data[1][1] == 1, scores > cut), abs=1e-5)
        assert values[-1] > 0.6

    def test_cross_validation(self):
        xgb = pytest.importorskip("xgboost", reason="the xgboost extra is not installed")
        X, y, _ = table(600, 0)
        folds, measure = [(np.arange(400), np.arange(400, 600))], eval_metric("accuracy")
        settings = {"objective": upwards, "verbosity": -1, "n_jobs": 1}
        light = lgb.cv(settings, lgb.Dataset(X, y), 2, folds, feval=measure)
        extreme = xgb.cv(
            {"nthread": 1}, xgb.DMatrix(X, y), 2, folds=folds, obj=upwards, custom_metric=measure
        )
        all_flagged = pytest.approx([y[400:].mean()] * 2, abs=1e-5)
        assert light["valid accuracy-mean"] == all_flagged
        assert list(extreme["test-prefer_high_accuracy-mean"]) == all_flagged

    @pytest.mark.parametrize("interface", ["lightgbm", "xgboost"])
    def test_inside_a_function_of_the_users(self, interface):
        _, y, _ = held_out = unweighted(600, 1)
        data, measure = (unweighted(900, 0), held_out), eval_metric("f1")
        values = train(interface, upwards, lambda scores, rows: [measure(scores, rows)], *data)[2]
        assert values[-1] == pytest.approx(f1_score(y, np.ones_like(y)), abs=1e-5)
        with pytest.warns(UserWarning, match="threshold=0.5"):
            scores, _, values, _ = train(interface, objective("f1"), lambda s, d: measure(expit(s), d), *data)
        assert values[-1] == pytest.approx(f1_score(y, scores > 0), abs=1e-5)


def test_without_a_booster_a_scale_that_matters_is_assumed_aloud():
    measure, y = eval_metric("accuracy"), [1, 1, 0, 0]
    with pytest.warns(UserWarning, match="threshold=0 for raw scores") as caught:
        assert measure(y, [0.9, 0.6, 0.4, 0.1]) == 1
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert measure(y, [2, 0.3, -0.3, -1]) == measure(y, y) == 1


def test_a_given_threshold_is_used():
    measure = pickle.loads(pickle.dumps(eval_metric("accuracy", threshold=0.75)))
    assert measure([1, 0, 0, 0], [0.9, 0.8, 0.7, 0.6]) == 0.75


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: objective("logloss"), "not a measure"),
        (lambda: objective("auc", loss="cubic"), "exponential"),
        (lambda: objective("f1", loss="exponential"), "logistic"),
        (lambda: objective("auc", ridge=-1), "ridge"),
        (lambda: eval_metric("f1", threshold="half"), "threshold"),
        (lambda: objective("auc")(np.zeros(4), np.zeros(4)), "both classes"),
        (lambda: objective("auc")(np.arange(3), np.zeros(3)), "3"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(InputError, match=words):
        call()


def test_the_focused_loss_is_log_loss_weighted_by_the_score_alone():
    rng = np.random.default_rng(0)
    scores, weight = rng.normal(size=5000) * 2, rng.integers(1, 4, 5000)
    chance = 1 / (1 + np.exp(-scores))
    y = rng.random(5000) < chance
    gradient, hessian = objective("pauc@0.02", loss="focused")(y, scores, weight)
    cut = np.quantile(np.repeat(scores[~y], weight[~y]), 0.9)
    factor = 0.05 + 1 / (1 + np.exp(-1.5 * (scores - cut)))
    factor /= np.average(factor, weights=weight * chance * (1 - chance))
    np.testing.assert_allclose(gradient, factor * weight * (chance - y), rtol=0.03)
    np.testing.assert_allclose(hessian, factor * weight * chance * (1 - chance), rtol=0.03)
