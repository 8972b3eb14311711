"""`--monotone`: no model ever moves the wrong way."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import metricfit
from metricfit import InputError
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.scaling import with_signs, zeroed
from tests.tables import auc_on, found, linear, loans

WAYS = {"debt": "up", "income": "down", "plan": "up"}
CASES = {
    "auto": {},
    "aimed": {"metric": "pauc@0.1", "model": "additive"},
    "opauc": {"model": "linear", "solver": "opauc", "memory": "100kB"},
    "1pmb": {"model": "additive", "solver": "1pmb", "metric": "prec@10%"},
    "moments": {"model": "additive", "memory": "100kB"},
    "stages": {"model": "trees", "memory": "100kB"},
    "flips": {"noise": "0.1,0", "effort": "quick"},
}


def table(rows, seed):
    """Every constraint is wrong somewhere, and `plan` is a code."""
    rng = np.random.default_rng(seed)
    (debt, income, x), plan, shop = (
        rng.normal(size=(3, rows)),
        rng.integers(40, size=rows),
        rng.choice([*"abc"], rows),
    )
    risk = debt + np.sin(4 * debt) + 0.3 * income + np.where(shop == "a", -2, 1) * debt * x + np.cos(plan**2)
    frame = pd.DataFrame({"debt": debt, "income": income, "x": x, "plan": plan, "shop": shop})
    return frame.mask(rng.random(frame.shape) < 0.05).assign(y=1 * (rng.logistic(size=rows) < risk - 1))


@cache
def fitted(case):
    return metricfit.fit(
        table(8000 if "memory" in CASES[case] else 3000, 0), target="y", monotone=WAYS, **CASES[case]
    )


@pytest.mark.expects("alert-rate", "column-drift")
@pytest.mark.parametrize("case", CASES)
@settings(max_examples=5, deadline=None, derandomize=True)
@given(seed=st.integers(1, 10**6))
def test_the_score_never_moves_the_wrong_way(case, seed):
    rows, rng = table(40, seed), np.random.default_rng(seed)
    values = np.sort([*rng.normal(size=60) * 2, *range(-2, 45), -1e30, -1e4, 1e4, 1e30])
    grid = rows.loc[rows.index.repeat(len(values))]
    for name, way in WAYS.items():
        scores = fitted(case).decision_function(grid.assign(**{name: np.tile(values, len(rows))}))
        assert (np.diff(scores.reshape(len(rows), -1)) * (1 if way == "up" else -1)).min() >= -1e-9


def test_what_cannot_keep_it_stays_out_with_a_note():
    model = fitted("auto")
    notes = " ".join(finding["message"] for finding in found(model, "monotone"))
    assert '"plan"' in notes and model.info()["monotone"] == WAYS
    assert auc_on(model, table(5000, 1)) > 0.65


def test_a_true_constraint_costs_nothing():
    frame, fresh = loans(4000), loans(20_000, 1)
    free, held = (
        metricfit.fit(frame, target="y", model="additive", monotone=own)
        for own in (None, ["Rate=up", "debt = UP"])
    )
    assert auc_on(held, fresh) > auc_on(free, fresh) - 0.001


def test_held_weights_come_near_the_best_that_their_signs_allow():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 8, (2000, 2))
    X, y = (
        np.hstack([(x - start).clip(0, 1) for start in range(8)]),
        rng.logistic(size=2000) < x[:, 0] / 3 + np.sin(2 * x).sum(axis=1) - 1,
    )

    def loss(w):
        return np.logaddexp(0, np.where(y, -1, 1) * (X @ w[1:] + w[0])).mean()

    own = X.copy()
    fit = with_signs(lambda without: fit_logistic(zeroed(own, without), y, alpha=1e-8), np.ones(16))
    best = minimize(loss, np.zeros(17), bounds=[(None, None), *[(0, None)] * 16]).fun
    assert fit.coef.min() == 0 and loss(np.r_[fit.intercept, fit.coef]) < best + 0.001


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"monotone": {"grade": "up"}}, '"grade" is a category'),
        ({"monotone": {"day": "up"}}, '"day" is a date'),
        ({"monotone": {"y": "up"}}, '"y" is no feature'),
        ({"monotone": {"dept": "up"}}, 'no column "dept".*debt'),
        ({"monotone": "debt=rising"}, "COL=up or COL=down"),
        ({"monotone": ["debt"]}, "COL=up or COL=down"),
        ({"monotone": ["debt=up", "debt=down"]}, "both up and down"),
        ({"monotone": "debt=up", "model": "kernel"}, "cannot keep --monotone"),
        ({"monotone": "amount=down", "amount": "amount", "metric": "amount@5%"}, "cannot be made to fall"),
    ],
)
def test_what_has_no_order_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        linear(loans(300), **options)
