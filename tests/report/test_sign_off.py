"""The document to sign: which model it names, and what it says and withholds."""

import hashlib
import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metricfit
from tests.tables import loans

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


def document(model, rows, folder, **options):
    model.evaluate(rows, report=folder / "r.html", **options)
    return html.unescape((folder / "r.html").read_text("utf-8"))


def digests(page):
    return set(re.findall(r"\b[0-9a-f]{64}\b", page))


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_digest_is_of_the_file_that_was_loaded_or_else_of_the_one_to_be_saved(tmp_path):
    path, rows = tmp_path / "m.mfit", loans(1500, 1)
    metricfit.fit(
        loans(2000, 0), target="y", model="additive", monotone={"debt": "up"}, ignore="day", output=path
    )
    first, loaded = sha256(path), metricfit.load(path)
    adjusted = loaded.adjust(threshold="top=10%", output=path)
    page = document(loaded, rows, tmp_path, threshold="top=50%")
    assert digests(page) == {first} != {sha256(path)} and "<dd>m.mfit</dd>" in page
    for words in ("This is not the threshold of the model file", 'Raising "debt" never lowers', 'read "day"'):
        assert words in page
    sections = set(re.findall(r'<section id="(\w+)"', page))
    assert {"subject", "columns", "constraints", "calibration", "limits", "signatures"} <= sections
    assert "points" not in sections and "No segments were compared" in page
    page = document(adjusted, rows, tmp_path, by="grade")
    assert digests(page) == {sha256(path)} and "None was loaded" in page and "No segments" not in page


@pytest.mark.expects("few-rows", "near-chance", "unseen-category")
def test_an_older_file_has_its_own_digest_and_effects(tmp_path):
    page = document(metricfit.load(FIXTURES / "trees.mfit"), FIXTURES / "rows.csv", tmp_path)
    assert digests(page) == {sha256(FIXTURES / "trees.mfit")}
    assert 'class="effects"' in page and "keeps no trace of its training rows" in page


@pytest.mark.parametrize("family", ["linear", "scorecard"])
def test_it_shows_the_model_without_the_people_that_it_remembers(family, tmp_path):
    def table(seed):
        rng = np.random.default_rng(seed)
        who, x = rng.integers(8, size=1500), rng.normal(size=1500)
        y = rng.logistic(size=1500) < 2 * x + 3 * (who < 2) - 2
        return pd.DataFrame({"email": [f"zqxjk{each}@corp.example" for each in who], "x": x, "y": y})

    model = metricfit.fit(table(0), target="y", model=family, remember="email", effort="quick")
    page = document(model, table(1), tmp_path, by="email")
    assert model.importance["email"] > 0.1 and "zqxjk" not in page and "is personal data" in page
    if family == "scorecard":
        shown = [item["condition"] for item in model.items.to_pylist() if item["columns"] == ["x"]]
        assert shown and all(words in page for words in shown) and "withheld" in page
        assert 'id="columns"' not in page and "zqxjk" in str(model.items)
