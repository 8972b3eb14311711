"""Columns that name people only keep rows together, unless --remember asks for more."""

import numpy as np
import pytest

import metricfit
from tests.tables import auc_on, found, gaussian, linear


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
    assert names and not any("knn" in name or "kernel" in name for name in names)
    assert metricfit.fit(frame, target="y", model="knn").info()["personal_data"]
