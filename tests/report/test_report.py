"""The report's words and numbers, against counts made directly from the rows."""

import html
import re
import subprocess
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pytest

from metricfit._errors import visible
from metricfit._findings import Finding, reported
from metricfit._report import curves, sentences, tables
from metricfit._report.charts import effects, importance_bars
from metricfit._report.html import summary_html, write_report
from metricfit._report.spelling import count, percent
from metricfit.metrics._calibration import calibrate_curve
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import THRESHOLD_FIGURES, estimate
from metricfit.metrics._reliability import reliability

RATE = {"value": 0.2, "low": 0.15, "high": 0.25}


@pytest.mark.parametrize(
    ("share", "spelled"),
    [
        (0, "0%"),
        (1, "100%"),
        (0.5, "50%"),
        (0.0234, "2.3%"),
        (0.0999, "10%"),
        (0.00004, "0.0040%"),
        (0.96, "96%"),
        (0.9996, "99.96%"),
        (float("nan"), "n/a"),
        (None, "n/a"),
    ],
)
def test_a_share_is_never_rounded_to_all_or_nothing(share, spelled):
    assert percent(share) == spelled


def test_control_characters_are_spelled_out_and_letters_kept():
    assert visible("größe\x1b[2J\u202e\n\udcff") == "größe\\x1b[2J\\u202e\\n\\udcff"


def test_the_opening_gives_alerts_hits_and_misses_with_ranges(content, rows):
    y, scores = rows
    flagged = scores > content.threshold
    _, alerts, hits, misses = sentences.opening(content.result)
    assert f"about {count(4 * flagged.sum())} (" in alerts
    assert f"{percent(y[flagged].mean())} (" in hits
    assert f"about {count(4 * (y & ~flagged).sum())} (" in misses
    low, high = map(int, re.search(r"\((\d+) to (\d+)\) of the", misses).groups())
    assert low < 4 * (y & ~flagged).sum() < high


def test_weighted_shares_are_not_passed_off_as_row_counts(content):
    content.result["weighted"] = True
    _, alerts, _, misses = sentences.opening(content.result)
    assert all("by weight" in sentence and "about" not in sentence for sentence in (alerts, misses))
    table = curves.threshold_table(content, content.curve)
    assert "Alerts" not in table.header
    assert {len(row) for row in table.rows} == {len(table.header)}


def test_each_listed_threshold_does_what_its_row_says(content, rows):
    y, scores = rows
    table = curves.threshold_table(content, content.curve)
    assert len(table.rows) > 6
    assert float(table.rows[table.marked][6]) == content.threshold
    for *figures, lift, threshold in table.rows:
        flagged = scores > float(threshold)
        shares = y[flagged].mean(), flagged[y].mean(), flagged[~y].mean()
        assert figures == [percent(flagged.mean()), count(4 * flagged.sum()), *map(percent, shares)]
        assert float(lift) == pytest.approx(shares[0] / y.mean(), abs=0.05)


def test_true_probabilities_lie_on_the_diagonal_and_inflated_ones_below_it():
    rng = np.random.default_rng(1)
    chance = rng.beta(0.3, 6, 200_000)
    curve = Curve.of(rng.random(len(chance)) < chance, chance)
    true, inflated = (reliability(curve, curve.scores**power) for power in (1, 0.5))
    assert len(true["bands"]) >= 10 and true["error"] < 0.005
    assert all(abs(band["observed"] - band["expected"]) < 0.02 * band["rows"] for band in true["bands"])
    assert all(band["observed"] < band["expected"] for band in inflated["bands"])


@pytest.mark.parametrize(("source", "marked"), [("estimated", True), ("given", False), ("checked", False)])
def test_corrected_figures_are_marked_only_when_the_rates_are_estimates(content, source, marked):
    summary = content.result
    summary |= {"tau_pos": RATE, "tau_neg": RATE, "corrected": summary["metrics"], "rates_source": source}
    header = tables.measures(summary).header
    assert header[1] == "Observed"
    assert ("optimistic" in header[2]) == marked
    assert ("upper bounds" in sentences.rates_basis(summary)) == marked


def test_partial_auc_comes_with_its_mcclish_value():
    chance = {"value": 0.005, "low": 0.005, "high": 0.01}
    assert tables.measures({"metrics": {"pauc@0.01": chance}}).rows[1][1] == "0.500 (0.500 to 0.503)"


def test_importance_is_a_share_and_unused_columns_are_left_out(content):
    bars = importance_bars(content.columns[::-1])
    assert [(b.name, b.text) for b in bars] == [("amount", "50%"), ("channel", "30%"), ("opened", "20%")]


def test_a_wide_category_shows_its_strongest_values():
    (effect,) = effects([("shop", np.array([f"s{i}" for i in range(99)]), np.arange(99.0) - 49)])
    assert (effect.bars[0].name, effect.bars[-1].name, effect.left_out) == ("s98", "s0", 87)


def test_the_page_is_the_same_whatever_the_users_matplotlib_settings(content, tmp_path):
    content.effects = []
    write_report(content, tmp_path / "a.html")
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        write_report(content, tmp_path / "b.html")
        assert matplotlib.rcParams["text.usetex"]
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("threshold", [-1.0, 1.0])
def test_equal_scores_flagged_wholly_or_not_at_all_give_a_page(content, tmp_path, threshold):
    y, scores = np.array([True, False, False]), np.zeros(3)
    curve = Curve.of(y, scores)
    summary = {
        "rows": 3,
        "positives": 1,
        "metrics": {},
        "findings": [],
        "at_threshold": {name: estimate(name, curve, threshold).as_dict() for name in THRESHOLD_FIGURES},
    }
    flat = replace(content, result=summary, curve=curve, threshold=threshold, effects=[])
    write_report(replace(flat, calibration=calibrate_curve(Curve.of(y, scores))), tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert not re.search(r"\bnan\b", page)
    assert ("flags no row" in page) == (threshold > 0)


def test_the_notebook_summary_escapes_users_text(content):
    content.result |= reported(
        make("leak", "<img src=x onerror=alert(1)>") for make in (Finding.info, Finding.warning)
    )
    fragment = summary_html(content.result)
    assert "<img" not in fragment
    assert "<img src=x onerror=alert(1)>" in html.unescape(fragment)
    assert "70% of the blend" in fragment


def test_the_notebook_summary_does_not_wait_for_matplotlib():
    code = "import sys, metricfit._report.html; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
