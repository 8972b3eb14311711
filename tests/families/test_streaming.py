"""Row-by-row solvers that learn during the pass."""

import numpy as np
import pandas as pd
import pytest

from tests.tables import auc_on, gaussian, linear, noted, piped


def test_a_streaming_solver_sees_more_than_the_sample():
    model = linear(piped(gaussian(60_000)), metric="prbep", solver="1pmb", memory="100KB")
    assert noted(model, "The solver saw 4") and model.summary["held_out"]["method"] == "reserved rows"


def test_a_streaming_solver_weighs_one_batch_against_another():
    frame = gaussian(60_000, columns=2, share=0.4, gap=1).assign(w=1.0)
    frame.loc[20_000:, "w"] = 1e-4
    frame.loc[20_000:, "x0"] *= -1
    model = linear(piped(frame, 5_000), weight="w", solver="opauc", memory="10kB")
    assert noted(model, "as they came")
    assert auc_on(model, frame[:20_000]) > 0.83


def test_a_streaming_solver_sees_the_batch_that_filled_the_sample():
    model = linear(gaussian(30_000, columns=2), solver="opauc", memory="10kB")
    seen = next(note for note in model.summary["notes"] if "as they came" in note).split()[3]
    assert int(seen.replace(",", "")) == pytest.approx(0.8 * 30_000, rel=0.02)


def test_a_table_too_wide_for_a_stream_is_learned_from_the_sample():
    frame = gaussian(9000, columns=2).assign(shop=[f"s{n % 600}" for n in range(9000)])
    model = linear(piped(frame.assign(till=frame["shop"]), 2_000), solver="opauc-sketch", memory="10kB")
    assert noted(model, "trained on a sample") and auc_on(model, frame.assign(till="s1")) > 0.65


@pytest.mark.parametrize("seed", range(6))
def test_with_three_groups_a_stream_is_scored_on_a_group_that_it_never_saw(seed):
    """Each site has a signal of its own, so nothing carries over."""
    rng = np.random.default_rng(0)
    site, y, X = rng.integers(3, size=12_000), rng.random(12_000) < 0.3, rng.normal(size=(12_000, 3))
    X[np.arange(len(y)), site] += 2 * y
    frame = pd.DataFrame(X, columns=list("abc")).assign(site=site, y=y)
    model = linear(piped(frame), group="site", solver="opauc", memory="100KB", seed=seed)
    assert model.summary["metrics"]["auc"]["value"] == pytest.approx(0.5, abs=0.12)
