"""The reports of real runs, opened in Chromium."""

import re
from datetime import date

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit._report.spelling import percent
from scripts.browser import chromium, find_chromium

pytestmark = pytest.mark.expects(
    "alert-rate", "column-drift", "noise-unproven", "noise-upper-bound", "odd-amounts", "score-drift"
)

SCRIPT = "<script>document.title='run'</script>"
MATHS = r"$\frac{a$ costs $x^2$"
IMAGE = '<img src="picture.png">'
LABEL = "<b>bad</b> {{ 7 * 7 }}"
LONG = "wide_" * 30


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright", reason="Playwright is not installed")
    if find_chromium() is None:
        pytest.skip("Chromium is not on PATH")
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def runs(browser, tmp_path_factory):
    """Each kind of report with its summary, from a table whose names and values are markup."""
    folder, rng = tmp_path_factory.mktemp("reports"), np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 3000))
    kind = rng.choice([IMAGE, "plain"], 3000)
    true = 3 * a + b + c + 2 * (kind == IMAGE) + rng.logistic(size=3000) / 3 > 3
    label = np.where(true & (rng.random(3000) > 0.2), LABEL, "fine")
    ids = [f"{IMAGE}{row}" for row in range(3000)]
    data = folder / "<i>table.csv"
    pd.DataFrame({SCRIPT: a, MATHS: b, LONG: c, "kind": kind, "id": ids, "y": label}).assign(
        day=np.arange(3000) // 1000
    ).to_csv(data, index=False)
    broken = folder / "<script>$a$.csv"
    pd.read_csv(data).assign(**{SCRIPT: 100 * a, "kind": IMAGE, LONG: np.nan}).to_csv(broken, index=False)
    roles = {"target": "y", "positive": LABEL, "id": "id"}
    model = metricfit.fit(
        data,
        **roles,
        ignore="day",
        metric="pauc@0.1",
        model="additive",
        noise="auto,0",
        report=folder / "fit.html",
    )
    fresh = tmp_path_factory.mktemp("fresh") / data.name
    pd.read_csv(data).assign(**{LONG: c + 0.001}).to_csv(fresh, index=False)
    summaries = {
        "fit": model.summary,
        "evaluate": model.evaluate(
            fresh,
            against=SCRIPT,
            by=["kind", LONG],
            amount=MATHS,
            time="day",
            report=folder / "evaluate.html",
        ),
        "monitor": model.monitor([data, broken], report=folder / "monitor.html"),
        "audit": metricfit.audit(data, **roles, scores=SCRIPT, report=folder / "audit.html").summary,
    }
    return {name: ((folder / f"{name}.html").as_uri(), summary) for name, summary in summaries.items()}


@pytest.mark.parametrize("kind", ["fit", "evaluate", "monitor", "audit"])
def test_a_report_stands_alone_and_fits_any_screen(browser, runs, kind):
    address, _ = runs[kind]
    requests, complaints = [], []
    # Without its content security policy, so that the test sees what the page itself would do.
    with browser.new_page(bypass_csp=True) as page:
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert requests == [address]
        assert page.locator("script, img, b:text-is('bad')").count() == 0
        assert "<i>table.csv" in page.inner_text("h1")
        assert LABEL in page.inner_text("#summary") or kind == "monitor"
        assert f"{kind}(data" in page.inner_text("footer") and str(date.today().year) in page.inner_text(
            "footer"
        )
    with browser.new_page() as page:
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(address)
        ids = page.evaluate("[...document.querySelectorAll('[id]')].map(element => element.id)")
        assert len(ids) == len(set(ids))
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert all(chart.bounding_box()["width"] > 250 for chart in page.locator("svg").all())
    assert complaints == []


@pytest.mark.parametrize("kind", ["fit", "evaluate"])
def test_a_report_shows_the_figures_of_its_run(browser, runs, kind):
    address, summary = runs[kind]
    with browser.new_page() as page:
        page.goto(address)
        for part in ("value", "low", "high"):
            assert percent(summary["at_threshold"]["precision"][part]) in page.inner_text("#summary")
            assert f"{summary['metrics']['pauc@0.1'][part]:.3f}" in page.inner_text("#ranking")
        assert percent(summary["at_threshold"]["recall"]["value"]) in page.inner_text("#thresholds .marked")
        assert page.locator("#ranking svg, #calibration svg").count() == 3
        assert page.locator("#warnings li, #notes li").count() == len(summary["notes"])


def test_a_training_report_shows_candidates_noise_and_effects_under_their_own_names(browser, runs):
    address, summary = runs["fit"]
    with browser.new_page() as page:
        page.goto(address)
        names = page.locator("#candidates tbody th").all_inner_texts()
        assert names == [candidate["name"] for candidate in summary["candidates"]]
        assert "optimistic limit" in page.inner_text("#ranking table")
        assert percent(summary["tau_pos"]["high"]) in page.inner_text("#noise")
        assert set(page.locator(".effects figcaption").all_inner_texts()) == {SCRIPT, MATHS, LONG, "kind"}
        assert page.locator(".effects svg").count() == 3
        assert IMAGE in page.inner_text(".effects") and IMAGE in page.inner_text("#points")
        assert page.locator("#points table").count() == 4


def test_an_evaluation_shows_the_promise_the_incumbent_and_the_periods(browser, runs):
    address, summary = runs["evaluate"]
    with browser.new_page() as page:
        page.goto(address)
        assert f"{summary['promised']['metrics']['auc']['value']:.3f}" in page.inner_text("#promises")
        assert f"{summary['against']['difference']['auc']['low']:+.3f}" in page.inner_text("#against")
        assert page.locator("#backtest tbody th").all_inner_texts() == ["0", "1", "2"]
        assert all(name in page.inner_text("#ranking") for name in ("gini", "ks", "lift"))
        assert set(page.locator("#segments h3").all_inner_texts()) == {"By kind", f"By {LONG}"}
        own = summary["segments"]["kind"][IMAGE]["at_threshold"]["flagged"]
        assert all(percent(figure) in page.inner_text("#segments") for figure in own.values())
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 720, "height": 1000})
        assert page.locator("#segments table").first.bounding_box()["width"] <= 720
        assert "Money caught" in page.inner_text("#thresholds")


def test_the_document_to_sign_prints_on_a_few_pages_of_a4(browser, runs):
    with browser.new_page(viewport={"width": 680, "height": 1000}) as page:
        page.goto(runs["evaluate"][0])
        page.emulate_media(media="print")
        assert page.evaluate("document.documentElement.scrollWidth") <= 680
        assert page.locator("section").last.get_attribute("id") == "signatures"
        sizes = re.findall(rb"/MediaBox \[0 0 (\S+) (\S+)\]", page.pdf(prefer_css_page_size=True))
    assert 3 <= len(sizes) <= 8 and np.array(sizes, float) == pytest.approx(
        np.tile([595, 842], (len(sizes), 1)), abs=1
    )


def test_a_monitoring_report_shows_each_file_and_each_drifted_column(browser, runs):
    with browser.new_page() as page:
        page.goto(runs["monitor"][0])
        assert page.locator("#periods tbody th").all_inner_texts() == ["<i>table.csv", "<script>$a$.csv"]
        assert set(page.locator("#drift figcaption b").all_inner_texts()) == {SCRIPT, LONG, "kind"}
        assert IMAGE in page.inner_text("#drift") and page.locator("svg").count() == 3


def test_an_audit_report_shows_rates_and_suspects(browser, runs):
    address, summary = runs["audit"]
    with browser.new_page() as page:
        page.goto(address)
        assert percent(summary["tau_pos"]["high"]) in page.inner_text("#summary")
        assert "Chance it is wrong" in page.inner_text("#suspects")
        assert "upper bounds" in page.inner_text("#noise")
