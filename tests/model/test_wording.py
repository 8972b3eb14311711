"""Reasons in words: their levels against the training rows, the conditions of cards, and `--wording`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import metricfit
from metricfit._cli import main
from tests.tables import linear

pytestmark = pytest.mark.expects("alert-rate", "column-drift", "score-drift", "unseen-category")

WORDING = {
    "debt": {"high": "You owe € {value}, or more.", "missing": "No debt was stated."},
    "home": {"RENT": "You rent.", "": "You live as: {value}"},
    "late": {2: "Two late payments.", "high": "{value} late payments."},
    "phone": {"no": "No phone."},
}
LINES = [(name, when, sentence) for name, cases in WORDING.items() for when, sentence in cases.items()]


def table(rows, seed):
    rng = np.random.default_rng(seed)
    debt, late, days = rng.lognormal(8, 1, rows).round(), rng.poisson(0.7, rows), rng.integers(900, size=rows)
    home, phone = rng.choice(["Own", "Rent", "Family"], rows), rng.choice(["yes", "no"], rows)
    risk = (debt >= 2000) + 2 * (debt >= 8000) + late + (home == "Rent") + (phone == "no") + days / 200 - 6
    frame = pd.DataFrame({"debt": debt, "late": late, "home": home, "phone": phone})
    frame["opened"] = (np.datetime64("2020-01-01") + days).astype(str)
    frame["y"] = rng.logistic(size=rows) / 2 < risk
    return frame.assign(debt=frame["debt"].where(rng.random(rows) > 0.05))


@cache
def fitted(family):
    return metricfit.fit(table(2000, 0), target="y", model=family, effort="quick")


def reasons(model, rows, **options):
    """A row for each reason of each row."""
    out = model.explain(rows, top=5, **options).to_pandas()
    titles = ["reason", "contribution", "value", "level", "sentence"]
    every = pd.wide_to_long(out, titles, "row", "place", sep="_").reset_index()
    assert (every["reason"].isna() == every["sentence"].isna()).all()
    return every.dropna(subset="reason").fillna({"level": "", "value": ""})


@pytest.mark.parametrize("family", ["linear", "additive", "trees", "kernel"])
def test_a_level_is_the_values_rank_among_the_training_rows(family):
    past, rows = table(2000, 0), table(200, 1)
    rows.loc[:9, "home"], rows.loc[10:19, "home"] = "Boat", None
    every = reasons(fitted(family), rows)
    for name, (low, high) in {
        "debt": ("low", "high"),
        "late": ("low", "high"),
        "opened": ("early", "late"),
    }.items():
        known, checked = past[name].dropna(), set()
        for each in every[every["reason"] == name].itertuples():
            if pd.isna(cell := rows[name][each.row - 1]):
                assert (each.level, each.sentence) == ("missing", f"{name} is missing")
                continue
            rank = ((known < cell).mean() + (known <= cell).mean()) / 2
            if abs(abs(rank - 0.5) - 0.1) > 0.01:
                checked.add(level := low if rank < 0.4 else high if rank > 0.6 else "typical")
                words = each.value if name == "opened" else f"{level} ({each.value})"
                assert (each.level, each.sentence) == (level, f"{name} is {words}")
        assert {low, high} <= checked
    for each in every[every["reason"].isin(["home", "phone"])].itertuples():
        assert each.level == {"Boat": "unseen", "": "missing"}.get(each.value, "")
        assert each.sentence == f"{each.reason} is {each.value or 'missing'}"


def test_a_date_is_early_or_late_only_if_the_model_reads_its_place_in_time():
    rows = table(2000, 0)
    rows["y"] = np.random.default_rng(1).logistic(size=2000) < 2 * (
        pd.to_datetime(rows["opened"]).dt.day_of_week > 4
    )
    model, new = linear(rows[["opened", "y"]]), {"opened": ["2022-06-04", "n/a"]}
    assert reasons(model, new)[["level", "sentence"]].to_numpy().tolist() == [
        ["", "opened is 2022-06-04"],
        ["missing", "opened is missing"],
    ]
    with pytest.raises(metricfit.InputError, match='"opened" is never "late"'):
        model.explain(new, wording={"opened": {"late": "A new account."}})


def test_a_sentence_goes_by_the_value_then_the_level_then_the_column():
    rows = table(300, 1)
    rows.loc[:9, "home"] = None
    plain, worded = reasons(fitted("linear"), rows), reasons(fitted("linear"), rows, wording=WORDING)
    pd.testing.assert_frame_equal(plain.drop(columns="sentence"), worded.drop(columns="sentence"))

    def expected(each):
        cases = {
            ("debt", "high"): f"You owe € {each.value}, or more.",
            ("debt", "missing"): "No debt was stated.",
            ("home", ""): "You rent." if each.value == "Rent" else f"You live as: {each.value}",
            ("late", "high"): "Two late payments." if each.value == "2" else f"{each.value} late payments.",
            ("phone", ""): "No phone." if each.value == "no" else each.sentence,
        }
        return cases.get((each.reason, each.level), each.sentence)

    assert worded["sentence"].tolist() == list(map(expected, plain.itertuples()))
    assert {"No debt was stated.", "Two late payments.", "No phone.", "home is missing"} < {
        *worded["sentence"]
    }


@pytest.mark.parametrize("saved", [{"sep": ";", "encoding": "cp1252"}, {"encoding": "utf-8-sig"}, "xlsx"])
def test_a_spreadsheets_file_words_the_top_of_the_list(saved, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    sheet, name = pd.DataFrame(LINES, columns=["Column", "When", "Sentence"]), "w.csv"
    if saved == "xlsx":
        pytest.importorskip("python_calamine")
        sheet.to_excel(name := "w.xlsx", index=False)
    else:
        sheet.to_csv(name, index=False, lineterminator="\r\n", **saved)
    fitted("linear").save("m.mfit")
    table(300, 1).to_csv("rows.csv", index=False)
    assert (
        main(f"predict m.mfit rows.csv --top 40 --explain 3 --adverse --wording {name} -o p.csv".split()) == 0
    )
    assert "for lack of one in --wording" in capfd.readouterr().err
    whole = fitted("linear").explain("rows.csv", adverse=True, wording=WORDING).to_pandas()
    expected = whole.nlargest(40, "score").filter(like="sentence_").fillna("").to_numpy()
    assert (pd.read_csv("p.csv").filter(like="sentence_").fillna("").to_numpy() == expected).all()


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("dept,high,Debt", 'line 3: the model has no column "dept". Did you mean "debt"'),
        ("debt,hihg,Debt", 'line 3: "debt" is never "hihg". Did you mean "high"'),
        ("phone,high,Phone", 'line 3: "phone" is never "high"'),
        ("home,Rnet,Rent", 'line 3: "home" is never "Rnet"'),
        ("LATE,High,Again", 'line 3: "late" has a sentence for this case already'),
        ("debt,,You owe {debt}", "line 3: a sentence may hold {value} once"),
    ],
)
def test_a_line_that_cannot_be_used_is_refused_with_its_place(line, error, tmp_path):
    (tmp_path / "w.csv").write_text(f"column,when,sentence\nlate,high,Late\n{line}\n")
    with pytest.raises(metricfit.InputError, match=error):
        fitted("linear").explain(table(5, 1), wording=tmp_path / "w.csv")


def test_a_misnamed_header_and_a_wording_without_reasons_are_refused(tmp_path):
    (tmp_path / "w.csv").write_text("column,level,sentence\nlate,high,Late\n")
    with pytest.raises(metricfit.InputError, match='no column "when"'):
        fitted("linear").explain(table(5, 1), wording=tmp_path / "w.csv")
    with pytest.raises(metricfit.InputError, match="needs --explain"):
        fitted("linear").explain(table(5, 1), top=0, wording=WORDING)


@pytest.mark.parametrize("family", ["scorecard", "rules"])
def test_a_cards_reason_is_a_condition_that_the_row_met(family):
    model, rows = fitted(family), table(300, 1)
    every, on_card = reasons(model, rows), " ".join(model.items["condition"].to_pylist())
    assert all(part in on_card for sentence in every["sentence"] for part in sentence.split(", and "))
    cuts = (
        every["sentence"].str.extract(r"^debt is at least (\d+)(?: or missing)?$")[0].dropna().astype(float)
    )
    debts = every.loc[cuts.index].query("value != ''")
    assert len(debts) > 20 and set(debts["level"]) == {"high"}
    assert (debts["value"].astype(float) >= cuts[debts.index]).all()
    assert not every["sentence"].str.contains("debt is at least .* debt is at least").any()


@pytest.mark.parametrize(("index", "level"), [(2, "high"), (70_000, "present")])
def test_sparse_columns_are_worded_by_their_index(index, level):
    rng = np.random.default_rng(0)
    cells = rng.random((1500, 2)).round(2) * (rng.random((1500, 2)) < 0.3)
    X = sp.lil_matrix((1500, index + 1))
    X[:, [1, index]] = cells
    y = rng.logistic(size=1500) < 8 * cells[:, 1] - 2
    model = metricfit.MetricClassifier(model="linear").fit(X.tocsr(), y).model_
    (out,) = model.explain({index: 0.75}, top=1, wording={index: {level: "It is {value}."}}).to_pylist()
    assert (out["reason_1"], out["level_1"], out["sentence_1"]) == (str(index), level, "It is 0.75.")


def test_a_text_is_named_and_not_quoted():
    rng = np.random.default_rng(0)
    words = rng.choice(["lost", "card", "new", "home", "job", "car", "loan", "paid", "due"], (600, 8))
    rows = pd.DataFrame({"note": list(map(" ".join, words)), "y": (words == "lost").any(axis=1)})
    rows["y"] ^= rng.random(600) < 0.2
    (out,) = linear(rows, types={"note": "text"}).explain(rows[:1], top=1).to_pylist()
    assert (out["value_1"], out["level_1"], out["sentence_1"]) == (rows["note"][0], None, "the words in note")
