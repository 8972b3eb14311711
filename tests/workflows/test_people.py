"""Columns that name people only keep rows together, unless --remember asks for more."""

import numpy as np
import pytest

import metricfit
from tests.tables import auc_on, found, gaussian, linear, piped


def card(number):
    digits = f"4{number * 7919:014}"
    total = sum(sum(divmod(int(digit) * (2 - at % 2), 10)) for at, digit in enumerate(digits))
    return f"{digits}{-total % 10}"


@pytest.mark.parametrize(
    ("name", "spell", "is_person"),
    [
        ("contact", "p{}@mail.example".format, True),
        ("reach", "+44 20 7946 {:04}".format, True),
        ("reach", "(415) 555-{:04}".format, True),
        ("paid_with", card, True),
        ("paid_with", "411111******{:04}".format, True),
        ("CustomerID", int, True),
        ("billing_account_no", "A{}".format, True),
        ("patient", int, True),
        ("Last Name", "Lee{}".format, True),
        ("mobile", lambda n: 7_700_900_000 + n, True),
        ("customer_code", "C{}".format, True),
        ("customer_id_x", int, True),
        ("buyer_id", int, True),
        ("Name of patient", "Lee{}".format, True),
        ("phone_2", lambda n: 7_700_900_000 + n, True),
        ("card_code", lambda n: "MNPSU"[n % 5], False),
        ("shop_id", int, False),
        ("shop_name", "Corner {}".format, False),
        ("customer_age", int, False),
        ("months_as_member", int, False),
        ("phone", int, False),
        ("customer", lambda n: ["new", "returning"][n % 2], False),
        ("barcode", lambda n: str(4_006_381_333_000_000 + n), False),
        ("account", lambda n: n + 0.25, False),
    ],
)
def test_which_columns_name_people(name, spell, is_person):
    model = linear(gaussian(600).assign(**{name: [spell(n % 60) for n in range(600)]}), solver="exact")
    assert [finding["columns"] for finding in found(model, "people")] == [[name]] * is_person
    assert model.summary["held_out"]["together"] == [name] * is_person
    assert any(name in names for names in model.info()["columns"].values()) != is_person


def regulars(seed, rows=6000):
    rng, risk = np.random.default_rng(seed), 1.5 * np.random.default_rng(9).normal(size=500)
    person, frame = rng.integers(500, size=rows), gaussian(rows, seed + 5, gap=0)
    return frame.assign(customer_id=person, y=rng.logistic(size=rows) < frame.x0 + risk[person] - 1)


@pytest.mark.usefixtures("short_trees")
def test_remember_learns_a_person_and_gains_what_was_foretold():
    frame, fresh = regulars(0), regulars(1)
    plain = metricfit.fit(frame, target="y", types={"customer_id": "category"})
    personal = metricfit.fit(frame, target="y", remember="Customer ID")
    assert (
        plain.decision_function(fresh.drop(columns="customer_id")) == plain.decision_function(fresh)
    ).all()
    assert not plain.info()["personal_data"] and personal.info()["personal_data"]
    assert found(personal, "personal-data") and not personal.summary["held_out"]["together"]
    foretold = float(found(plain, "people")[0]["message"].split("about ")[1].split()[0])
    assert (
        auc_on(personal, fresh) - auc_on(plain, fresh) == pytest.approx(foretold, abs=0.02)
        and foretold > 0.08
    )


def test_a_file_without_a_header_gives_no_address_away(tmp_path):
    frame = gaussian(600).assign(mail=[f"p{n % 60}@mail.example" for n in range(600)])
    frame[["y", "x0", "mail"]].astype({"y": int}).to_csv(tmp_path / "t.csv", header=False, index=False)
    model = metricfit.fit(tmp_path / "t.csv", target="column1", header_row=0, model="linear")
    assert model.summary["held_out"]["together"] == ["column3"]
    assert len(model.predict(tmp_path / "t.csv", header_row=0)) == 600


def test_people_who_come_only_after_many_blank_rows_are_not_learned(monkeypatch):
    monkeypatch.setattr("metricfit._io.options.BLANK_BLOCKS", 0)
    frame = regulars(0, 24_000)
    model = linear(piped(frame.assign(customer_id=frame.customer_id.where(frame.index >= 21_000))))
    assert found(model, "people")[0]["columns"] == ["customer_id"]
    assert len(model.predict(frame.drop(columns="customer_id"))) == 24_000


@pytest.mark.parametrize(("name", "each"), [("patient_id", 11_000), ("patient", 2_000)])
def test_a_long_table_that_is_sorted_by_person_shows_few_at_first(name, each):
    model = linear(gaussian(8 * each, columns=2).assign(**{name: np.arange(8 * each) // each}))
    assert model.summary["held_out"]["together"] == [name]


def test_a_report_names_none_of_the_few_people_who_have_segments_of_their_own(tmp_path):
    who = [f"Lee{n % 4 if n % 2 else n}" for n in range(1000)]
    metricfit.evaluate(
        gaussian(1000).assign(patient=who), scores="x0", target="y", by="patient", report=tmp_path / "r.html"
    )
    assert "Lee" not in (tmp_path / "r.html").read_text()


def test_a_remembered_person_is_learned_beside_their_address_and_a_remembered_thing_parts_nobody():
    frame = regulars(0).assign(email=lambda rows: rows.customer_id.map("p{}@mail.example".format))
    alone, beside = (linear(rows, remember="customer_id") for rows in (frame.drop(columns="email"), frame))
    assert beside.summary["metrics"] == alone.summary["metrics"]
    of_things = linear(frame.assign(account=frame.customer_id % 30), remember="account")
    assert of_things.summary["held_out"]["together"] == ["customer_id"]


@pytest.mark.parametrize("options", [{}, {"time": "day"}])
def test_evaluate_and_adjust_know_the_people_of_training(options):
    model = linear(regulars(0).assign(day=np.arange(6000) / 7), ignore="day", **options)
    fresh = regulars(1, 30_000).query("customer_id < 60")
    named = model.evaluate(fresh, group="customer_id")["metrics"]["auc"]
    assert model.evaluate(fresh)["metrics"]["auc"] == named
    adjusted = model.adjust(fresh, recalibrate=True)
    assert adjusted.evaluate(fresh)["metrics"]["auc"] == named
    assert adjusted.summary["metrics"]["auc"] == pytest.approx(named, abs=0.005)


def test_what_cannot_be_remembered_or_learned_is_refused():
    frame = regulars(0, 600)
    with pytest.raises(metricfit.InputError, match="cannot have another role"):
        linear(frame, remember="customer_id", group="customer_id")
    with pytest.raises(metricfit.InputError, match=r"no column is left.*--remember"):
        linear(frame[["customer_id", "y"]])


@pytest.mark.parametrize("options", [{"effort": "best"}, {"noise": "0.1,0.05"}])
def test_no_family_that_holds_rows_is_tried_unasked(options):
    frame = gaussian(300, share=0.5)
    names = [each["name"] for each in metricfit.fit(frame, target="y", **options).summary["candidates"]]
    assert names and not any("knn" in name for name in names)
    assert metricfit.fit(frame, target="y", model="knn").info()["personal_data"]
