"""Derived features: found where they matter, and carried by every way of scoring."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit.metrics import auc

TRAINED = 4_000


def table(kind, rows=10_000, width=12):
    """Rows whose label follows one derived feature, its true log-odds, and the columns that it comes from."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.lognormal(size=(rows, width)).round(3)).add_prefix("x")
    frame = frame.assign(**{name: rng.choice(list("abcdefgh"), rows) for name in ("u", "v", "w")})
    hidden, sources = rng.normal(size=rows), {"x1", "x7"}
    if kind == "less":
        frame["x7"] = frame["x1"] + 0.01 * hidden
    elif kind == "over":
        frame["x7"] = frame["x1"] * (1 + 0.01 * hidden)
    elif kind == "times":
        frame["x7"] = (1 + 0.01 * hidden) / frame["x1"]
    elif kind == "within":
        shop = rng.integers(60, size=rows)
        frame["shop"], sources = [f"s{n}" for n in shop], {"x1", "shop"}
        frame["x1"] = 30 * rng.normal(size=60)[shop] + hidden
    else:
        hidden, sources = np.where(sum(frame[name].map(ord) for name in "uvw") % 2, 1.5, 0), {*"uvw"}
    frame.loc[::50, "x1"] = np.nan
    if kind != "within":  # There a 0 would move its group's mean from the one that the label follows.
        frame.loc[1::50, "x1"] = 0
    truth = 4 * np.abs(hidden) - 3.5
    return frame.assign(y=rng.random(rows) < 1 / (1 + np.exp(-truth))), truth, sources


@cache
def fitted(kind):
    return metricfit.fit(table(kind)[0][:TRAINED], target="y", model="trees")


KINDS = ["less", "over", "times", "within", "with"]


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_found_and_explained_by_its_columns(kind):
    (frame, truth, sources), model = table(kind), fitted(kind)
    later, best = frame[TRAINED:], auc(frame["y"][TRAINED:], truth[TRAINED:])
    (note,) = (found["message"] for found in model.summary["findings"] if found["code"] == "derived-features")
    assert f" {kind} " in note
    reached, forecast = auc(later["y"], model.decision_function(later)), model.summary["metrics"]["auc"]
    assert reached > best - 0.04 and forecast["low"] - 0.01 < reached < forecast["high"] + 0.01
    reasons = model.explain(later[:200], top=20).to_pandas()
    total = reasons.filter(like="contribution").sum(axis=1) + reasons["base"]
    np.testing.assert_allclose(total, reasons["score"], atol=1e-6)
    assert (
        reasons["reason_1"].isin(sources).mean() > 0.8
        and set(list(model.importance)[: len(sources)]) == sources
    )


@pytest.mark.parametrize("kind", KINDS)
def test_one_row_a_saved_model_and_the_exports_score_alike(kind, tmp_path):
    later, model = table(kind)[0][TRAINED:][:300], fitted(kind)
    model.save(tmp_path / "m.mfit")
    twin, scores = metricfit.load(tmp_path / "m.mfit"), model.decision_function(later)
    np.testing.assert_allclose(
        [twin.score_one(row).score for row in later.to_dict("records")], scores, atol=1e-9
    )
    for name, dialect in (("m.onnx", None), ("m.sql", "sqlite"), ("m.sql", "duckdb"))[
        : 3 if kind == "over" else 2
    ]:
        assert twin.export(tmp_path / name, dialect=dialect, check=later)["checked_rows"] == len(later)


def test_a_difference_among_sixty_columns_is_learned_by_default():
    rng = np.random.default_rng(1)
    X, hidden = rng.normal(size=(12_000, 60)), rng.normal(size=12_000)
    X[:, 41] = X[:, 17] + 0.01 * hidden
    frame = pd.DataFrame(X).assign(y=rng.random(len(X)) < 1 / (1 + np.exp(1 - 3 * hidden)))
    scores = metricfit.fit(frame[:3_500], target="y").decision_function(frame[3_500:])
    assert auc(frame["y"][3_500:], scores) > auc(frame["y"][3_500:], hidden[3_500:]) - 0.01


def test_none_is_kept_where_none_helps_or_a_constraint_forbids():
    frame = table("less")[0][:TRAINED]
    plain = frame.assign(y=np.random.default_rng(0).random(TRAINED) < np.where(frame["x2"] > 1, 0.6, 0.2))
    for rows, options in ((plain, {}), (frame, {"monotone": {"x1": "up"}})):
        summary = metricfit.fit(rows, target="y", model="trees", **options).summary
        assert "derived-features" not in [finding["code"] for finding in summary["findings"]]
