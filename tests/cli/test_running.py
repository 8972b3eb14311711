"""`monitor`, `adjust` and `evaluate --against` from the shell."""

import pandas as pd

from metricfit._report.content import call, typed


def test_fail_exits_with_3_only_after_an_alarm(cli, payments, model):
    frame = pd.read_csv(payments)
    frame.assign(amount=100 * frame["amount"]).drop(columns="fraud").to_csv("cents.csv", index=False)
    assert cli("monitor", model, payments, "--fail", "--json").json["status"] == "ok"
    assert cli("monitor", model, "cents.csv").status == 0
    stopped = cli("monitor", model, "cents.csv", "--fail", "--report", "r.html")
    assert stopped.status == 3 and "Status: failing" in stopped.out and '"amount" mostly runs' in stopped.err
    with open("r.html", encoding="utf-8") as page:
        assert "cents.csv --fail --report r.html</code>" in page.read()
    scored = cli("predict", model, "cents.csv")
    assert "where it promised" in scored.err and "Scored 3,000 rows, and flagged" in scored.err


def test_adjust_writes_another_file_that_can_be_compared(cli, fresh, model):
    assert cli("adjust", model, "--threshold", "top=1%", "-o", model).status == 2
    assert "The model flags 1.0%" in cli("adjust", model, "--threshold", "top=1%", "-o", "new.mfit").out
    assert "adjusted by the held-out scores" in cli("info", "new.mfit").out
    assert cli("adjust", model, fresh, "--recalibrate", "-o", "other.mfit", "--json").json["adjusted"]
    against = cli("evaluate", model, fresh, "--against", "new.mfit", "--json").json["against"]
    assert against["difference"]["auc"] == {"value": 0, "low": 0, "high": 0}
    assert cli("evaluate", model, fresh, "--against", "new.mfit", "--report", "new.mfit").status == 2


def test_a_reports_command_leaves_out_logins_signatures_and_rows():
    address = "https://ann:secret@example.org/a.csv?signature=secret"
    assert call("fit", validation=address, noise=(0.1, "auto"), seed=None, rows={"a": [1]}) == (
        "fit(data, validation='https://example.org/a.csv', noise=[0.1, 'auto'], rows=...)"
    )
    with typed(["metricfit", "fit", address, "--target", "a b"]):
        assert call("fit") == "metricfit fit https://example.org/a.csv --target 'a b'"
