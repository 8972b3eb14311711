"""Each command from end to end, in this process."""

import io
import os
import re
import sys
import tempfile
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import metricfit
from metricfit._cli.app import build
from metricfit._io.options import ReadOptions
from metricfit._io.schema import Roles
from tests.tables import bookings

QUICK = ("--model", "linear", "--solver", "exact")


def read(text):
    return pd.read_csv(io.StringIO(text))


@pytest.fixture
def noisy(tmp_path):
    """Another model's scores, with a fifth of the positives labelled negative."""
    rng = np.random.default_rng(0)
    true = rng.random(4000) < 0.3
    frame = pd.DataFrame(
        {"score": rng.normal(size=4000) + 5 * true, "label": true & (rng.random(4000) > 0.2)}
    )
    frame.to_csv(tmp_path / "noisy.csv", index=False)
    return frame.assign(true=true)


def test_fit_prints_figures_and_each_candidates_score_and_time(cli, payments):
    arguments = ("fit", payments, "--target", "fraud", "--model", "linear", "-o", "m.mfit")
    summary, shown = cli(*arguments, "--json").json, cli(*arguments)
    assert (summary["rows"], summary["positive_label"]) == (3000, "yes")
    assert f"{summary['metrics']['auc']['value']:.3f}" in shown.out
    for candidate in summary["candidates"]:
        assert re.search(
            rf"{re.escape(candidate['name'])} +{candidate['trained_for']} +{candidate['value']:.3f} +\d+\.\d",
            shown.out,
        )
    assert summary["notes"]
    assert "Note: " in shown.err and not any(note in shown.out for note in summary["notes"])


@pytest.mark.expects("few-rows")
def test_shell_and_python_give_the_same_scores(cli, payments, model):
    written = read(cli("predict", model, payments).out)
    options = {"target": "fraud", "id": "payment", "model": "linear", "threshold": "top=5%"}
    trained = metricfit.fit(payments, **options)
    assert list(written) == ["row", "payment", "score", "probability", "prediction"]
    assert written["row"].tolist() == list(range(1, 3001))
    np.testing.assert_allclose(written["score"], trained.decision_function(payments), atol=1e-12)
    np.testing.assert_array_equal(written["prediction"], trained.predict(payments))


def test_predict_writes_the_top_rows_with_reasons(cli, payments, model):
    everything = read(cli("predict", model, payments).out)
    result = cli("predict", model, payments, "--top", 7, "--explain", 2, "-o", "top.parquet", "--json")
    top = pd.read_parquet("top.parquet")
    assert "rows" in result.json
    assert top["row"].tolist() == everything.nlargest(7, "score")["row"].tolist()
    assert top.iloc[:, 5:].isin(["failed_attempts", "amount"]).to_numpy().any()


def test_evaluate_agrees_with_scikit_learn(cli, fresh, model):
    scores = read(cli("predict", model, fresh).out)["score"]
    summary = cli("evaluate", model, fresh, "--metric", "AUC", "--metric", "pauc@5%", "--json").json
    assert list(summary["metrics"]) == ["auc", "pauc@0.05"]
    expected = roc_auc_score(pd.read_csv(fresh)["fraud"] == "yes", scores)
    assert summary["metrics"]["auc"]["value"] == pytest.approx(expected)


def test_several_files_are_one_table(cli, fresh, model):
    frame = pd.read_csv(fresh)
    frame[:1000].to_csv("a.csv", index=False)
    frame[1000:].to_parquet("b.parquet")
    whole = cli("evaluate", model, fresh, "--json").json
    assert cli("evaluate", model, "a.csv", "b.parquet", "--json").json["metrics"] == whole["metrics"]


@pytest.mark.parametrize(("noise", "marked"), [("auto,0", True), ("0.2,0", False)])
def test_observed_and_corrected_figures_stand_side_by_side(cli, noisy, noise, marked):
    arguments = ("evaluate", "noisy.csv", "--scores", "score", "--target", "label", "--noise", noise)
    summary, shown = cli(*arguments, "--json").json, cli(*arguments).out
    observed, corrected = (summary[side]["auc"]["value"] for side in ("metrics", "corrected"))
    assert observed == pytest.approx(roc_auc_score(noisy["label"], noisy["score"]))
    assert re.search(rf"auc +{observed:.3f} .* {corrected:.3f}", shown)
    assert ("optimistic limit" in shown) == marked


def test_audit_lists_the_flipped_rows_first(cli, noisy):
    shown = cli("audit", "noisy.csv", "--scores", "score", "--target", "label", "-o", "suspects.csv")
    suspects = pd.read_csv("suspects.csv")
    assert len(suspects) == len(noisy)
    assert (noisy["label"] != noisy["true"]).to_numpy()[suspects["row"][:100] - 1].mean() > 0.95
    assert "of the true positives are labelled negative" in shown.out
    assert re.search(rf"^{suspects['row'][0]} ", shown.out, re.MULTILINE)


def test_an_audit_without_signal_claims_no_rate(cli, noisy):
    noisy.assign(score=np.arange(len(noisy)) % 7).to_csv("blind.csv", index=False)
    shown = cli("audit", "blind.csv", "--scores", "score", "--target", "label").out
    assert "too little" in shown
    assert not any(claim in shown for claim in ("Up to", "That makes", "Corrected", "Chance"))


def test_info_describes_the_model(cli, model):
    shown = cli("info", model).out
    assert all(word in shown for word in ("fraud", "amount", "channel", "top="))
    assert cli("info", model, "--json").json.keys() == metricfit.load(model).info().keys()


def test_the_demo_says_that_it_is_synthetic_and_leaves_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    shown = cli("demo")
    assert shown.status == 0, shown.err
    assert "synthetic" in shown.out.splitlines()[0]
    steps = re.findall(r"^\$ metricfit (\w+)", shown.out, re.MULTILINE)
    assert steps == ["fit", "evaluate", "audit", "predict", "monitor"]
    assert 'Drift since training in "amount"' in shown.err
    assert float(re.findall(r"^auc +(\S+)", shown.out, re.MULTILINE)[-1]) > 0.9
    assert os.path.samefile(".", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["fit", "predict", "evaluate", "monitor", "adjust", "audit"])
def test_every_command_that_reads_data_has_every_data_option(command):
    needed = {field.name for group in (ReadOptions, Roles) for field in fields(group)} - {
        "scores",
        "amount",
        "against",
        "remember",
        "targets",
        "classes",
    }
    offered = {parameter.name for parameter in build().commands[command].params}
    assert offered >= needed | {"memory", "threads", "seed", "scheduler"}


def test_reading_flags_reach_the_reader(cli, payments, model):
    frame = pd.read_csv(payments)
    text = frame.to_csv(sep="|", decimal=",", na_rep="gone", index=False)
    with open("odd.txt", "w", encoding="utf-16") as file:
        file.write(f"Export\n{text}short|row\n")
    flags = "--format csv --sep | --decimal comma --encoding utf-16 --header-row 2 --missing gone"
    assert cli("predict", model, "odd.txt", *flags.split()).status == 2
    written = read(cli("predict", model, "odd.txt", *flags.split(), "--skip-bad-rows").out)
    expected = [*read(cli("predict", model, payments).out)["score"], np.nan]
    np.testing.assert_allclose(written["score"], expected)


def test_formulas_are_escaped_unless_raw(cli, payments, model):
    pd.read_csv(payments)[:2].assign(payment=["=1+1", "plain"]).to_csv("new.csv", index=False)
    escaped, raw = cli("predict", model, "new.csv"), cli("predict", model, "new.csv", "--raw")
    assert read(escaped.out)["payment"].tolist() == ["'=1+1", "plain"]
    assert "--raw" in escaped.err
    assert read(raw.out)["payment"].tolist() == ["=1+1", "plain"]


def test_markup_and_control_characters_are_shown_as_text(cli, noisy):
    name, label = "[bold]id[/bold] :smile:", "[/red]\x1b[2J"
    frame = noisy.assign(label=np.where(noisy["label"], label, "ok"), **{name: "[link=x]\x1b]0;title\x9c"})
    frame.to_csv("odd.csv", index=False)
    shown = cli(
        "audit", "odd.csv", "--scores", "score", "--target", "label", "--positive", label, "--id", name
    )
    assert shown.status == 0, shown.err
    assert all(text in shown.out for text in (name, "[/red]\\x1b[2J", "[link=x]\\x1b]0;title\\x9c"))
    refused = cli("fit", "odd.csv", "--target", "label", "-o", "m.mfit")
    assert "[/red]" in refused.err
    assert "\x1b" not in shown.out + shown.err + refused.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit DATA --target fruad -o m", 'Did you mean "fraud"'),
        ("fit DATA --target channel --metric auc -o m", "--positive"),
        ("fit DATA --target fraud -o m --metric brier", "pauc@"),
        ("fit DATA --target fraud -o m --model jungle", "trees"),
        ("fit DATA --target fraud -o m --memory lots", "--memory"),
        ("fit DATA --target fraud -o m --threads 0", "--threads"),
        ("fit DATA --target fraud -o m --noise 0.6,0.5", "sum"),
        ("fit DATA --target fraud -o m --threshold often", "top="),
        ("fit DATA --target fraud -o m --type amount", "--type"),
        ("fit DATA --target fraud", "--output"),
        ("fit absent.csv --target fraud -o m --json", "absent.csv"),
        ("predict DATA DATA", "payments.csv"),
        ("predict MODEL DATA --top 0", "--top"),
        ("predict MODEL DATA --json", "-o"),
        ("evaluate DATA", "--scores"),
        ("evaluate MODEL DATA --scores amount", "either"),
        ("evaluate DATA --scores amount", "--target"),
        ("audit DATA --target fraud -o -", "-o"),
        ("info absent.mfit", "absent.mfit"),
        ("train", "train"),
    ],
)
def test_bad_input_exits_2_with_a_message_and_no_output(cli, payments, model, arguments, message):
    result = cli(*({"DATA": payments, "MODEL": model}.get(word, word) for word in arguments.split()))
    assert (result.status, result.out, os.listdir()) == (2, "", [])
    assert message in result.err


@pytest.mark.parametrize(
    "arguments",
    [
        "fit data.csv --target fraud -o absent/m.mfit",
        "fit data.csv --target fraud -o data.csv",
        "fit data.csv --target fraud -o .",
        "fit data.csv --target fraud -o m.mfit --report absent/r.html",
        "fit data.csv --target fraud -o m.mfit --report m.mfit",
        "predict m.mfit data.csv -o data.csv",
        "predict m.mfit data.csv -o ./m.mfit",
        "evaluate m.mfit data.csv --report m.mfit",
        "evaluate m.mfit data.csv --report data.csv",
        "audit data.csv --target fraud -o data.csv",
        "audit data.csv --target fraud -o out --report out",
    ],
)
def test_a_bad_output_path_is_refused_before_the_rows_are_read(cli, payments, model, tmp_path, arguments):
    files = {"data.csv": payments.read_bytes() + b"a,short,row\n", "m.mfit": model.read_bytes()}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    result = cli(*arguments.split())
    assert result.status == 2
    assert result.err.startswith(f"Error: {arguments.split()[-1]}: ")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_missing_extra_says_how_to_install_it(cli, payments, monkeypatch):
    pd.read_csv(payments)[:50].to_excel("book.xlsx", index=False)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    result = cli("fit", "book.xlsx", "--target", "fraud", *QUICK, "-o", "m.mfit")
    assert result.status == 2
    assert ".[excel]" in result.err


def test_json_has_null_for_what_is_not_a_number(cli, model, monkeypatch):
    facts = {"a": np.float32("nan"), "b": [float("inf"), np.int64(3)], "c": np.array([0.5, np.nan])}
    monkeypatch.setattr(metricfit.Model, "info", lambda self: facts)
    assert cli("info", model, "--json").json == {"a": None, "b": [None, 3], "c": [0.5, None]}


def test_a_loss_formula_may_begin_with_a_minus_sign(cli):
    assert cli("check-loss", "-log(1/(1+exp(-t)))", "--task", "auc", "--json").json["verdict"] == "consistent"


def test_version_and_help(cli):
    assert cli("--version").out == f"metricfit {metricfit.__version__}\n"
    assert cli().out == cli("--help").out
    for command in build().commands:
        assert command in cli("-h").out
        assert cli(command, "--help").out == cli(command, "x", "--help").out


def test_a_backtest_and_rows_of_ones_own(cli):
    bookings(2000).to_csv("past.csv", index=False)
    bookings(500, 1, start=300).to_csv("own.csv", index=False)
    fit = ["fit", "past.csv", "--target", "y", "--model", "linear", "-o", "m.mfit"]
    printed = cli(*fit, "--time", "booked", "--label-delay", "7d").out
    assert "Window" in printed and "a backtest in 5 windows" in printed and "next period" in printed
    assert cli(*fit, "--validation", "own.csv", "--json").json["held_out"]["rows"] == 500


def test_a_review_goes_from_the_queue_to_the_figures(cli, noisy):
    common = ("--target", "label", "--scores", "score")
    assert "--review needs -o" in cli("audit", "noisy.csv", *common, "--review", 9).err
    drawn = cli("audit", "noisy.csv", *common, "--review", 300, "--keep", "score", "-o", "queue.csv")
    assert "Wrote the queue to queue.csv" in drawn.out
    queue = pd.read_csv("queue.csv")
    queue.index = queue["row"] - 1
    noisy.join(queue.assign(verdict=noisy["true"])[["verdict", "chance"]]).to_csv("joined.csv", index=False)
    shown = cli("evaluate", "joined.csv", *common, "--checked", "verdict", "--checked-chance", "chance").out
    assert "On checked rows" in shown and "Of 300 verified rows" in shown
