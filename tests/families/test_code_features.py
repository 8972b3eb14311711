"""Statistics of codes against a row-by-row loop, and what they must not see."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metricfit._data import target_encoder
from metricfit._data.sample import LabelledRows
from metricfit._data.target_encoder import CodeCounts, TargetEncoder
from metricfit._features import rows as values
from metricfit._features.rows import Rows
from metricfit._fit.timeline import windows
from metricfit._io import arrow
from metricfit._sampling import Split

WANTED = [(0,), (0, 1)]
CASES = {
    "seed": st.integers(0, 10**6),
    "timed": st.booleans(),
    "grouped": st.booleans(),
    "streamed": st.booleans(),
}
SEEDED = settings(max_examples=25, deadline=None, derandomize=True)


def labelled(seed, timed=False, grouped=False, count=150):
    rng = np.random.default_rng(seed)
    cells = Rows(
        np.empty((count, 0), np.float32),
        np.empty((count, 0), np.int32),
        None,
        rng.integers(-3, 5, (count, 2)),
    )
    group = rng.integers(60, size=count).astype(np.uint64) if grouped else None
    fold = (rng.integers(5, size=count) if group is None else group % np.uint64(5)).astype(np.uint8)
    time = rng.integers(-20, 40, count) * 0.5 if timed else None
    return LabelledRows(
        cells, rng.random(count) < 0.4, fold, rng.random(count), rng.integers(1, 4, count) * 1.0, time, group
    )


def in_pieces(rows, memory=2**30):
    """As two workers would count them, one of which is saved and loaded on the way."""
    first, second = CodeCounts(WANTED, memory), CodeCounts(WANTED, memory)
    order = np.arange(len(rows)) if rows.time is None else np.argsort(rows.time)
    for number, part in enumerate(np.array_split(order, 6)):
        (first if number < 4 else second).update(rows[part])
        first = CodeCounts.from_state(first.to_state())
    first.merge(second)
    return first


def features(rows, streamed, delay):
    counts = (
        in_pieces(rows)
        if streamed and (rows.time is None or rows.group is None)
        else CodeCounts.of(rows, WANTED, 2**30)
    )
    return TargetEncoder.of(counts, WANTED, rows, delay)


def first_split(rows, delay):
    if rows.time is None:
        return Split.without([2], rows.fold)
    return next(iter(windows(rows, rows.time, 3, delay=delay)), Split.whole(len(rows)))


def by_hand(rows, at, columns, known):
    same = known & (rows.rows.values[:, columns] == rows.rows.values[at, columns]).all(axis=1)
    if not same.any():
        return [0, 0]
    weight = rows.weight / rows.weight.mean()
    prior = np.average(rows.y[known], weights=weight[known])
    return [
        (weight[same] @ (rows.y[same] - prior)) / (weight[same].sum() + 5),
        weight[same].sum() / weight[known].sum(),
    ]


@SEEDED
@given(**CASES)
def test_the_features_are_those_of_a_loop(seed, timed, grouped, streamed):
    rows, delay = labelled(seed, timed, grouped), 2.0
    own, split = features(rows, streamed, delay), Split.whole(len(rows))
    found = own.of_training(rows, split)
    for at in range(0, len(rows), 7):
        lane = own.cells.lane_of(rows)
        assert not grouped or (lane[rows.group == rows.group[at]] == lane[at]).all()
        known = lane != lane[at] if grouped or not timed else np.ones(len(rows), bool)
        if timed:
            ends = own.cells.ends
            known &= rows.time < ends[ends <= rows.time[at] - delay].max(initial=-np.inf)
        assert found[at] == pytest.approx(
            [x for columns in WANTED for x in by_hand(rows, at, columns, known)], abs=1e-5
        )
        for table in own.saved(split):
            assert table.lookup(rows.rows)[at] == pytest.approx(
                by_hand(rows, at, table.columns, split.train), abs=1e-5
            )


@SEEDED
@given(**CASES)
def test_no_feature_moves_with_a_label_that_its_row_may_not_see(seed, timed, grouped, streamed):
    rows, delay = labelled(seed, timed, grouped), 2.0
    split = first_split(rows, delay)
    train, before = rows[np.flatnonzero(split.train)], features(rows, streamed, delay)
    held_out = features(replace(rows, y=rows.y ^ ~split.train), streamed, delay)
    assert (held_out.of_training(train, split) == before.of_training(train, split)).all()
    for ours, theirs in zip(held_out.saved(split), before.saved(split)):
        assert (ours.lookup(rows.rows) == theirs.lookup(rows.rows)).all()
    for at in np.flatnonzero(split.train)[::20]:
        hidden = np.arange(len(rows)) == at
        hidden |= rows.group == rows.group[at] if grouped else False
        hidden |= rows.time >= rows.time[at] - delay if timed else False
        after, row = features(replace(rows, y=rows.y ^ hidden), streamed, delay), rows[at : at + 1]
        assert (after.of_training(row, split) == before.of_training(row, split)).all()


def test_a_label_loses_half_its_weight_in_a_half_life():
    rows = labelled(0, timed=True)
    own = features(rows, False, 0.0)
    own.half_lives = {0: 4.0}
    ends = own.cells.ends.clip(max=rows.time.max())
    faded = 0.5 ** ((ends[-1] - ends[own.cells.of(rows)]) / 4)
    weight, same = faded * rows.weight / rows.weight.mean(), rows.rows.values[:, 0] == rows.rows.values[0, 0]
    excess = weight[same] @ (rows.y[same] - np.average(rows.y, weights=weight)) / (weight[same].sum() + 5)
    found = own.saved(Split.whole(len(rows)))[0].lookup(rows.rows)[0]
    assert found == pytest.approx([excess, weight[same].sum() / weight.sum()], abs=1e-5)


def test_an_unseen_value_gets_the_prior():
    rows = labelled(0)
    unseen = replace(rows.rows, values=rows.rows.values + 100)
    assert not any(table.lookup(unseen).any() for table in features(rows, False, 0).saved(Split.whole(150)))


def test_past_its_memory_the_summary_keeps_the_commonest_values_and_their_names(monkeypatch):
    monkeypatch.setattr(target_encoder, "_FEWEST_BYTES", 0)
    counts, rng = CodeCounts([(0,)], 16_000), np.random.default_rng(0)
    for seed in range(10):
        texts = [f"often {n % 50}" if n < 500 else f"é {rng.integers(10**9)}" for n in range(1000)]
        rows = labelled(seed, count=1000)
        rows.rows.values = values.of_texts(arrow.strings(texts))[:, None]
        counts.name(0, texts)
        counts.update(replace(rows, weight=None))
        counts.settle()
    (table,), names = counts.tables.values(), counts.names[0][0].to_pylist()
    assert counts.pooled and len(names) == len(table.known) <= 200
    often = np.array([name.startswith("often") for name in names])
    assert table.masses[often].sum(axis=(1, 2)).tolist() == [100] * 50


@pytest.mark.parametrize("streamed", [False, True])
def test_a_held_out_row_is_encoded_by_every_row_but_itself(streamed):
    rows = labelled(0)
    encoder, split = features(rows, streamed, 0.0), first_split(rows, 0.0)
    for at, found in zip(split.test, encoder.of_held_out(split)):
        others = np.arange(len(rows)) != at
        assert found == pytest.approx(
            [x for pair in WANTED for x in by_hand(rows, at, pair, others)], abs=0.015
        )
