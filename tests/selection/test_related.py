"""Copies, near copies and a person's rows are held out together. Labels are noise, so the AUC is one half."""

import numpy as np
import pandas as pd
import pytest

import metricfit
from tests.tables import auc_on, gaussian, linear, piped

IDENTICAL, NEAR = "(identical rows)", "(nearly identical rows)"
pytestmark = pytest.mark.usefixtures("short_trees")


def noise(rows, seed=0):
    return gaussian(rows, seed, gap=0, share=0.3).round(3)


def twice(rows):
    return pd.concat([noise(rows // 2)] * 2, ignore_index=True)


def drawn(rows, columns=1):
    return np.random.default_rng(1).normal(size=(columns, rows))


def oversampled(rows):
    frame = noise(rows // 2)
    return pd.concat([frame, *[frame[frame.y == 1]] * 4], ignore_index=True)


def visits(rows, name="patient_id", spell="P{}".format):
    """Every person comes once before any comes again, and only their number and one column are fixed."""
    person, frame = np.arange(rows) % (rows // 3), noise(rows)
    return frame.assign(
        x0=frame.x0.to_numpy()[person], y=frame.y.to_numpy()[person], **{name: list(map(spell, person))}
    )


def with_guests(rows):
    frame = visits(rows)
    return pd.concat(
        [frame, noise(rows, 3).assign(patient_id=["guest", None] * (rows // 2))], ignore_index=True
    )


def same_remark(rows):
    words = np.random.default_rng(2).integers(3000, size=(rows // 2, 8)).astype(str)
    return noise(rows).assign(
        y=twice(rows).y, remark=[" ".join(np.char.add("w", some)) for some in words] * 2
    )


RELATED = {
    "exported twice": (twice, {}, [IDENTICAL]),
    "oversampled": (oversampled, {}, [IDENTICAL]),
    "one column differs": (lambda rows: twice(rows).assign(extra=drawn(rows)[0]), {}, [NEAR]),
    "most columns differ": (
        lambda rows: twice(rows).assign(**dict(zip("abcdef", drawn(rows, 6)))),
        {},
        [NEAR],
    ),
    "jittered": (lambda rows: twice(rows) + 0.005 * drawn(rows, 6).T * [1, 1, 1, 1, 1, 0], {}, [NEAR]),
    "one remark": (same_remark, {}, [NEAR]),
    "patients": (visits, {}, ["patient_id"]),
    "emails": (lambda rows: visits(rows, "contact", "p{}@mail.example".format), {}, ["contact"]),
    "a repeated --id": (lambda rows: visits(rows, "case"), {"id": "case"}, ["case"]),
    "patients and guests": (with_guests, {}, ["patient_id"]),
}


def assert_at_chance(model, together):
    figure = model.summary["metrics"]["auc"]
    assert model.summary["held_out"]["together"] == together
    assert figure["low"] < 0.51 and figure["value"] < 0.56


@pytest.mark.parametrize("case", RELATED)
def test_related_rows_add_no_optimism(case):
    table, options, together = RELATED[case]
    model = metricfit.fit(table(3000), target="y", model="trees", **options)
    assert_at_chance(model, together)
    assert together[0].strip("()") in model.summary["held_out"]["method"]


@pytest.mark.parametrize("through", [pd.DataFrame, piped])
@pytest.mark.parametrize(
    ("case", "every_row"),
    [("exported twice", True), ("patients and guests", True), ("one column differs", False)],
)
def test_they_stay_together_past_memory(case, every_row, through):
    table, _, together = RELATED[case]
    model = metricfit.fit(through(table(18_000)), target="y", model="trees", memory="200kB")
    assert_at_chance(model, together)
    assert any("learned from every row" in note for note in model.summary["notes"]) == every_row


def test_the_linear_model_of_copies_is_the_same_in_any_memory():
    frame = pd.concat([gaussian(9000)] * 2)
    whole, small = (linear(frame, solver="exact", memory=memory) for memory in ("1GB", "100kB"))
    assert small.summary["held_out"]["together"] == [IDENTICAL] and small.summary["passes"] == 2
    assert np.corrcoef(whole.decision_function(frame), small.decision_function(frame))[0, 1] > 0.9999


def test_people_without_an_id_are_known_by_their_measurements():
    person, (cells, risk) = np.arange(4000) % 100, np.split(drawn(100, 4), [3])
    frame = noise(4000).assign(**dict(zip("abc", cells[:, person])), y=drawn(4000)[0] + risk[0, person] > 0.5)
    assert linear(frame, solver="exact").summary["held_out"]["together"] == [NEAR]


def test_a_remembered_person_is_not_held_out_as_a_near_copy():
    frame = twice(3000).assign(extra=drawn(3000)[0], customer_id=np.arange(3000) % 1500)
    assert linear(frame, solver="exact", remember="customer_id").summary["held_out"]["together"] == []


def test_an_id_that_repeats_only_after_the_first_rows_is_found():
    model = linear(visits(36_000, "record", int).assign(x0=drawn(36_000)[0]), solver="exact")
    assert model.summary["held_out"]["together"] == ["record"]


def test_people_and_copies_under_new_numbers_are_joined():
    frame = visits(1500)
    frame = pd.concat([frame, frame.assign(patient_id="Q" + frame.patient_id)])
    assert_at_chance(metricfit.fit(frame, target="y", model="trees"), ["patient_id", IDENTICAL])


def test_a_backtest_scores_no_near_copy_of_a_row_that_it_trained_on():
    rng = np.random.default_rng(0)
    frame = twice(6000).assign(
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=6000), "D")
    )
    late = (frame.day > "2024-08-01").to_numpy().reshape(2, -1).any(axis=0)
    frame["y"] = np.tile(rng.random(3000) < np.where(late, 0.5, 0.2), 2)
    model = metricfit.fit(frame, target="y", model="trees")
    assert model.summary["backtest"] and model.summary["held_out"]["together"] == [NEAR]
    aucs, rows = zip(*((each["metrics"]["auc"]["value"], each["rows"]) for each in model.summary["backtest"]))
    assert np.average(aucs, weights=rows) < 0.57 and sum(rows) < 1500


def test_people_who_each_come_for_a_few_days_are_no_change_in_time():
    frame = visits(6000)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        np.arange(6000) % 2000 / 5 + np.arange(6000) // 2000, "D"
    )
    assert_at_chance(metricfit.fit(frame.assign(day=day), target="y", model="trees"), ["patient_id"])


def small_categories(y):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 4, (3000, 4)), columns=list("abcd"))
    return frame.assign(y=y(frame))


def of_shops():
    shop, (place, risk) = np.arange(3000) % 150, np.split(drawn(150, 4), [3])
    frame = gaussian(3000).assign(shop=list(map("s{}".format, shop)), **dict(zip("abc", place[:, shop])))
    return frame.assign(y=drawn(3000)[0] + risk[0, shop] > 1)


UNRELATED = {
    "clean": lambda: gaussian(3000),
    "few categories": lambda: small_categories(lambda t: t.a + drawn(3000)[0] > 3),
    "few categories and a rule": lambda: small_categories(lambda t: t.a + t.b > 4),
    "many blank rows": lambda: gaussian(3000).mul(np.arange(3000) % 5 > 0, axis=0),
    "a counter in each file": lambda: gaussian(3000).assign(line=np.arange(3000) % 1500),
    "shops with their measurements": of_shops,
}


@pytest.mark.parametrize("case", UNRELATED)
def test_rows_that_agree_by_chance_or_by_a_code_of_things_are_not_related(case):
    held_out = linear(UNRELATED[case](), solver="exact").summary["held_out"]
    assert held_out["together"] == [] and held_out["method"] == "5-fold cross-validation"


@pytest.mark.expects("noise-upper-bound", "noise-unproven")
@pytest.mark.parametrize("column", ["customer", "pulse"])
def test_audit_lets_no_row_vouch_for_its_relatives(column):
    frame, person = gaussian(500, gap=0), np.arange(2500) % 500
    wrong = np.arange(500) % 10 == 0
    frame = frame.assign(y=(frame.x0 > 0) ^ wrong).iloc[person]
    found = metricfit.audit(
        frame.assign(**{column: person if column == "customer" else drawn(2500)[0]}), target="y"
    )
    assert min(found.tau_pos.high, found.tau_neg.high) > 0.08
    assert np.mean([wrong[person[suspect["row"] - 1]] for suspect in found.suspects]) > 0.9


def test_a_few_heavy_rows_past_memory_are_all_in_the_sample():
    def table(seed, rows):
        frame = gaussian(rows, seed).assign(w=np.where(np.arange(rows) % 200 == 7, 2000.0, 1.0))
        return frame.assign(x0=np.where(frame.w > 1, frame.x0 - 3 * frame.y, frame.x0))

    frame = table(0, 40_000)
    small, whole = (linear(frame, weight="w", memory=size) for size in ("100kB", "1GB"))
    assert small.summary["held_out"]["rows"] < 6000
    ours, theirs = (model.summary["metrics"]["auc"] for model in (small, whole))
    assert ours == pytest.approx(theirs, abs=0.02)
    assert auc_on(small, table(1, 40_000).query("w > 1")) > 0.85
