import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import label_ranking_loss
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from metricfit import AUCClassifier, InputError
from metricfit.consistency import SurrogateClassifier, check_loss
from metricfit.metrics import auc, hamming_loss, ranking_loss

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def table(classes=2):
    X, y = make_classification(300, 6, n_informative=4, n_redundant=0, n_classes=classes, random_state=0)
    return scale(X), y


@pytest.mark.parametrize("loss", ["logistic", "log(1 + exp(t)) - t", lambda t: np.logaddexp(0, -t)])
def test_the_logistic_loss_gives_logistic_regression(loss):
    X, y = table(3)
    ours = SurrogateClassifier(loss, strategy="one-vs-all").fit(X * 1e4 + 1e9, y)
    theirs = [LogisticRegression(tol=1e-10).fit(X, y == k).decision_function(X) for k in range(3)]
    np.testing.assert_allclose(ours.decision_function(X * 1e4 + 1e9), np.transpose(theirs), atol=1e-3)


@pytest.mark.parametrize("loss", ["hinge", lambda t: np.maximum(0, 1 - t)])
def test_the_hinge_gives_a_support_vector_machine(loss):
    X, y = table()
    theirs = SVC(kernel="linear", tol=1e-8).fit(X, y)
    np.testing.assert_allclose(SurrogateClassifier(loss).fit(X, y).coef_, theirs.coef_, atol=5e-3)


@pytest.mark.parametrize("strategy", ["pairwise", "weighted"])
def test_the_multilabel_fit_is_stationary_for_the_written_objective(strategy):
    X, Y = make_multilabel_classification(60, 5, n_classes=4, random_state=0)
    model = SurrogateClassifier("exponential", strategy=strategy, alpha=0).fit(X, Y)

    def risk(scores):
        total = 0.0
        for y, f in zip(Y.astype(bool), scores):
            if y.any() and not y.all():
                margins = f[y][:, None] - f[~y] if strategy == "pairwise" else np.where(y, f, -f)
                total += np.exp(-margins).sum() / (y.sum() * (~y).sum())
        return total

    scores, rng = model.decision_function(X), np.random.default_rng(0)
    for _ in range(5):
        step = 1e-5 * (X @ rng.normal(size=(5, 4)) + rng.normal(size=4))
        assert abs(risk(scores + step) - risk(scores - step)) < 2e-7
    assert hamming_loss(Y, model.predict(X)) < hamming_loss(Y, np.zeros_like(Y))


def test_large_sparse_rows_give_the_dense_model():
    rng = np.random.default_rng(0)
    X = sp.random(6000, 200, density=0.02, format="csr", random_state=0)
    y = X @ rng.normal(size=200) + rng.normal(size=6000) > 0
    sparse, dense = (SurrogateClassifier().fit(rows, y).coef_ for rows in (X, X.toarray()))
    np.testing.assert_allclose(sparse, dense, atol=1e-3)


@pytest.mark.parametrize("loss", ["exp(-50*t)", "1e-9 * exp(-t)", "max(0, 1 - 1000*t)", "sigmoid", "ramp"])
def test_steep_flat_and_bent_losses_train(loss):
    X, y = table()
    baseline = LogisticRegression().fit(X, y).score(X, y)
    assert (
        SurrogateClassifier(loss, alpha=1e-12 if "1e-9" in loss else "auto").fit(X, y).score(X, y)
        > baseline - 0.03
    )


def test_bad_input_leaves_the_model_as_it_was():
    X, y = table()
    model = SurrogateClassifier().fit(X, y)
    before = model.decision_function(X)
    for options, labels, words in [
        ({"loss": "log(t)"}, y + 5, "not a finite number at t = 0"),
        ({"loss": "hinge", "strategy": "all"}, y, "pairwise, one-vs-all, weighted"),
        ({"strategy": "pairwise"}, np.ones((300, 3)), "nothing to rank"),
        ({}, np.column_stack([y, y + 1]), "is 2"),
    ]:
        with pytest.raises(InputError, match=words):
            model.set_params(**options).fit(X, labels)
        np.testing.assert_array_equal(model.decision_function(X), before)
        assert model.classes_.tolist() == [0, 1]


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match=r"max_iter \(now 2\)"):
        SurrogateClassifier(max_iter=2).fit(*table())


def tied(scores, tolerance=0.01):
    levels, index = np.unique(scores, return_inverse=True)
    return np.r_[0, np.cumsum(np.diff(levels) > tolerance)][index]


def test_training_on_the_auc_counterexample_shows_its_gap():
    found = check_loss("hinge", task="auc").counterexample
    eta, rng = np.array(found.distribution["eta"]), np.random.default_rng(0)
    point = rng.integers(3, size=60_000)
    X, y = np.eye(3)[point], rng.random(len(point)) < eta[point]
    for loss, expected in [("max(0, 1 - t)", found.reached), ("square", found.best), ("exp(-t)", found.best)]:
        scores = tied(AUCClassifier(loss, alpha=1e-5).fit(X, y).decision_function(np.eye(3)))
        reached = auc([1, 1, 1, 0, 0, 0], np.tile(scores, 2), sample_weight=np.r_[eta, 1 - eta])
        assert reached == pytest.approx(expected)


@pytest.mark.parametrize("strategy", ["pairwise", "one-vs-all"])
def test_training_on_the_multiclass_counterexample_shows_its_gap(strategy):
    found = check_loss("hinge", task="multiclass", strategy=strategy).counterexample
    p = np.array(found.distribution["probability"])
    y = np.random.default_rng(0).choice(len(p), 50_000, p=p)
    for loss, expected in [("hinge", found.reached), ("logistic", found.best)]:
        model = SurrogateClassifier(loss, strategy=strategy).fit(np.ones((len(y), 1)), y)
        scores = tied(model.decision_function([[1.0]])[0])
        assert 1 - p[scores == scores.max()].mean() == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["logistic", "exponential", "hinge"])
def test_training_on_the_multilabel_counterexample_shows_its_gap(loss):
    found = check_loss(loss, task="multilabel", strategy="pairwise").counterexample
    sets, p = np.array(found.distribution["labels"]), found.distribution["probability"]
    Y = np.random.default_rng(0).choice(sets, 50_000, p=p)
    for model, expected in [
        (SurrogateClassifier(loss, strategy="pairwise"), found.reached),
        (SurrogateClassifier("logistic", strategy="weighted"), found.best),
    ]:
        scores = tied(model.fit(np.ones((len(Y), 1)), Y).decision_function([[1.0]])[0])
        assert ranking_loss(sets, np.tile(scores, (len(p), 1)), sample_weight=p) == pytest.approx(expected)


@pytest.mark.parametrize("strategy", ["pairwise", "weighted"])
def test_ranking_real_labels(real_data, strategy):
    from benchmarks.multilabel import load

    X, Y = load("emotions")
    scores = SurrogateClassifier(strategy=strategy, alpha=0.03).fit(X[::2], Y[::2]).decision_function(X[1::2])
    assert ranking_loss(Y[1::2], scores) < 0.2


def test_ranking_loss_counts_ties_half():
    rng = np.random.default_rng(0)
    Y, scores, weight = rng.random((200, 5)) < 0.4, rng.integers(3, size=(200, 5)), rng.random(200)
    against, lenient = (label_ranking_loss(Y, scores + bonus * Y, sample_weight=weight) for bonus in (0, 0.5))
    assert ranking_loss(Y, scores, sample_weight=weight) == pytest.approx((against + lenient) / 2)
    assert hamming_loss(sp.csr_matrix(Y), np.where(scores > 0, 1, -1)) == pytest.approx(
        np.mean((scores > 0) != Y)
    )


@pytest.mark.parametrize(
    ("measure", "y", "other", "words"),
    [
        (ranking_loss, [1, 0], [0.2, 0.1], "one column per label"),
        (ranking_loss, [[1, 0]], [[0.2, np.nan]], r"scores\[0, 1\] is NaN"),
        (ranking_loss, [[1, 0]], [[0.2, 0.1, 0.0]], "same shape"),
        (hamming_loss, [[1, 0]], [[0.2, 0.1]], "scores > 0"),
    ],
)
def test_multilabel_measures_refuse_bad_input(measure, y, other, words):
    with pytest.raises(InputError, match=words):
        measure(y, other)
