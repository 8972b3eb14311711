"""Numbers and dates must not depend on their neighbours, which decide how fast a path they take."""

import random

import numpy as np

from fuzz.runner import mutated, run
from metricfit._io import arrow, dates, numbers, rules, words
from metricfit._io.schema import DateRule, NumberRule

NUMBERS = ["12", "-0.5", "1,234.5", "1.234,5", "1 234", "$1,200", "(3.5)", "4-", "5%", "1e-3", "7 kg", "1:30"]
NUMBERS += ["<0.2", "3+", "1.234", "£41,250", "12,-", "$1.2M", "Rp 15.000"]
DATES = ["2024-02-29", "2024-01-31T10:00:00Z", "31/01/2024 9:05 pm", "Jan 5, 2024", "1.2.24", "2024-03 "]
DATES += ["05MAR47:13:45:00", "2021-01-01-13.45.00.000000", "Jan-21", "03/2024", "2024Q1", "45000"]
DATES += ["20240131 134510", "2024년 1월 31일 오후 1시", "31. März 2024", "31/01/2024 13h45"]
TOKENS = [token.encode() for token in [*".,-+eE 0159%()$€/:Tz'−２٣²\0\n", "inf", "nan", "999", "+01:00"]]


def _cells(rng: random.Random, seeds: list[str]) -> list[str]:
    return [mutated(rng, rng.choice(seeds).encode(), TOKENS).decode(errors="ignore") for _ in range(8)]


def _check_numbers(cells: list[str], rule: NumberRule) -> None:
    together = numbers.parse(arrow.strings(cells), rule, ()).values
    for cell, value in zip(cells, together):
        alone = numbers.parse(arrow.strings([cell]), rule, ()).values[0]
        assert np.array_equal(alone, value, equal_nan=True), (cell, alone, value)
        reading = numbers.read(cell)
        if reading and not reading.percent and not reading.unit:
            wanted = reading.comma if rule.decimal == "," else reading.point
            assert value in (reading.point, reading.comma) if wanted is None else value == wanted, cell


def _check_dates(cells: list[str], rule: DateRule) -> None:
    together = dates.parse(arrow.strings(cells), rule, ()).values
    for cell, value in zip(cells, together):
        alone = dates.parse(arrow.strings([cell]), rule, ()).values[0]
        assert np.allclose(alone, value, rtol=0, atol=1e-4, equal_nan=True), (cell, alone, value)


def case(rng: random.Random) -> None:
    cells = _cells(rng, rng.choice([NUMBERS, NUMBERS, DATES]))
    _check_numbers(cells, NumberRule(rng.choice([None, ".", ","])))
    _check_dates(cells, DateRule(rng.choice(["dmy", "mdy"]), rng.choice([1930, 1969])))
    rules.kind_of("column", arrow.strings(cells), ())
    for cell in cells:
        assert words.normalise(f" {cell.swapcase()} ") == words.normalise(cell), cell


if __name__ == "__main__":
    run(case)
