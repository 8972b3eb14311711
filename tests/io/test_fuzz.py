"""The fuzzers' own cases, on fixed seeds."""

import random

import pytest

from fuzz import cells, dialect, libsvm, measures


@pytest.mark.parametrize("fuzzer, count", [(libsvm, 500), (cells, 200), (dialect, 60), (measures, 3000)])
def test_seeded_cases(fuzzer, count):
    for seed in range(count):
        fuzzer.case(random.Random(seed))
