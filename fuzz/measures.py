"""Any text is refused, or is a measure or a threshold rule whose own spelling reads back the same."""

import math
import random
from contextlib import suppress

from fuzz.runner import mutated, run
from metricfit import InputError
from metricfit.metrics._measure import parse_measure
from metricfit.metrics._thresholds import parse_rule
from metricfit.noise._rates import parse_rates

SPELLINGS = [
    *(
        "auc",
        "ap",
        "pauc@0.05",
        "PAUC@5%",
        "recall@fpr=0.01",
        "recall@precision=90%",
        "prec@500",
        "prec@0.02",
    ),
    *(
        "ks",
        "gini",
        "lift@5%",
        "prbep",
        "f1",
        "f0.5",
        "accuracy",
        "top=2%",
        "fpr=1%",
        "recall=0.8",
        "cost=1:20",
        "auto,0",
        "0.1,0.2",
    ),
]
TOKENS = [token.encode() for token in [*"@=%.,:-+eE 0159_٣²\0", "inf", "nan", "e308", "e-320", "e999"]]


def case(rng: random.Random) -> None:
    text = mutated(rng, rng.choice(SPELLINGS).encode(), TOKENS).decode(errors="ignore")
    measure = rule = None
    with suppress(InputError):
        measure = parse_measure(text)
    with suppress(InputError):
        rule = parse_rule(text)
    with suppress(InputError):
        assert all(rate is None or 0 <= rate < 1 for rate in parse_rates(text)), text
    if measure is not None:
        assert measure.value is None or (math.isfinite(measure.value) and measure.value >= 0), text
        assert parse_measure(measure.key) == parse_measure(measure.key.upper()) == measure, text
    if rule is not None:
        assert parse_rule(rule.text) == rule, text


if __name__ == "__main__":
    run(case)
