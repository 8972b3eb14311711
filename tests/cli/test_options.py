"""The table of options against the flags and the keywords, and options that do nothing or are repeated."""

import inspect

import pytest

import metricfit
from metricfit import _options, consistency
from metricfit._cli.app import build
from metricfit._execution.dataset import DataOptions
from metricfit._options import DATA_OPTIONS, OPTIONS
from metricfit._scoring.model import write_predictions

# The functions that each command calls.
FUNCTIONS = [
    ("fit", metricfit.fit),
    ("predict", write_predictions),
    ("history", metricfit.history),
    ("evaluate", metricfit.evaluate),
    ("evaluate", metricfit.Model.evaluate),
    ("audit", metricfit.audit),
    ("info", metricfit.Model.info),
    ("export", metricfit.Model.export),
    ("monitor", metricfit.Model.monitor),
    ("adjust", metricfit.Model.adjust),
    ("check-loss", consistency.check_loss),
]
OF_EVENTS = {"past", "events", "per", "unit"}
ONLY_IN_THE_SHELL = {"as_json", "fail"}


def flags(command):
    return {p.name for p in build().commands[command].params if p.param_type_name == "option"}


@pytest.mark.parametrize(("command", "function"), FUNCTIONS)
def test_each_flag_is_a_keyword_and_each_keyword_a_flag(command, function):
    parameters = inspect.signature(function).parameters.values()
    keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        keywords |= _options.ScoringKeywords.__annotations__.keys()
    # Two functions take their output by position. Most accept `scores`, where few commands have a use for it.
    excused = {"output"} if command in ("predict", "export") else set()
    excused |= {"past", "events"} if function is metricfit.evaluate else set()  # Only a model has history.
    assert flags(command) - keywords - ONLY_IN_THE_SHELL <= excused
    assert keywords - flags(command) <= {"scores", *(OF_EVENTS if command == "export" else ())}


def test_each_record_is_the_flag_of_some_command():
    keys = {(f"{command}.{name}", name) for command in build().commands for name in flags(command)}
    assert {special if special in OPTIONS else usual for special, usual in keys} == OPTIONS.keys()


def test_the_typed_keywords_are_the_tables_data_options():
    assert _options.ScoringKeywords.__annotations__.keys() == {*DATA_OPTIONS, "scores", *OF_EVENTS}
    with pytest.raises(TypeError, match='no option "amount"'):
        DataOptions.of(amount="price")


@pytest.mark.parametrize(("command", "function"), FUNCTIONS)
def test_a_default_that_the_help_names_is_the_functions(command, function):
    parameters = inspect.signature(function).parameters
    for name in flags(command) & parameters.keys():
        option, default = OPTIONS.get(f"{command}.{name}") or OPTIONS[name], parameters[name].default
        if option.type is bool:
            assert default is False, name
        elif "Default: " in option.help and default not in (None, inspect.Parameter.empty):
            assert f"Default: {default}" in option.help, name


def unused(result):
    warned = [f for f in result.json["findings"] if f["code"] == "unused-option" and f["level"] == "warning"]
    return " ".join(finding["message"] for finding in warned)


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        ("evaluate", ["--time", "typo"], "--time had no effect"),
        ("evaluate", ["--ignore", "amount"], "--ignore had no effect"),
        ("evaluate", ["--type", "amount=category"], "--type had no effect"),
        ("evaluate", ["--sheet", "2"], "--sheet had no effect"),
        ("evaluate", ["--missing", "amuont=0"], "names no column"),
        ("predict", ["--id", "typo"], 'there is no column "typo"'),
        ("predict", ["--weight", "amount"], "--weight had no effect"),
    ],
)
def test_an_idle_option_gets_a_warning(cli, fresh, model, command, options, expected):
    output = ["-o", "out.csv"] * (command == "predict")
    assert expected in unused(cli(command, model, fresh, *options, *output, "--json"))


def test_repeating_what_the_model_knows_is_no_mistake(cli, fresh, model):
    again = ["--target", "Fraud", "--id", "payment", "--type", "amount=number", "--ignore", "payment"]
    assert not unused(cli("predict", model, fresh, *again, "-o", "out.csv", "--json"))
    assert not unused(cli("evaluate", model, fresh, *again, "--metric", "ap", "--metric", "f1", "--json"))


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ("--target=fraud", "--target=channel", 2),
        ("-oa.csv", "--output=b.csv", 2),
        ("--type=hour=number", "--type=hour=category", 2),
        ("--seed=1", "--seed=1", 0),
        ("--raw", "--raw", 0),
    ],
)
def test_a_flag_that_takes_one_value_refuses_two(cli, payments, model, tmp_path, first, second, status):
    result = cli("predict", model, first, payments, second)
    assert result.status == status and not any(tmp_path.iterdir())
    assert (second.partition("=")[0] in result.err) == bool(status)
