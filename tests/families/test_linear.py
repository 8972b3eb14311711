"""The families that run a linear solver on a basis."""

import tracemalloc

import numpy as np
import pytest

import metricfit
from metricfit._options import MEASURES
from metricfit.metrics._definitions import DEFINITIONS
from metricfit.metrics._measure import parse_measure
from tests.tables import auc_on, gaussian, linear, mixed, noted, piped

EXAMPLES = [next(t for t in MEASURES.split(", ") if parse_measure(t).kind == kind) for kind in DEFINITIONS]
# Parameters at which the surrogates have something to learn from so few rows.
WIDER = {
    "pauc@0.05": "pauc@0.3",
    "recall@fpr=0.01": "recall@fpr=0.1",
    "recall@precision=0.9": "recall@precision=0.6",
    "prec@500": "prec@300",
    "lift@5%": "lift@0.1",
    "f1": "f2",
}
MEASURES = [WIDER.get(example, example) for example in EXAMPLES]


@pytest.mark.parametrize(
    ("metric", "solver"), [(m, s) for m in MEASURES for s in parse_measure(m).definition.solvers]
)
def test_every_pairing_learns(metric, solver):
    money = {"amount": "stake"} if metric.startswith("amount") else {}
    rows, fresh = (
        gaussian(count, seed, share=0.08, gap=1.15).assign(**dict.fromkeys(money.values(), 20.0))
        for seed, count in enumerate((3000, 5000))
    )
    model = linear(rows, metric=metric, solver=solver, **money)
    assert auc_on(model, fresh) > 0.92
    assert [c["name"] for c in model.summary["candidates"]] == [f"linear {solver}"]
    assert parse_measure(metric).key in model.summary["metrics"]


@pytest.mark.parametrize("family", ["additive", "kernel"])
def test_learned_features_take_a_second_pass_over_a_file_but_not_a_pipe(family):
    frame = mixed(16_000)
    twice, once = (
        linear(data, model=family, solver="exact", memory="100KB") for data in (frame, piped(frame))
    )
    assert (twice.summary["passes"], once.summary["passes"]) == (2, 1)
    assert noted(twice, "every row") and noted(once, "trained on a sample")
    assert auc_on(twice, mixed(5000, 1)) > auc_on(once, mixed(5000, 1)) - 0.002


@pytest.mark.expects("few-rows")
def test_wide_moments_need_little_beyond_themselves():
    frame, width = gaussian(60, columns=600, share=0.5), 600
    linear(frame[["x0", "y"]], solver="exact")
    tracemalloc.start()
    try:
        linear(frame, solver="exact", threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.2 * 80 * width**2


@pytest.mark.parametrize("seed", range(3))
def test_with_three_groups_the_landmarks_come_from_a_fold_that_has_rows(seed, tmp_path):
    frame = gaussian(8000, columns=2).assign(site=np.arange(8000) % 3)
    model = linear(frame, model="kernel", solver="exact", group="site", memory="100KB", seed=seed)
    model.save(tmp_path / "m.mfit")
    assert "landmarks" in metricfit.load(tmp_path / "m.mfit").info()["parts"][0]
