"""Tables longer than the sample, and untidy numbers."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import metricfit
from metricfit._families.pairing import solvers_for
from metricfit.metrics._spec import parse_measure
from tests.training.tables import auc_on, gaussian, linear, mixed, noted

TINY = "100KB"
FRESH = gaussian(20_000, seed=9)


def piped(frame, size=3000):
    return (frame[start : start + size] for start in range(0, len(frame), size))


def test_every_row_counts_in_tiny_memory():
    weak = gaussian(150_000, columns=20, gap=0.01)
    weak["shop"] = np.where(np.arange(len(weak)) > 100_000, "late", "early")
    weak.loc[120_000::7, "x3"] = np.nan
    whole, small = (linear(piped(weak, 20_000), solver="exact", memory=memory) for memory in ("1GB", TINY))
    sample = linear(weak[::30], solver="exact")
    scores = np.corrcoef([model.decision_function(weak[::5]) for model in (whole, small, sample)])[0]
    assert scores[1] > 0.99999 and scores[2] < 0.9
    assert (small.summary["passes"], small.summary["rows"]) == (1, len(weak))
    assert noted(small, "sample of 5,000")


def test_batch_sizes_do_not_change_the_model():
    frame = mixed(24_000)
    one, other = (linear(piped(frame, size), memory=TINY) for size in (24_000, 1111))
    np.testing.assert_allclose(one.decision_function(frame), other.decision_function(frame), atol=1e-6)


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize(
    ("metric", "solver"),
    [("auc", "auto"), ("auc", "opauc"), ("auc", "opauc-sketch"), ("pauc@0.3", "1pmb"), ("f1", "2pmb")],
)
def test_rows_sorted_by_label(metric, solver, ascending):
    frame = gaussian(60_000)
    ordered = frame.sort_values("y", ascending=ascending, kind="stable")
    shuffled, model = (linear(piped(f), metric=metric, solver=solver, memory="1MB") for f in (frame, ordered))
    assert auc_on(model, FRESH) > auc_on(shuffled, FRESH) - 0.005
    assert f1_score(FRESH["y"], model.predict(FRESH)) > f1_score(FRESH["y"], shuffled.predict(FRESH)) - 0.015
    assert model.summary["passes"] == 1


def test_a_streaming_solver_sees_more_than_the_sample():
    model = linear(piped(gaussian(60_000)), metric="prbep", solver="1pmb", memory=TINY)
    assert noted(model, "The solver saw 4") and model.summary["held_out"]["method"] == "reserved rows"


MEASURES = [
    "auc",
    "ap",
    "pauc@0.3",
    "recall@fpr=0.1",
    "recall@precision=0.6",
    "prec@300",
    "prbep",
    "f2",
    "accuracy",
]


@pytest.mark.parametrize(
    ("metric", "solver"), [(m, s) for m in MEASURES for s in solvers_for(parse_measure(m))]
)
def test_every_pairing_learns(metric, solver):
    model = linear(gaussian(3000, share=0.08, gap=1.15), metric=metric, solver=solver)
    assert auc_on(model, gaussian(5000, 1, share=0.08, gap=1.15)) > 0.92
    assert [c["name"] for c in model.summary["candidates"]] == [f"linear {solver}"]
    assert metric in model.summary["metrics"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "stamp"}, "Valid solvers: auto, exact"),
        ({"solver": "exact", "model": "trees"}, "linear, additive, kernel"),
        ({"model": "forest"}, "Valid values: auto, linear"),
        ({"metric": "prec@999"}, "needs at least 999 rows"),
        ({"memory": "lots"}, "--memory must be a size"),
        ({"threads": 0}, "--threads must be"),
        ({"seed": -1}, "--seed must be"),
    ],
)
def test_impossible_options_state_the_valid_ones(options, message):
    with pytest.raises(metricfit.InputError, match=message):
        linear(gaussian(200), **options)


@pytest.mark.parametrize("family", ["additive", "kernel"])
def test_learned_features_take_a_second_pass_over_a_file_but_not_a_pipe(family):
    frame = mixed(16_000)
    twice, once = (linear(data, model=family, solver="exact", memory=TINY) for data in (frame, piped(frame)))
    assert (twice.summary["passes"], once.summary["passes"]) == (2, 1)
    assert noted(twice, "every row") and noted(once, "trained on a sample")
    assert auc_on(twice, mixed(5000, 1)) > auc_on(once, mixed(5000, 1)) - 0.002


def untidy(frame):
    return frame.assign(x0=frame.x0 * 1e-6, x1=frame.x1 * 1e9, x2=frame.x2 + 1e9, same=7.0, twin=frame.x3)


@pytest.mark.parametrize("family", ["linear", "additive", "kernel", "trees"])
def test_scales_offsets_constants_and_copies(family):
    clean, odd = (linear(f, model=family) for f in (gaussian(6000), untidy(gaussian(6000))))
    assert auc_on(odd, untidy(FRESH)) > auc_on(clean, FRESH) - 0.002


@pytest.mark.parametrize(("rows", "at", "memory"), [(1000, 5, "1GB"), (40_000, 35_000, TINY)])
def test_one_huge_cell(rows, at, memory):
    frame = gaussian(rows)
    clean = linear(frame, memory=memory)
    frame.loc[at, "x0"] = 1e12
    model = linear(frame, memory=memory)
    assert auc_on(model, FRESH) > auc_on(clean, FRESH) - 0.005
    assert noted(model, '"x0"', "1e+12") and not noted(clean, "Extreme")


@pytest.mark.parametrize("start", [0.0, 1e-4])
def test_a_column_that_wakes_up_late(start):
    frame = gaussian(80_000)
    frame.loc[:30_000, "x0"] *= start
    shuffled = auc_on(linear(frame.sample(frac=1, random_state=0), solver="exact", memory=TINY), FRESH)
    from_file, from_pipe = (linear(data, solver="exact", memory=TINY) for data in (frame, piped(frame)))
    assert auc_on(from_file, FRESH) > shuffled - 0.005
    assert from_file.summary["passes"] == (2 if start else 1)
    assert auc_on(from_pipe, FRESH) > shuffled - 0.005 and (not start or noted(from_pipe, '"x0"'))


@pytest.mark.parametrize(
    "leak", [lambda y: y, lambda y: np.where(y, "paid", "open"), lambda y: y.where(y > 0)]
)
def test_a_leaking_column(leak):
    frame = gaussian(600)
    frame["outcome"] = leak(frame["y"])
    model = metricfit.fit(frame, target="y")
    assert auc_on(model, frame) == 1 and noted(model, "leak", '"outcome"')


def test_very_rare_positives():
    model = linear(piped(gaussian(120_000, share=0.0005, gap=1.5), 30_000), memory="1MB")
    fresh = gaussian(200_000, 1, share=0.0005, gap=1.5)
    assert f1_score(fresh["y"], model.predict(fresh)) > 0.2
    precision = model.summary["at_threshold"]["precision"]
    assert precision["high"] - precision["low"] > 0.2 and noted(model, "only", "positives")


def test_three_positives_give_a_warning_and_one_an_error():
    frame = gaussian(300).assign(y=0)
    frame.loc[:2, "y"] = 1
    assert noted(metricfit.fit(frame, target="y"), "only 3 positives")
    with pytest.raises(metricfit.InputError, match=r"at least 2 rows of each class.* 1 positive"):
        metricfit.fit(frame[2:], target="y")


def test_weights_act_as_repeated_rows():
    frame = gaussian(4000).assign(w=np.tile([0, 1, 3, 2], 1000))
    weighted = linear(frame, weight="w", solver="exact")
    repeated = linear(frame.loc[frame.index.repeat(frame["w"])].drop(columns="w"), solver="exact")
    assert np.corrcoef(weighted.decision_function(FRESH), repeated.decision_function(FRESH))[0, 1] > 0.9995
    assert weighted.summary["rows"] == 3000


def test_categories_past_the_dense_limit_fall_back_on_the_sample():
    frame = gaussian(40_000)
    codes = np.where(frame.index < 25_000, frame.index % 3, frame.index % 12_000)
    model = linear(frame.assign(shop=[f"s{c}" for c in codes]), solver="exact", memory=TINY)
    assert noted(model, "trained on a sample") and noted(model, '"shop"', "limit of 10,000 categories")
    assert auc_on(model, FRESH.assign(shop="s1")) > 0.78


def test_adult_in_one_pass(real_data):
    adult = pd.read_csv(real_data.path("adult"))
    model = metricfit.fit(adult[:32_561], target="income", positive=">50K", model="linear")
    assert model.evaluate(adult[32_561:])["metrics"]["auc"]["value"] >= 0.89
    assert model.summary["passes"] == 1
