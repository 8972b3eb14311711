"""Public names, signatures, flags and JSON keys, against the record in public_surface.txt.

What is in the record must keep working. After adding to the surface on purpose, rewrite the record:

    METRICFIT_RECORD=1 pytest tests/test_public_surface.py
"""

import inspect
import json
import os
import pkgutil
import typing
from pathlib import Path

import pytest

import metricfit
from metricfit._cli import main
from metricfit._cli.app import build
from metricfit._cli.demo import write_payments
from metricfit._execution.dataset import DataOptions
from scripts.api_reference import public_names, signature

RECORD = Path(__file__).with_name("public_surface.txt")
RUNS = {
    "fit": "fit t.csv --target fraud --id payment --metric pauc@0.1 --model linear --noise 0.1,0 -o m.mfit",
    "predict": "predict m.mfit t.csv --explain 1 -o predict.csv",
    "evaluate": "evaluate m.mfit new.csv --noise 0.1,0 --amount amount "
    "--against failed_attempts --by channel --time hour",
    "monitor": "monitor m.mfit t.csv --time hour",
    "adjust": "adjust m.mfit --threshold top=2% -o adjusted.mfit",
    "audit": "audit t.csv --target fraud --id payment --scores amount --noise 0.1,0 -o audit.csv",
    "history": "history t.csv --time hour --entity channel --amount amount --target fraud --label-delay 1 "
    "--sql -o history.csv",
    "check-loss": "check-loss hinge --task auc",
    "info": "info m.mfit",
}


def check(kind, lines):
    """Compare the lines of one kind with the record, or record them."""
    recorded = set(RECORD.read_text("utf-8").splitlines())
    old, new = (
        {line for line in recorded if line.startswith(f"{kind} ")},
        {f"{kind} {line}" for line in lines},
    )
    if os.environ.get("METRICFIT_RECORD"):
        RECORD.write_text("\n".join(sorted(recorded - old | new)) + "\n", "utf-8")
        return
    assert not old - new, f"no longer there: {sorted(old - new)}; instead: {sorted(new - old)}"
    assert not new - old, f"public but not recorded: {sorted(new - old)}"


def keys(value, path):
    """The path of each key. An estimate is one leaf."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return {key for item in value for key in keys(item, f"{path}[]")}
    if not isinstance(value, dict) or path.endswith(".summary"):
        return {path}
    if value.keys() == {"value", "low", "high"}:
        return {f"{path}.{{value,low,high}}"}
    by_column = path.endswith((".importance", ".segments", ".segments.*"))
    return {key for name, item in value.items() for key in keys(item, f"{path}.{'*' if by_column else name}")}


def test_modules():
    names = [module.name for module in pkgutil.iter_modules(metricfit.__path__)]
    check("module", [name for name in names if not name.startswith("_")])


def test_names_and_signatures():
    pytest.importorskip("torch", reason="PyTorch is not installed")
    check("python", [f"{module}.{name}{signature(thing)}" for module, name, thing in public_names()])


def test_data_options():
    """Each is a keyword in Python, with the default that is really used, and a flag."""
    methods = [
        getattr(metricfit.Model, name)
        for name in (
            "decision_function",
            "predict_proba",
            "predict",
            "evaluate",
            "explain",
            "monitor",
            "adjust",
        )
    ]
    check("option", metricfit.Model.predict.data_options)
    flags = {parameter.name for parameter in build().commands["evaluate"].params}
    for function in (metricfit.fit, metricfit.audit, metricfit.evaluate, *methods):
        parameters = inspect.signature(function).parameters
        of_models = {"past", "events"} if function is metricfit.evaluate else set()
        assert set(metricfit.Model.predict.data_options) - of_models <= parameters.keys() & flags
        assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values())
        assert (
            DataOptions.of(**{name: parameters[name].default for name in function.data_options})
            == DataOptions.of()
        )
        assert "seed" in typing.get_type_hints(function)


def test_flags():
    group = build()
    commands = {"metricfit": group, **group.commands}
    flags = {name: sorted(o for p in command.params for o in p.opts) for name, command in commands.items()}
    check("flag", [f"{name} {flag}" for name in flags for flag in flags[name] if flag.startswith("-")])


def test_json_keys_and_output_columns(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_payments(tmp_path / "t.csv", 2000, seed=0)
    write_payments(tmp_path / "new.csv", 2000, seed=1)
    found = set()
    for command, line in RUNS.items():
        assert main([*line.split(), "--json"]) == 0
        found |= keys(json.loads(capsys.readouterr().out), command)
    check("json", found)
    writers = ("predict", "audit", "history")
    headers = {name: Path(f"{name}.csv").read_text().partition("\n")[0] for name in writers}
    check("columns", [f"{name} {header}" for name, header in headers.items()])
