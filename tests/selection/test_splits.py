"""No reported figure may come from a row that its model trained on."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import metricfit
from metricfit._fit.search import BlendSearch
from metricfit._fit.trials import Trials
from metricfit._sampling import Split, deal
from tests.tables import gaussian, linear, piped


def test_a_split_that_scores_its_own_rows_cannot_be_made():
    with pytest.raises(ValueError, match="rows that it trains on"):
        Split(np.array([True, True, False]), np.array([1, 2]), frozenset([0]))


def test_dealing_is_even_within_each_run_and_over_all():
    runs = np.split(np.random.default_rng(0).permutation(40)[:37], [8])
    fold = deal(runs, 5, 40)
    assert np.bincount(fold).tolist() == [8, 8, 7, 7, 7, 3]
    assert all(np.ptp(np.bincount(fold[run])) <= 1 for run in runs)


CANARIES = 30


def with_canaries(rows, groups, timed, seed):
    """A canary column is set in one row alone, so it gets a weight only if the model trained on that row."""
    rng, frame = np.random.default_rng([seed, 1]), gaussian(rows, seed, columns=3, share=0.3)
    if groups:
        frame["g"] = rng.integers(groups, size=rows)
    if timed:
        frame["t"] = frame["g"] + rng.random(rows) if groups else rng.random(rows)
    for number, row in enumerate(rng.choice(rows, CANARIES, replace=False)):
        frame[f"canary{number}"] = (frame.index == row).astype(float)
    return frame


def searches_of(frame, **options):
    """Fit, and return every trial as its split and its scorer, with the training set and the result."""
    seen, trainings = [], []
    finish, start = Trials.finish, BlendSearch.__init__

    def keeping(trials, *arguments):
        trials._keep_scorers = True
        count = finish(trials, *arguments)
        seen[:] = [(split, trial) for e in trials.entries for split, trial in zip(trials.splits, e.trials)]
        return count

    def noting(search, training, *arguments):
        trainings.append(training)
        start(search, training, *arguments)

    with patch.object(Trials, "finish", keeping), patch.object(BlendSearch, "__init__", noting):
        result = linear(frame, **options).summary
    return seen, trainings[0], result


@pytest.mark.expects("few-windows")
@pytest.mark.parametrize(
    "learner",
    [
        {},
        {"solver": "opauc"},
        {"solver": "1pmb", "metric": "pauc@0.5"},
        {"model": "additive", "solver": "exact"},
    ],
    ids=str,
)
@pytest.mark.parametrize("groups", [0, 2, 3, 40])
@settings(max_examples=8)
@given(
    rows=st.sampled_from([9000, 7000, 600]),
    timed=st.booleans(),
    pipe=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_no_figure_comes_from_a_row_that_its_model_trained_on(learner, rows, groups, timed, pipe, seed):
    frame = with_canaries(rows, groups, timed, seed)
    roles = {"group": "g"} if groups else {}
    roles |= {"time": "t"} if timed else {}
    try:
        trials, training, result = searches_of(
            piped(frame, 1000) if pipe else frame, memory="10kB", seed=seed, **roles, **learner
        )
    except metricfit.InputError as error:
        assert timed and groups and "late rows of groups not seen earlier" in str(error)
        return
    data, felt = training.data, 0
    canaries = data.rows.numbers[:, 3:] != 0
    assert result["held_out"]["rows"] == sum(len(split.test) for split in {split for split, _ in trials})
    for split, trial in trials:
        if groups:
            assert not set(data.group[split.test]) & set(data.group[split.train])
        if timed:
            assert data.time[split.test].min() > data.time[split.train].max()
        weights = trial.scorer(0).coef[3 : 3 + CANARIES]
        assert not weights[canaries[split.test].any(axis=0)].any()
        felt += np.count_nonzero(weights[canaries[split.train].any(axis=0)])
    assert felt  # Or the canaries could not have told.


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize("family", ["kernel", "knn", "trees"])
@pytest.mark.parametrize(("rows", "groups"), [(500, 0), (7000, 0), (7000, 3)])
def test_no_held_out_row_is_a_landmark_a_neighbour_or_in_a_leaf(family, rows, groups, monkeypatch):
    monkeypatch.setattr("metricfit._features.basis._AVERAGED", 1)  # So that a landmark shows its row.
    frame = gaussian(rows, columns=2).assign(**({"g": np.arange(rows) % groups} if groups else {}))
    options = {"model": family, "solver": "exact" if family == "kernel" else "auto", "memory": "10kB"}
    trials, training, _ = searches_of(frame, **options, **({"group": "g"} if groups else {}))
    for split, trial in trials:
        scorer = trial.scorer(0)
        if family == "trees":
            trees = scorer.forest.trees
            assert trees.counts[: int(trees.sizes[0]) + 1].sum() <= rows - len(split.test)
            continue
        design, points = (
            (scorer.design, scorer.points)
            if family == "knn"
            else (scorer.basis.design, scorer.basis.landmarks.points)
        )
        held = {row.tobytes() for row in points}
        assert held <= {
            row.tobytes() for row in design.matrix(training.data.rows[np.flatnonzero(split.train)])
        }


def test_past_memory_groups_that_hash_to_one_fold_are_dealt_again():
    frame = gaussian(7000, columns=2).assign(site=np.arange(7000) % 2)
    for seed in range(12):
        assert linear(frame, group="site", memory="10kB", seed=seed).summary["held_out"]["rows"] == 5000


@pytest.mark.expects("few-rows")
def test_a_few_groups_never_share_one_fold():
    frame = gaussian(120)
    for first in range(25, 35):
        model = linear(frame.assign(site=first + np.arange(120) % 2), group="site")
        assert model.summary["held_out"]["rows"] == 120
    model = linear(frame.assign(site=np.arange(120) % 5), group="site")
    assert model.summary["held_out"]["method"] == "5-fold cross-validation"


def test_a_split_without_both_classes_is_refused():
    frame = gaussian(500).sort_values("y").assign(when=np.arange(500) / 7)
    with pytest.raises(
        metricfit.InputError, match="With --time, there is no time such that the rows held out"
    ):
        linear(frame, time="when")
    with pytest.raises(metricfit.InputError, match="With --group"):
        linear(frame.assign(firm="one"), group="firm")
