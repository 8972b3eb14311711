"""Warnings about the training data."""

import numpy as np
import pytest

import metricfit
from metricfit._learners.linear import family
from tests.tables import auc_on, gaussian, linear, noted


@pytest.mark.expects("leak")
@pytest.mark.parametrize(
    "leak", [lambda y: y, lambda y: np.where(y, "paid", "open"), lambda y: y.where(y > 0)]
)
def test_a_leaking_column(leak):
    frame = gaussian(600)
    frame["outcome"] = leak(frame["y"])
    model = metricfit.fit(frame, target="y")
    assert auc_on(model, frame) == 1 and noted(model, "leak", '"outcome"')


@pytest.mark.expects("leak")
def test_a_long_name_is_given_whole_so_that_it_can_be_ignored():
    name, frame = "whether_the_loan_was_in_the_end_written_off_" * 2, gaussian(600)
    assert noted(linear(frame.assign(**{name: frame.y})), "leak", f'"{name}"')


@pytest.mark.expects("solver")
def test_fit_never_advises_an_option_that_only_the_estimators_have(monkeypatch):
    def stalled(*arguments, **options):
        return solve(*arguments, **options).warn_unless(converged=False)

    solve = family.solve_exact
    monkeypatch.setattr(family, "solve_exact", stalled)
    model = linear(gaussian(600), solver="exact")
    assert noted(model, "stopped before", "--model") and not noted(model, "alpha")


def test_categories_that_look_alike_are_named():
    frame = gaussian(600).assign(shop=["north", "north.", "south"] * 200, kind=["a", "None", ""] * 200)
    assert noted(linear(frame), '"shop"', '"north."', "kept apart") and not noted(linear(frame), '"none"')
