"""Every route reads an awkward cell as a batch does, whatever the column's type and the engine's settings."""

import string
from functools import cache

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit._features import categories
from metricfit._io import options as limits
from tests.export.routes import ROUTES, agrees, small
from tests.tables import linear, loans, piped

pytestmark = pytest.mark.expects(
    "alert-rate",
    "column-drift",
    "contrary-cells",
    "few-rows",
    "repeated-entity",
    "score-drift",
    "unseen-category",
)

# Each group holds spellings that are one value, or that an engine might take for one.
WORDS = [
    ["Kasseler Straße", "KASSELER STRASSE", "kasseler strasse"],
    ["50 m²", "50 m2"],
    ["İzmir", "İZMIR"],
    ["Izmir", "IZMIR", "izmir"],
    ["ızmır"],
    ["VISA", "Visa", " visa", "visa\t", "ＶＩＳＡ", "visa\xa0\xa0"],
    ["ΟΔΟΣ", "οδος", "Οδοσ"],
    ["Évry", "E\u0301VRY", "évry"],
    ["Evry"],
    ["two\nlines", "two\r\nlines", "two lines"],
    ["ООО Вектор", "ооо вЕКТОР"],
    ["会员（高级）", "会员(高级)"],
    ["it's; --", "IT'S; --"],
    ["back\\slash\\", "soft\xadhyphen", "\ufeffmark"],
    ["100% _", "😀"],
    ["01", "1", "1.0", "1.10", "1.1", "12e4", "120000"],
    ["NA", "None", "n/a", "-", "null"],
]
SWAPPED = str.maketrans(string.ascii_letters, string.ascii_letters.swapcase())
BASE_62 = string.digits + string.ascii_letters
KEYS = [
    [f"001Xy4Qr{a}{b}" for a in "aA" for b in BASE_62[5:50]],
    ["007", "7", "1.10", "1.1", "12e4", "120000", "k1", "K1", "17.0", " 18", "4" * 19, "4" * 18 + "5"],
    [f"{n:05}" for n in range(0, 900, 11)],
]
DATES = [
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S-03:30",
    "%Y%m%d",
    "unix",
    "%d/%m/%Y",
    "%Y%m%d%H%M%S",
]
MISSING = ["", " ", "NA", "NULL", "NaN", "n/a", "#N/A", "\\N", "?", "not known", "-999", "2147483647", None]

CASELESS = "(provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
# For each engine: a collation for its columns of text, and the settings of its session.
SESSIONS = {
    "onnx": [("", "")],
    "sqlite": [("NOCASE", "PRAGMA case_sensitive_like = 1"), ("RTRIM", "")],
    "duckdb": [
        ("NOCASE.NOACCENT", "SET TimeZone = 'Asia/Kolkata'"),
        ("NFC", "SET default_collation = 'nocase.noaccent'"),
    ],
    "postgres": [
        ("pg_temp.caseless", f"CREATE COLLATION pg_temp.caseless {CASELESS}; SET DateStyle = 'SQL, DMY'"),
        ('"tr-TR-x-icu"', "SET standard_conforming_strings = off; SET TimeZone = 'America/New_York'"),
    ],
}


@cache
def drawn(seed):
    """A model of a table of text, and its rows followed by some that it has not seen."""
    rng, rows = np.random.default_rng(seed), 1500
    spellings = [cell for at in rng.permutation(len(WORDS))[:12] for cell in WORDS[at]]
    pools = {"place": spellings + [f"filler {n}" for n in range(seed % 2 * 70)], "shop_id": KEYS[seed % 3]}
    times = pd.Timestamp("1995-01-01") + pd.to_timedelta(rng.integers(10**9, size=60), "s")
    forms = {"opened": DATES[seed % 8], "closed": DATES[(seed + 4) % 8]}
    for name, form in forms.items():
        pools[name] = [str(int(t.timestamp())) if form == "unix" else t.strftime(form) for t in times]
        pools[name] += ["1900-01-01", "9999-12-31"]
    pools["size"] = [*map(str, rng.normal(size=60).round(2)), "1e2", "+3", " 4 ", "5.", ".5"]
    missing = [MISSING[at] for at in rng.permutation(len(MISSING))[:9]]
    columns, risk = {}, rng.logistic(size=rows)
    for name, pool in pools.items():
        at = rng.integers(len(pool) + len(missing), size=rows)
        columns[name] = np.array(pool + missing, object)[at]
        risk += rng.normal(size=at.max() + 1)[at]
    frame = pd.DataFrame(columns)
    types = {"place": "category", "shop_id": "category", "opened": "date", "closed": "date", "size": "number"}
    types |= {name: f"date:{form}" for name, form in forms.items() if "%H%M" in form}
    options = {"types": types, "missing": ["not known", "-999", "2147483647", "1900-01-01"], "shuffled": True}
    model = small(frame.assign(y=risk > 0), "trees" if seed % 2 else "linear", **options)
    new = frame[:40].assign(place=frame["place"].str.translate(SWAPPED))
    new.loc[:3, ["place", "shop_id"]] = [
        ["Nowhere", "zz9"],
        ["N/A", "null"],
        ["", ""],
        ["visa ", "001xy4qraa"],
    ]
    return model, pd.concat([frame[:500], new], ignore_index=True)


@pytest.mark.parametrize("route", ["score_one", *ROUTES])
@pytest.mark.parametrize("seed", range(4))
def test_every_route_gives_the_scores_of_a_batch(seed, route, tmp_path):
    model, rows = drawn(seed)
    if route == "score_one":
        alone = [model.score_one(row).score for row in rows[-140:].to_dict("records")]
        assert alone == pytest.approx(model.decision_function(rows)[-140:], abs=1e-6)
    elif route == "onnx":  # It takes numbers and dates as doubles, which the check reads for it.
        assert model.export(tmp_path / "m.onnx", check=rows)["checked_rows"] == len(rows)
    else:
        collation, settings = SESSIONS[route][seed // 2 % 2]
        types = dict.fromkeys(rows, f"TEXT COLLATE {collation}")
        agrees(model, route, rows, tmp_path, types=types, settings=settings)


@pytest.mark.parametrize("style", ["SQL, MDY", "German", "Postgres, DMY"])
def test_the_types_of_postgres_under_any_style_of_dates(style, tmp_path):
    rng, rows = np.random.default_rng(0), loans(1500)
    rows["at"] = (rows["day"] + pd.to_timedelta(rng.integers(86400, size=1500), "s")).dt.tz_localize("UTC")
    rows["ip"], rows["batch"] = (
        [f"10.0.3.{n}" for n in rng.integers(9, size=1500)],
        rows["day"].dt.strftime("%Y-%m-01"),
    )
    rows["zip"], rows["member"] = rng.choice(["01234", "02345"], 1500), rng.choice(["t", "f"], 1500)
    rows["amount"] -= 2000.25
    model = linear(rows, types={"batch": "category"}, remember="ip", shuffled=True)
    types = {"day": "date", "ip": "inet", "amount": "money", "grade": "char(5)", "batch": "date"}
    types |= {"zip": "integer", "member": "boolean", "rate": "numeric(9, 4)"}
    rows["day"] = rows["day"].dt.strftime("%Y-%m-%d")
    settings = f"SET DateStyle = '{style}'; SET TimeZone = 'Asia/Kathmandu'"
    agrees(model, "postgres", rows[:200], tmp_path, types=types, settings=settings)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("late", [["3", "4.5"], ["Red", "blue"], ["3", "-4e0", "Straße", "12-34"]])
def test_a_column_that_was_blank_too_far_down_to_be_judged(late, route, tmp_path):
    model, rows = with_a_late_column(tuple(late))
    if route == "onnx" and late[0] == "3" and len(late) == 2:
        rows = rows.assign(late=rows["late"].astype(float))
    else:
        rows = rows.assign(late=rows["late"].mask(rows.index % 7 == 0, "new").mask(rows.index % 9 == 0, "77"))
    agrees(model, route, rows, tmp_path)


@cache
def with_a_late_column(late):
    rows = loans(2000)[["debt", "y"]]
    rows["late"] = np.array(late, object)[
        (rows["y"] + rows.index % 3 // 2 * (1 + rows.index % 2)) % len(late)
    ]
    rows.loc[:400, "late"] = None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "BLANK_BLOCKS", 0)
        patch.setattr(limits, "PREFIX_ROWS", 200)
        model = linear(piped(rows))
    assert model.info()["reading"][-1]["kind"] == "number or category"
    return model, rows[350:500]


@pytest.mark.parametrize("way", ["saved", "state", "memory"])
def test_a_spelling_that_comes_late_is_kept(way, tmp_path):
    rows = loans(4000)
    rows.loc[3990:, "grade"] = "Ｂ\t"
    rows[:2000].to_csv(first := tmp_path / "1.csv", index=False)
    rows[2000:].to_csv(second := tmp_path / "2.csv", index=False)
    options = {"saved": {}, "state": {"state": tmp_path / "state"}, "memory": {"memory": "50KB"}}[way]
    if way == "state":
        linear(first, **options)
    linear([first, second], **options).save(tmp_path / "m.mfit")
    agrees(metricfit.load(tmp_path / "m.mfit"), "onnx", rows[-50:], tmp_path)


def test_a_category_that_runs_out_of_codes_tells_nothing_of_a_rows_place(monkeypatch):
    for module in (categories, metricfit._fit.features):
        monkeypatch.setattr(module, "CATEGORY_LIMIT", 300)
    rng = np.random.default_rng(0)
    rows = {"item": [f"i{n}" for n in rng.integers(3000, size=1200)], "x": rng.normal(size=1200)}
    model = linear(rows | {"y": np.arange(1200) >= 400}, shuffled=True)
    assert model.summary["metrics"]["auc"]["value"] < 0.6


def test_the_spellings_that_workers_saw_are_merged():
    rows = loans(300)
    ours, theirs = (linear(rows.replace({"grade": {"b": cell}}))._file.predictor.encoding for cell in "ÉＢ")
    ours.adopt(theirs)
    assert ours.to_state()["spellings"] == {"grade": ["É", "Ｂ"]}
