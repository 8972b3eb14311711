"""Simulated payments, whose fraud shows only in their history."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import metricfit

START, DAYS, TRAINED = pd.Timestamp("2024-03-01"), 40, 32
ROLES = {"target": "fraud", "id": "tx", "time": "at", "entity": ["card", "shop"], "label_delay": "2d"}
ROLES |= {"window": ["1d", "4d"]}


@cache
def payments(rows=8_000, seed=0):
    """Shops are robbed for ten days at a time, and a stolen card pays five times its usual amount."""
    rng = np.random.default_rng(seed)
    hours = np.sort(rng.integers(DAYS * 24, size=rows))  # So that many share their time.
    card, shop = rng.integers(120, size=rows), rng.integers(60, size=rows)
    robbed = (hours / 24 - rng.uniform(0, 150, 60)[shop]) % 150 < 10
    stolen = rng.random(rows) < 0.03
    amount = rng.lognormal(3, 1, 120)[card] * rng.uniform(0.7, 1.3, rows) * np.where(stolen, 5, 1)
    return pd.DataFrame(
        {
            "tx": [f"tx-{n}" for n in range(rows)],
            "at": START + pd.to_timedelta(hours, "h"),
            "card": [f"c{n}" for n in card],
            "shop": shop,
            "amount": amount.round(2),
            "fraud": (stolen | (robbed & (rng.random(rows) < 0.7))).astype(int),
        }
    )


def split():
    """The past, and the rows after it."""
    table = payments()
    early = table["at"] < START + pd.Timedelta(days=TRAINED)
    return table[early].copy(), table[~early].reset_index(drop=True)


def quietly(work, *arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", metricfit.DataWarning)
        return work(*arguments, **keywords)


@cache
def model():
    return quietly(
        metricfit.fit, split()[0], **ROLES, metric="prec@10", per="day", unit="card", effort="quick"
    )


def added(fitted, data, **options):
    """The history columns that a model gives some rows."""
    names = [name for table in fitted.info()["history"] for name in table["columns"]]
    return quietly(fitted.explain, data, top=0, keep=names, **options).select(names).to_pandas()
