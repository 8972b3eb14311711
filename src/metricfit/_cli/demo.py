"""`metricfit demo`: a synthetic table, taken through the real commands."""

import csv
import os
import shlex
from pathlib import Path

import typer

from metricfit._cli.options import takes
from metricfit._cli.output import say
from metricfit._files import REPORT, check_outputs

_PAST, _NEW = 8000, 4000
_LATER_STEPS = {
    "Can I trust it? Measure it on new rows": "evaluate fraud.mfit new.csv",
    "Are labels wrong?": "audit past.csv --target fraud --id payment",
    "Score new rows, with a reason for each": "predict fraud.mfit new.csv --top 3 --explain 1",
    "Watch it: in this file the amounts came in cents": "monitor fraud.mfit in-cents.csv",
}


@takes("report", reads_data=False)
def demo(context: typer.Context, report: str | None = None) -> None:
    """Take a synthetic table from training to monitoring.

    Works in a temporary folder, and leaves nothing behind unless --report is given.
    """
    from tempfile import TemporaryDirectory

    fit = "fit past.csv --target fraud --id payment --metric pauc@0.05 --threshold top=3% -o fraud.mfit"
    if report is not None:
        check_outputs({REPORT: report})
        fit += f" --report {shlex.quote(os.path.abspath(report))}"
    say(f"This demo uses a synthetic table: {_PAST:,} past payments and {_NEW:,} new ones, all made up.")
    start = os.getcwd()
    with TemporaryDirectory(prefix="metricfit-demo-") as folder:
        write_payments(Path(folder, "past.csv"), _PAST, seed=1)
        write_payments(Path(folder, "new.csv"), _NEW, seed=2)
        write_payments(Path(folder, "in-cents.csv"), _NEW, seed=3, unit=100)
        os.chdir(folder)
        try:
            for title, line in {"A first model": fit, **_LATER_STEPS}.items():
                say(f"\n# {title}\n$ metricfit {line}")
                context.find_root().command.main(shlex.split(line), "metricfit", standalone_mode=False)
        finally:
            os.chdir(start)
    say("\nTo score outside Python: metricfit export MODEL -o model.onnx, or -o model.sql")
    say("On your own table: metricfit fit DATA --target COLUMN -o MODEL --report report.html")


def write_payments(path: Path, rows: int, seed: int, unit: int = 1) -> None:
    """Invent payments, about one in twenty of them fraud, with categories and missing cells."""
    import numpy as np

    rng = np.random.default_rng(seed)
    amount = rng.lognormal(3.8, 1.1, rows).round(2)
    hour = rng.normal(14, 5.5, rows).astype(int) % 24
    age = rng.exponential(500, rows).astype(int)
    attempts = rng.poisson(0.4, rows)
    channel = rng.choice(["shop", "web", "app", "phone"], rows, p=[0.4, 0.3, 0.22, 0.08])
    risk = (
        -8.2
        + 1.5 * np.abs(np.log(amount) - 3.4)
        + 3.0 * (hour < 6)
        + 4.0 * (age < 90) * (channel != "shop")
        + 1.3 * attempts
    )
    columns = {
        "payment": [f"P{seed}{number:06d}" for number in range(rows)],
        "amount": (amount * unit).round(2),
        "hour": hour,
        "account_days": np.where(rng.random(rows) < 0.02, "", age.astype(str)),
        "failed_attempts": attempts,
        "channel": channel,
        "fraud": np.where(risk + rng.logistic(size=rows) > 0, "yes", "no"),
    }
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values())])
