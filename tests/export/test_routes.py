"""Each engine against the batch scores."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit._learners.trees.forest import NO_TREES, Forest, Trees
from metricfit._learners.trees.scorer import TreeScorer
from metricfit._model.predictor import Blend
from tests.export.routes import ROUTES, agrees, small
from tests.tables import everything, gaussian, linear, loans

OLD = Path(__file__).parents[1] / "fixtures" / "format-1"
pytestmark = pytest.mark.parametrize("route", ROUTES)


@cache
def trained(family):
    return small(everything(3000), family)


def awkward():
    rows = everything(400, 1)
    rows.loc[:9, "user"], rows.loc[5:14, "shop"], rows.loc[10:19, "till"] = "nobody", "Moon", 999
    rows.loc[20:27, "shop"] = ["NORTH", " web", "N/A", "null", "", "e\u0301cole", "École", 'THE "ÜBER" SHOP']
    rows.loc[30:36, "amount"] = [0, -5, 1e30, -1e300, np.inf, 1e-300, 1e7]
    rows.loc[40:42, "till"] = [7.5, 1e300, -7]
    days = ["1900-03-01 00:00:00", "1969-12-31 23:59:59", "2000-02-29 12:00:00", "2100-02-28 23:59:59"]
    rows.loc[50:53, "opened"] = pd.to_datetime(days)
    rows.loc[60, ["amount", "till", "user", "shop", "opened", "closed"]] = None
    return rows.drop(columns="y")


@pytest.mark.expects("holds-rows", "unseen-category")
@pytest.mark.parametrize("family", ["linear", "additive", "kernel", "trees"])
def test_each_family_scores_as_in_a_batch(route, family, tmp_path):
    model = trained(family)
    assert family != "trees" or model.info()["holds_statistics"]
    assert 0 < agrees(model, route, awkward(), tmp_path)["flagged"].mean() < 1


@cache
def blended():
    """Trees on the statistics of single codes and of a pair, beside two linear parts."""
    rng = np.random.default_rng(0)
    till, shop = rng.integers(25, size=(2, 5000))
    rows = pd.DataFrame({"till": till, "shop": [f"Café {n}" for n in shop]})
    rows["y"] = rng.logistic(size=5000) < 3 * rng.normal(size=(25, 25))[till, shop]
    model = small(rows, "trees")
    others = (metricfit.fit(rows, target="y", model=family) for family in ("linear", "additive"))
    model._file.predictor.blend.parts += [other._file.predictor.blend.parts[0] for other in others]
    return model, rows.assign(till=rows["till"].mask(rows.index % 9 == 0) + (rows.index % 10 == 0) * 20)


def test_a_blend_with_the_statistics_of_a_pair(route, tmp_path):
    model, rows = blended()
    rows = rows[:500]
    assert any(len(table["columns"]) == 2 for table in model.info()["holds_statistics"])
    agrees(model, route, rows, tmp_path)


def test_values_on_a_split_and_next_to_it(route, tmp_path):
    model = trained("trees")
    predictor, cells = model._file.predictor, []
    trees = predictor.blend.parts[0].forest.trees
    for cut in np.unique(trees.threshold[(trees.column == 0) & (np.abs(trees.threshold) < 1e30)])[:60]:
        above = np.nextafter(cut, np.float32(np.inf))
        cells += [
            cut,
            above,
            np.nextafter(cut, np.float32(-np.inf)),
            *np.linspace(float(cut), float(above), 5)[1::2],
        ]
    assert len(cells) > 50
    amounts = predictor.encoding.original(0, np.array(cells, float))
    agrees(model, route, everything(len(cells), 2).assign(amount=amounts), tmp_path)


def with_forest(model, forest):
    predictor = model._file.predictor
    blend = Blend([TreeScorer(len(predictor.encoding.centre), np.empty(0, np.int64), forest)])
    return metricfit.Model(replace(model._file, predictor=replace(predictor, blend=blend)))


def forest_of(sources, count, columns):
    """Random trees of one shape."""
    rng, size = np.random.default_rng(0), len(sources) * count
    arrays = {
        "sizes": [len(sources)] * count,
        "source": np.tile(sources, count),
        "column": rng.integers(columns, size=size),
        "threshold": rng.normal(size=size),
        "missing_moves": rng.random(size) < 0.5,
        "codes": [],
        "values": rng.normal(size=size + count),
        "counts": np.ones(size + count),
    }
    return Forest(
        Trees(
            *(
                np.array(arrays.get(name, np.zeros(size)), own.dtype)
                for name, own in NO_TREES._asdict().items()
            )
        )
    )


@pytest.mark.expects("alert-rate", "few-rows")
def test_deep_trees_and_thousands_of_trees_keep_within_the_limits(route, tmp_path):
    chain, balanced = np.arange(255), np.concatenate([np.arange(2**level) for level in range(8)])
    forest = Forest.total([forest_of(chain, 2, 3), forest_of(balanced, 2, 3), forest_of([0], 2500, 3)])
    rows = loans(300)[["rate", "debt", "noise", "y"]]
    rows.loc[::7, "debt"] = np.nan
    agrees(with_forest(linear(rows), forest), route, rows, tmp_path)


def test_a_value_halfway_between_two_floats_goes_as_it_rounds(route, tmp_path):
    rows = pd.DataFrame({"x": np.arange(-100, 101.0), "y": np.arange(201) % 2})
    model, forest = linear(rows), forest_of([0], 40, 1)
    cuts = forest.trees.threshold
    halves = (cuts.astype(float) + np.nextafter(cuts, np.float32(np.inf))) / 2
    cells = model._file.predictor.encoding.original(0, halves)
    agrees(with_forest(model, forest), route, pd.DataFrame({"x": cells}), tmp_path)


def test_more_joins_than_one_step_may_have(route, tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(45, size=(2500, 70))
    rows = pd.DataFrame(codes).add_prefix("c").map("v{}".format).assign(y=codes[:, 0] + codes[:, 1] > 45)
    agrees(linear(rows), route, rows[:100], tmp_path)


@pytest.mark.expects("column-names")
def test_names_and_values_stay_text(route, tmp_path):
    names = {
        "rate": 'a"; DROP TABLE data; --',
        "debt": "it's 100%s\\",
        "grade": "/* ? */",
        "noise": "score",
        "amount": "_0",
    }
    values = {"a": "'); DROP TABLE data; --", "b": 'back\\slash"%s', "c": "$$ {x} :y"}
    rows = loans(1500).replace({"grade": values}).rename(columns=names)
    rows["Flagged"] = [f"'{n};" for n in range(len(rows))]
    found = agrees(linear(rows, id="Flagged"), route, rows[:200], tmp_path, table='step_1";--')
    assert route == "onnx" or found["Flagged_id"].tolist() == rows["Flagged"][:200].tolist()


@pytest.mark.expects("odd-amounts")
def test_amounts_codes_for_missing_and_numbers_as_categories(route, tmp_path):
    rows = loans(2000).assign(zone=lambda own: (own["debt"] * 5).round(), owner=lambda own: own["rate"] > 0.1)
    rows.loc[::9, "debt"], rows.loc[::11, "zone"] = -999, np.nan
    rows["day"] = rows["day"].dt.tz_localize("Asia/Tokyo")
    model = linear(rows, amount="amount", metric="amount@5%", missing=["-999"], types={"zone": "category"})
    rows.loc[:5, "amount"], rows.loc[6:8, "zone"] = [np.nan, -3, 0, 1e9, 1, 2], [0.5, 77, -999]
    agrees(model, route, rows[:300], tmp_path)
    assert model.export(tmp_path / "m.onnx")["inputs"]["zone"] == "double"


@pytest.mark.parametrize(
    "written", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "digits", "seconds", "milliseconds", "serial"]
)
def test_columns_that_hold_text_or_counts(route, written, tmp_path):
    if route == "onnx":
        pytest.skip("its inputs have types")
    rows = loans(1500)
    seconds = (rows["day"] - pd.Timestamp(0)) // pd.Timedelta("1s")
    counts = {"seconds": seconds, "milliseconds": seconds * 1000, "serial": seconds // 86400 + 25569}
    counts["digits"] = rows["day"].dt.strftime("%Y%m%d").astype(int)
    rows["y"] |= rows["day"].dt.day_of_week == 2
    rows["day"] = (
        counts[written]
        if written in counts
        else rows["day"].dt.strftime(written).mask(rows.index % 9 == 0, "NA")
    )
    rows["debt"] = rows["debt"].astype(str).mask(rows.index % 5 == 0, " ").mask(rows.index % 7 == 0, "n/a")
    agrees(linear(rows, types={"day": "date"}), route, rows[:200], tmp_path)


@pytest.mark.expects("few-rows")
def test_models_of_numbers_alone_of_one_category_and_of_nothing(route, tmp_path):
    rows = gaussian(400)
    words = rows.assign(word=np.where(rows["x0"] > 0, "up", "down"))[["word", "y"]]
    for frame in (rows, words, words.assign(word="same", other=1.0)):
        for family in ("linear", "trees"):
            agrees(metricfit.fit(frame, target="y", model=family, effort="quick"), route, frame, tmp_path)


@pytest.mark.expects("holds-rows")
@pytest.mark.parametrize("name", ["kernel-without-text", "trees-without-text", "narrow"])
def test_old_models(route, name, tmp_path):
    rows, dialect = (
        OLD / ("narrow.libsvm" if name == "narrow" else "rows.csv"),
        None if route == "onnx" else route,
    )
    path = tmp_path / ("m.onnx" if route == "onnx" else "m.sql")
    result = metricfit.load(OLD / f"{name}.mfit").export(path, dialect=dialect, check=rows)
    assert result["checked_rows"] > 10 and result["largest_difference"] < 1e-5


@cache
def of_hexadecimal_codes():
    rng = np.random.default_rng(0)
    names = np.array(
        ["04258293", "258766e2", "00012e01", "7", *(f"{n:08x}" for n in rng.integers(2**32, size=1200))]
    )
    code = np.append(rng.integers(len(names), size=9000), rng.integers(4, size=400))
    rows = pd.DataFrame({"device": names[code], "y": (code < 600) ^ (rng.random(len(code)) < 0.1)})
    return small(rows, "auto"), rows[-500:]


@pytest.mark.expects("alert-rate", "repeated-entity")
def test_the_default_model_of_very_many_codes_some_of_which_look_like_numbers(route, tmp_path):
    model, rows = of_hexadecimal_codes()
    agrees(model, route, rows, tmp_path)


@pytest.mark.expects("alert-rate")
def test_times_as_categories_and_a_narrow_code_for_missing(route, tmp_path):
    rows = loans(1500, days=6)
    rows["y"] |= rows["day"].dt.day == 2
    rows["debt"] = rows["debt"].mask(rows.index % 5 == 0, -999.9).astype("f4")
    agrees(linear(rows, types={"day": "category"}, missing=["-999.9"]), route, rows[:200], tmp_path)


@pytest.mark.expects("contrary-cells", "unreadable-cells")
def test_zones_and_words_among_dates(route, tmp_path, monkeypatch):
    if route == "onnx":
        pytest.skip("its inputs have types")
    monkeypatch.setenv("PGTZ", "America/New_York")
    model, rows = trained("linear"), everything(200, 1)
    written = rows["opened"].dt.strftime("%Y-%m-%dT%H:%M:%S") + np.where(rows.index % 2, "+02:00", "")
    written[:3] = ["unknown", "0000-00-00", "9999-12-31"]
    rows = rows.assign(opened=written, closed=rows["closed"].dt.tz_localize("Etc/GMT-9"))
    agrees(model, route, rows, tmp_path)
    assert model.export(tmp_path / "m.sql", dialect=route, check=rows)["checked_rows"] == 200
