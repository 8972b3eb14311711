"""`events`: related tables, seen only before each row's time."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import metricfit
from metricfit import InputError
from tests.events.payments import added, quietly

ROLES = {"target": "left", "time": "snapshot", "entity": "customer", "model": "linear", "effort": "quick"}


@cache
def tables():
    """Customers who buy little and complain much leave. The snapshots are at the ends of months."""
    rng = np.random.default_rng(0)
    loyalty = rng.normal(size=300)

    def events(rates):
        who = np.repeat(np.arange(300), rng.poisson(rates))
        return who, pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(500 * 24, size=len(who)), "h")

    who, when = events(12 * np.exp(loyalty / 2))
    orders = pd.DataFrame({"Customer": who, "paid_at": when, "total": rng.normal(20, 20, len(who)).round(2)})
    orders["product_id"] = rng.integers(9, size=len(who))
    orders.loc[::7, ["total", "product_id"]] = np.nan
    who, when = events(3 * np.exp(-loyalty / 2))
    tickets = pd.DataFrame({"customer": who, "opened": when.normalize()})
    ends = pd.date_range("2023-10-31", periods=6, freq="ME") + pd.Timedelta(hours=9)
    rows = pd.DataFrame([(c, end) for end in ends for c in range(301)], columns=["customer", "snapshot"])
    rows["left"] = (rng.normal(size=len(rows)) - 1.5 * np.append(loyalty, 0)[rows["customer"]] > 1).astype(
        int
    )
    return rows[:-602], rows[-602:].reset_index(drop=True), {"orders": orders, "tickets": tickets}


@cache
def model():
    rows, _, events = tables()
    return quietly(metricfit.fit, rows, **ROLES, events=events, window=["10d", "1mo", "6mo"])


def test_the_columns_are_those_of_a_loop():
    _, later, events = tables()
    found, orders, tickets = added(model(), later, events=events), *events.values()
    for at in range(0, len(later), 7):
        customer, now, row = later["customer"][at], later["snapshot"][at], found.iloc[at]
        ours = orders[(orders["Customer"] == customer) & (orders["paid_at"] < now)]
        for window, length in {"10d": {"days": 10}, "1mo": {"months": 1}, "6mo": {"months": 6}}.items():
            inside = ours[ours["paid_at"] >= now - pd.DateOffset(**length)]
            names = ["count", "total_sum", "total_mean", "product_id_distinct"]
            expected = [
                len(inside),
                inside["total"].sum(),
                inside["total"].mean(),
                inside["product_id"].nunique(),
            ]
            np.testing.assert_allclose(
                [row[f"orders_{name}_{window}"] for name in names], expected, 1e-6, 1e-9
            )
        ages = (now - inside["paid_at"]).dt.total_seconds()
        since = [row["orders_seconds_since_last"], row["orders_seconds_since_first"]]
        np.testing.assert_array_equal(since, [ages.min(), ages.max()])
        # A ticket of the same day may be of a later hour.
        days = (now.normalize() - tickets["opened"][tickets["customer"] == customer]).dt.days
        assert row["tickets_count_10d"] == days.between(1, 10).sum()


def test_one_command_learns_from_files(tmp_path):
    rows, later, events = tables()
    for name, table in events.items():
        table.to_csv(tmp_path / f"{name}.csv.gz", index=False)
    paths = [tmp_path / f"{name}.csv.gz" for name in events]
    fitted = quietly(metricfit.fit, rows, **ROLES, events=paths)
    scores = quietly(fitted.decision_function, later.drop(columns="left"), events=paths[::-1])
    assert roc_auc_score(later["left"], scores) > 0.8
    np.testing.assert_array_equal(
        quietly(fitted.decision_function, later, events=list(events.values())), scores
    )
    assert [(table["table"], table["past"]) for table in fitted.info()["history"]] == [
        ("orders", "365d"),
        ("tickets", "365d"),
    ]


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 2**31))
def test_no_later_event_changes_a_score(seed):
    (_, later, events), rng = tables(), np.random.default_rng(seed)
    later, changed = later[:301], {}
    for (name, table), time in zip(events.items(), ["paid_at", "opened"]):
        now = later["snapshot"][0] if name == "orders" else later["snapshot"][0].normalize()
        new = table.sample(500, random_state=rng).assign(
            **{time: now + pd.to_timedelta(rng.integers(3, size=500), "D")}
        )
        changed[name] = pd.concat([new, table[table[time] < now]])
    before, after = (quietly(model().decision_function, later, events=each) for each in (events, changed))
    np.testing.assert_array_equal(after, before)


def test_a_related_table_lends_no_label_and_takes_its_own_options():
    rows, _, events = tables()
    orders = events["orders"].assign(left=1, shipped=lambda table: table["paid_at"], secret=2.5)
    with pytest.raises(InputError, match=r'any of "paid_at", "shipped".*--events-time'):
        metricfit.fit(rows, **ROLES, events=orders)
    options = {"events_time": "shipped", "ignore": "secret", "types": {"total": "category"}, "window": "1mo"}
    columns = quietly(metricfit.fit, rows, **ROLES, events=orders, **options).info()["history"][0]["columns"]
    assert columns[2:] == [
        f"events1_{name}_1mo" for name in ("count", "total_distinct", "product_id_distinct")
    ]


def test_tables_that_cannot_serve_are_refused():
    rows, later, events = tables()
    orders = events["orders"]
    for table, message in [
        (orders[["Customer", "total"]], "no column holds dates"),
        (orders.iloc[:, 1:], "joins on"),
    ]:
        with pytest.raises(InputError, match=message):
            metricfit.fit(rows, **ROLES, events=table)
    for given_events, message in [
        (None, 'trained with the events of "orders", "tickets"'),
        (events | {"orders": orders[orders["paid_at"] > "2024-01-01"]}, "looks back 6mo.*from 2023-08-29"),
        (events | {"orders": orders[orders["paid_at"] < "2023-10-01"]}, "none after about 2023-09-30"),
        (list(events.values())[::-1], "there is no column"),
    ]:
        with pytest.raises(InputError, match=message):
            model().predict(later, events=given_events)
    with pytest.raises(InputError, match="reads related tables"):
        model().live(later)


@pytest.mark.parametrize("column", ["total", "product_id"])
def test_an_emptied_column_of_the_events_is_refused(column):
    _, later, events = tables()
    with pytest.raises(InputError, match=f'In --events "orders", no event has a value in "{column}"'):
        model().decision_function(
            later, events=events | {"orders": events["orders"].assign(**{column: None})}
        )
