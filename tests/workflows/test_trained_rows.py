"""A model is never judged on the rows that it trained on."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

import metricfit
from metricfit import InputError
from metricfit._data import row_filter
from tests.tables import auc_on, found, gaussian, linear, loans, piped

OLD, NEW = (loans(3000, seed).sample(frac=1, random_state=0) for seed in (0, 1))
BOTH = pd.concat([OLD, NEW], ignore_index=True)
REFUSED = "trained on these rows"


@pytest.fixture(scope="module")
def model():
    return linear(OLD)


def auc(result):
    return result["metrics"]["auc"]["value"]


def grid(rows, seed, *sizes):
    """Categories of these sizes, so that rows are equal by chance."""
    rng = np.random.default_rng(seed)
    cells = rng.integers(sizes, size=(rows, len(sizes)))
    frame = pd.DataFrame(cells).map("v{}".format).rename(columns="c{}".format)
    return frame.assign(y=1 * (rng.logistic(size=rows) < 2 * (cells[:, 0] % 2) - 2))


def test_its_own_rows_are_refused_in_any_format(model, tmp_path):
    OLD.to_csv(csv := tmp_path / "old.csv", index=False)
    OLD.astype({"noise": "float32"}).to_parquet(parquet := tmp_path / "old.parquet")
    model.save(tmp_path / "m.mfit")
    relabelled = OLD[:500].assign(y=1 - OLD.y[:500])
    for rows in (csv, parquet, OLD[OLD.columns[::-1]][::-1], relabelled, piped(OLD[:900], 2)):
        with pytest.raises(InputError, match=REFUSED):
            metricfit.load(tmp_path / "m.mfit").evaluate(rows)
    adjusted = pickle.loads(pickle.dumps(model.adjust(NEW).adjust(threshold="top=5%")))
    for rows in (OLD, OLD.drop(columns="y")):
        with pytest.raises(InputError, match=REFUSED):
            adjusted.adjust(rows, threshold="top=9%")


def test_new_rows_of_the_same_period_all_count(model):
    for rows in (NEW, loans(30_000, 2), NEW.loc[NEW.index[:1500].repeat(9)]):
        result = model.evaluate(rows)
        assert (result["left_out"], result["rows"], found(result, "left-out")) == (0, len(rows), [])
        assert auc(result) == pytest.approx(auc_on(model, rows))


def test_a_half_trained_batch_gives_the_figures_of_its_new_half(model):
    for rows in (BOTH, piped(BOTH, 700)):
        result = model.evaluate(rows, by="grade", time="day")
        assert (result["left_out"], result["rows"]) == (3000, 3000)
        assert auc(result) == pytest.approx(auc_on(model, NEW))
        assert sum(part["rows"] for part in result["segments"]["grade"].values()) == 3000
        assert sum(part["rows"] for part in result["periods"]) == 3000
    assert "3,000" in found(result, "left-out")[0]["message"]
    for old in (3000, 150):
        result = model.evaluate(BOTH[3000 - old :].sample(frac=1, random_state=0))
        assert old <= result["left_out"] < old + 25
        assert auc(result) == pytest.approx(auc_on(model, NEW), abs=0.004)
    adjusted = model.adjust(BOTH, threshold="precision=0.5")
    assert adjusted.threshold == model.adjust(NEW, threshold="precision=0.5").threshold
    assert found(adjusted, "left-out")


def test_against_leaves_out_the_rows_of_both_models(model):
    other, third = linear(NEW.drop(columns="noise")), loans(2000, 3)
    result = model.evaluate(pd.concat([NEW, third, OLD]), against=other)
    assert result["left_out"] == 6000
    assert auc(result) == pytest.approx(auc_on(model, third))
    assert auc(result["against"]) == pytest.approx(auc_on(other, third))
    assert metricfit.evaluate(BOTH, scores="rate", target="y", against=other)["left_out"] == 3000
    for rows in (BOTH, NEW):
        with pytest.raises(InputError, match=REFUSED):
            model.evaluate(rows, against=other)


@pytest.mark.parametrize("sizes", [(2, 3, 4), (10, 10, 10), (10, 10, 10, 5), (10, 10, 10, 10, 10)])
def test_rows_that_are_equal_by_chance_are_new(sizes):
    old, new = grid(3000, 0, *sizes), grid(3000, 1, *sizes)
    model = linear(old)
    for rows in (new, new.sort_values(["c0", "c1"]), grid(20_000, 2, *sizes)):
        assert model.evaluate(rows)["left_out"] == 0
    with pytest.raises(InputError, match="trained on"):
        model.evaluate(old)
    if len(sizes) > 3:
        assert model.evaluate(pd.concat([old, new]))["left_out"] == pytest.approx(3000, abs=10)


@pytest.mark.expects("alert-rate", "below-promise", "column-drift", "miscalibrated", "score-drift")
@pytest.mark.parametrize(
    "copies", [3, 1 + np.arange(3000) % 2, 1 + 9 * OLD["y"]], ids=["all", "half", "positives"]
)
def test_copies_in_training_are_not_taken_for_chance(copies):
    model = linear(OLD.loc[OLD.index.repeat(copies)], shuffled=True)
    assert model.evaluate(NEW)["left_out"] == 0
    assert model.evaluate(BOTH.sample(frac=1, random_state=0))["left_out"] == pytest.approx(3000, abs=40)


def test_rows_within_the_label_delay_were_not_learned():
    model, ripe = (
        linear(OLD, time="day", label_delay="60d"),
        OLD["day"] <= OLD["day"].max() - pd.Timedelta("60D"),
    )
    assert model.evaluate(BOTH)["left_out"] == pytest.approx(ripe.sum(), abs=30)


def test_rows_without_a_label_or_a_weight_were_not_learned():
    for unlearned in ({"y": np.nan}, {"w": 0}):
        model = linear(pd.concat([OLD.assign(w=1), NEW.assign(**{"w": 1} | unlearned)]), weight="w")
        assert model.evaluate(BOTH.assign(w=1))["left_out"] == 3000


def test_sparse_rows(tmp_path):
    X = sp.random(4000, 60, 0.2, "csr", random_state=0)
    y = X[:, :9].sum(axis=1).A1 + np.random.default_rng(0).normal(0, 0.5, 4000) > 1.2
    dump_svmlight_file(X[:2000], y[:2000], old := str(tmp_path / "old.svm"))
    dump_svmlight_file(X, y, both := str(tmp_path / "both.svm"))
    assert metricfit.fit(old, model="linear").evaluate(both)["left_out"] == 2000


def test_past_its_capacity_the_filter_stops_growing(monkeypatch):
    monkeypatch.setattr(row_filter, "CAPACITY", 4000)
    old, new = gaussian(40_000), gaussian(8000, 1)
    model, short = linear(piped(old), memory="1MB"), linear(old[:20_000], memory="1MB")
    assert len(pickle.dumps(model)) < len(pickle.dumps(short)) + 10_000
    assert model.evaluate(new)["left_out"] == 0
    with pytest.raises(InputError, match=REFUSED):
        model.evaluate(old[-3000:])
    both = pd.concat([old[:8000], new])
    assert model.evaluate(both)["left_out"] == pytest.approx(8000, abs=100)
    shuffled = model.evaluate(both.sample(frac=1, random_state=0))["metrics"]["auc"]
    assert shuffled["low"] < auc_on(model, new) < shuffled["high"]


def test_a_state_folder_remembers_earlier_files(tmp_path):
    for name, rows in (("a.csv", OLD[:1500]), ("b.csv", OLD[1500:])):
        rows.to_csv(tmp_path / name, index=False)
        model = linear(tmp_path / name, state=tmp_path / "state")
    assert model.evaluate(BOTH)["left_out"] == 3000


@pytest.mark.parametrize("memory", ["1GB", "100KB"])
def test_validation_rows_that_training_has_give_no_figures(memory):
    old, new = gaussian(20_000), gaussian(2000, 1)
    model = linear(old, validation=pd.concat([new, old[-1000:]]), memory=memory, threshold="top=0.5%")
    assert model.summary["held_out"]["rows"] == 2000 and found(model, "left-out")
    assert auc(model.summary) == pytest.approx(auc_on(model, new), abs=1e-4)
    assert model.evaluate(new)["left_out"] == 0
    for validation in (old[-1000:], pd.concat([old[-1000:], new[:20]])):
        with pytest.raises(InputError, match=f"{REFUSED}|too few"):
            linear(old, validation=validation, memory=memory)
