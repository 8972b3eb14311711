"""Synthetic tables for the tests of `fit`."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import metricfit


def gaussian(rows, seed=0, *, columns=5, share=0.2, gap=0.6):
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < share).astype(int)
    X = rng.normal(size=(rows, columns)) + gap * y[:, None] * np.linspace(1.5, 0.2, columns)
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(columns)]).assign(y=y)


def mixed(rows, seed=0):
    """Numbers with gaps, a category and a date. The label depends on a bend and on a product."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, rows))
    shop = rng.choice(["north", "south", "east", "web"], rows)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), "D")
    log_odds = -3.5 + a + 1.2 * np.abs(b) + 1.5 * a * c + 1.5 * (shop == "web") + (day.day_of_week > 4)
    y = (rng.random(rows) < 1 / (1 + np.exp(-log_odds))).astype(int)
    c[rng.random(rows) < 0.05] = np.nan
    return pd.DataFrame({"a": a, "b": b, "c": c, "shop": shop, "day": day, "y": y})


def linear(data, **options):
    return metricfit.fit(data, **{"target": "y", "model": "linear", **options})


def auc_on(model, frame):
    return roc_auc_score(frame["y"], model.decision_function(frame))


def noted(model, *words):
    return any(all(word in note for word in words) for note in model.summary["notes"])


def piped(frame, size=3000):
    return (frame[start : start + size] for start in range(0, len(frame), size))


def found(result, code):
    """The findings of one code, from a model or a result."""
    return [f for f in getattr(result, "summary", result)["findings"] if f["code"] == code]


def bookings(rows, seed=0, start=0, days=300):
    """A clinic's. A long wait, and a booking at night, make a patient miss the visit."""
    rng = np.random.default_rng(seed)
    wait, x = rng.exponential(12, rows).round(), rng.normal(size=rows)
    booked = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        np.sort(rng.uniform(start, start + days, rows)), "D"
    )
    y = rng.logistic(size=rows) < -3 + 0.08 * wait + 1.5 * (booked.hour < 5) + 0.5 * x
    visit = booked.floor("D") + pd.to_timedelta(wait, "D")
    return pd.DataFrame({"booked": booked.floor("min"), "visit": visit, "x": x, "y": y.astype(int)})


def missed_in_a_region(rows, seed=0):
    """Positives come in two kinds, and nine in ten of one kind are labelled negative."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, rows, p=[0.7, 0.15, 0.15])
    X = rng.normal(size=(rows, 3)) + 2.5 * np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]])[kind]
    y = (kind == 1) | ((kind == 2) & (rng.random(rows) < 0.1))
    return pd.DataFrame(X.round(3), columns=["a", "b", "c"]).assign(y=y.astype(int)), (kind > 0).astype(int)


def verified(frame, truth, share, seed=0):
    return frame.assign(
        v=np.where(np.random.default_rng([seed, 7]).random(len(frame)) < share, truth, np.nan)
    )


def loans(rows, seed=0, *, start="2024-01-01", days=360):
    """`rate`, `debt` and `grade` tell who defaults. `amount` and `noise` do not."""
    rng = np.random.default_rng(seed)
    rate, debt = rng.uniform(0.05, 0.25, rows).round(4), rng.lognormal(0, 0.5, rows).round(3)
    grade = rng.choice(["a", "b", "c"], rows, p=[0.6, 0.3, 0.1])
    risk = 12 * rate + 1.5 * np.log(debt) + 0.8 * (grade == "b") + 1.6 * (grade == "c") - 4.5
    day = pd.Timestamp(start) + pd.to_timedelta(np.sort(rng.integers(days, size=rows)), "D")
    cells = {"day": day, "rate": rate, "debt": debt, "grade": grade, "noise": rng.normal(size=rows)}
    amount = rng.lognormal(8, 1, rows).round()
    return pd.DataFrame(cells).assign(amount=amount, y=1 * (rng.logistic(size=rows) < risk))


def everything(rows, seed=0, *, text=False):
    """A column of each kind that an export carries, and with `text` two that are hashed."""
    rng, risk = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(2, 60))
    till, user, shop = rng.integers(60, size=rows), rng.integers(40, size=rows), rng.integers(5, size=rows)
    opened = pd.Timestamp("1969-06-01") + pd.to_timedelta(rng.integers(0, 60 * 365 * 86400, rows), "s")
    wait, amount = rng.exponential(10, rows), rng.lognormal(4, 1, rows).round(2)
    log_odds = risk[0, till] + risk[1, user] * (till % 2) + np.log(amount) / 2 + (shop == 1) + wait / 10 - 4
    frame = pd.DataFrame(
        {
            "amount": amount,
            "till": 7 * till,
            "user": [f"U{n}" for n in user],
            "shop": np.array(["North", "Web", "O'Neil; --", 'the "Über" shop', "ÉCOLE"])[shop],
            "opened": opened,
            "closed": opened + pd.to_timedelta(wait, "D").round("s"),
        }
    )
    y = rng.logistic(size=rows) < log_odds + (opened.hour < 6) + (opened.month > 9) + (opened.day_of_week > 4)
    frame = frame.mask(rng.random(frame.shape) < 0.04).assign(member=rng.random(rows) < 0.3 + 0.2 * y)
    if text:
        words = rng.choice([f"word{n}" for n in range(30)], (rows, 4))
        frame["remark"] = [
            " ".join(some) + " late" * int(bad and some[0] < "word2") for some, bad in zip(words, y)
        ]
        frame["device"] = [f"d{n}" for n in rng.integers(700, size=rows) * 2 + (y & (rng.random(rows) < 0.5))]
    return frame.assign(y=1 * y)


def shops(rows, seed=0, *, count=300, text=False):
    """Each shop has a risk of its own, which its number does not tell. `size` is a quantity."""
    rng = np.random.default_rng(seed)
    shop, size = rng.integers(count, size=rows), rng.integers(100, size=rows)
    risk = np.random.default_rng(99).normal(size=count) * 1.3
    y = (rng.logistic(size=rows) < risk[shop] + size / 50 - 2).astype(int)
    names = 10**12 + 3 * shop
    return pd.DataFrame({"shop_id": [f"s{name}" for name in names] if text else names, "size": size, "y": y})
