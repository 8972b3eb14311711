"""Reasons and importances of every family, against Shapley values by brute force."""

from functools import cache
from itertools import combinations
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import metricfit
from metricfit._model.predictor import Blend
from metricfit._scoring.model import write_predictions
from tests.tables import bookings, found, linear

pytestmark = pytest.mark.expects("alert-rate", "column-drift", "unseen-category")

FAMILIES = ("linear", "additive", "kernel", "trees", "knn", "network")
COLUMNS = ["a", "b", "c", "shop", "still"]
FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


def table(rows, seed):
    """The columns are independent and the classes even, so every background agrees."""
    rng = np.random.default_rng(seed)
    (a, b, c), shop = rng.normal(size=(3, rows)), rng.choice(["North", "Web"], rows)
    y = rng.logistic(size=rows) < 2 * a + 1.5 * np.abs(b) + 1.5 * a * c + (shop == "Web") - 1.7
    return pd.DataFrame({"a": a, "b": b, "c": c, "shop": shop, "still": 1.0, "y": 1 * y})


@cache
def fitted(family):
    if family != "blend":
        return metricfit.fit(
            table(2500, 0), target="y", model=family, effort="quick", types={"still": "number"}
        )
    model = fitted.__wrapped__("linear")
    model._file.predictor.blend = Blend(
        [part for own in FAMILIES for part in fitted(own)._file.predictor.blend.parts]
    )
    return model


def terms(model, rows, **options):
    """A row for each row, with a column for each reason; and the table itself."""
    out = model.explain(rows, top=99, **options).to_pandas()
    pairs = zip(out.filter(like="reason_").to_numpy(), out.filter(like="contribution_").to_numpy())
    return pd.DataFrame([{n: v for n, v in zip(*pair) if v == v} for pair in pairs]).fillna(0), out


@pytest.mark.parametrize("family", [*FAMILIES, "blend"])
@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(1, 10**6), wild=st.sampled_from([np.nan, 0.0, 1e9, -40.0]))
def test_contributions_add_up_and_an_unused_column_gets_none(family, seed, wild):
    rows = table(12, seed)
    rows.loc[:3, "b"], rows.loc[2:5, "shop"] = wild, "New"
    own, out = terms(fitted(family), rows)
    assert (own.sum(axis=1) + out["base"]).to_numpy() == pytest.approx(out["score"].to_numpy(), abs=1e-5)
    assert "still" not in own and fitted(family).importance["still"] == 0
    alone = terms(fitted(family), rows[7:8])[0]
    assert alone.iloc[0].to_dict() == pytest.approx(own.iloc[7][alone.columns].to_dict(), abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_they_are_shapley_values_within_a_twentieth_of_the_scores_spread(family):
    model, rows, others = fitted(family), table(25, 1), table(400, 2)
    players = COLUMNS[:4]

    @cache
    def worth(known):
        mixed = pd.concat([others] * len(rows), ignore_index=True)
        mixed = mixed.assign(**{name: rows[name].to_numpy().repeat(len(others)) for name in known})
        return model.decision_function(mixed).reshape(len(rows), -1).mean(axis=1)

    def shapley(name):
        rest = [own for own in players if own != name]
        some = (frozenset(known) for size in range(4) for known in combinations(rest, size))
        return sum((worth(known | {name}) - worth(known)) / 4 / comb(3, len(known)) for known in some)

    errors = terms(model, rows)[0].reindex(columns=players, fill_value=0) - pd.DataFrame(
        {n: shapley(n) for n in players}
    )
    assert errors.abs().to_numpy().mean() < 0.05 * model.decision_function(others).std()


def test_a_reason_has_the_rows_own_cell_and_adverse_ones_only_raise_the_score(tmp_path):
    model, rows = fitted("trees"), table(200, 1).round(2)
    rows.loc[:20, "a"] = np.nan
    rows.to_csv(tmp_path / "rows.csv", index=False, sep=";", decimal=",")
    cells = pd.read_csv(tmp_path / "rows.csv", sep=";", dtype=str)
    every, out = terms(model, tmp_path / "rows.csv")
    for place in (1, 2, 3):
        expected = [cells[name][row] for row, name in enumerate(out[f"reason_{place}"])]
        assert out[f"value_{place}"].fillna("").tolist() == pd.Series(expected).fillna("").tolist()
    adverse, out = terms(model, rows, adverse=True)
    pd.testing.assert_frame_equal(adverse, every.clip(lower=0)[adverse.columns])
    assert (np.diff(out.filter(like="contribution_").fillna(0).to_numpy()) <= 0).all()


def test_the_shell_and_python_give_one_table(tmp_path):
    model, rows = fitted("kernel"), table(300, 1).assign(score="kept")
    write_predictions(model, rows, tmp_path / "p.parquet", explain=2, keep=["shop", "score"])
    ours = model.explain(rows, 2, keep=["shop", "score"]).to_pandas()
    pd.testing.assert_frame_equal(ours, pd.read_parquet(tmp_path / "p.parquet"))
    assert list(ours)[:4] == ["row", "shop", "score_kept", "score"] and (ours["shop"] == rows["shop"]).all()
    write_predictions(
        model,
        (rows[at : at + 70] for at in range(0, 300, 70)),
        tmp_path / "top.parquet",
        explain=2,
        keep=["shop", "score"],
        top="3.5%",
        memory=1,
    )
    expected = ours.sort_values("score", ascending=False)[:11].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "top.parquet"), expected, atol=1e-4)


@pytest.mark.parametrize("family", ["linear", "trees", "kernel"])
def test_a_gap_between_dates_is_credited_to_both(family):
    model = metricfit.fit(bookings(3000), target="y", model=family, effort="quick")
    rows = bookings(300, 1)
    own = terms(model, rows)[0]
    wait = (rows["visit"] - rows["booked"]).dt.days
    assert min(own["visit"].corr(wait), own["booked"].corr(wait)) > 0.5
    assert set(model.importance) == {"booked", "visit", "x"}


def test_importance_is_a_share_for_every_input_column():
    frame = table(1500, 0).assign(case=[f"c{n}" for n in range(1500)])
    model = linear(frame)
    assert model.importance == model.summary["importance"] and next(iter(model.importance)) == "a"
    assert model.importance["case"] == 0 and sum(model.importance.values()) == pytest.approx(1)
    for X in (
        frame[["c", "case", "a"]],
        frame[["c", "still", "a"]].to_numpy(),
        sp.csr_matrix(frame[["c", "still", "a"]]),
    ):
        estimator = metricfit.MetricClassifier(model="linear").fit(X, frame["y"])
        assert estimator.feature_importances_ == pytest.approx([0, 0, 1], abs=0.1)
    assert terms(estimator.model_, X[:1])[1]["value_1"][0] == f"{X[0, 2]:.6g}"


@pytest.mark.parametrize("name", ["kernel", "knn", "trees"])
def test_a_model_of_the_first_release_explains_itself(name):
    model = metricfit.load(FIXTURES / f"{name}.mfit")
    own, out = terms(model, FIXTURES / "rows.csv")
    assert (own.sum(axis=1) + out["base"]).to_numpy() == pytest.approx(out["score"].to_numpy(), abs=1e-5)
    assert sum(model.importance.values()) == pytest.approx(1)


def test_a_file_that_holds_rows_says_so():
    assert not found(fitted("kernel"), "holds-rows") and found(fitted("knn"), "holds-rows")
    assert not found(fitted("trees"), "holds-rows")
