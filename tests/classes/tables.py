"""Tables of many classes and of many labels."""

import numpy as np
import pandas as pd

import metricfit

KINDS = np.array(["none", "card", "wire", "it's"])


def payments(rows, seed=0, shares=(0.7, 0.15, 0.1, 0.05)):
    """Four overlapping classes. Each but the first shows in a column of its own."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(4, rows, p=shares)
    shop = np.where(
        (kind == 2) & (rng.random(rows) < 0.4), "web", rng.choice(["north", "south", "web"], rows)
    )
    numbers = {name: rng.normal(2.0 * (kind == at)) for at, name in enumerate("abc", 1)}
    return pd.DataFrame(numbers | {"shop": shop, "kind": KINDS[kind]})


def tagged(rows, seed=0):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, rows))
    tags = {"tag_a": 2 * a, "tag_b": 2 * b - 3, "tag_c": a + c - 1}
    return pd.DataFrame({"a": a, "b": b, "c": c} | {k: 1 * (rng.logistic(v) > 0) for k, v in tags.items()})


def linear(rows, **options):
    target = {} if "targets" in options else {"target": "kind"}
    return metricfit.fit(rows, model="linear", **target | options)


def codes(result):
    return {finding["code"] for finding in result["findings"] if finding["level"] == "warning"}
