"""Options that do nothing, name no column or are repeated."""

import pytest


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
        (
            "evaluate",
            ["--threshold", "top=1%", "--threshold", "top=2%"],
            "--threshold was given more than once",
        ),
        ("predict", ["--id", "typo"], 'there is no column "typo"'),
        ("predict", ["--weight", "amount"], "--weight had no effect"),
    ],
)
def test_an_idle_option_gets_a_warning(cli, payments, model, command, options, expected):
    output = ["-o", "out.csv"] * (command == "predict")
    assert expected in unused(cli(command, model, payments, *options, *output, "--json"))


def test_repeating_what_the_model_knows_is_no_mistake(cli, payments, model):
    again = ["--target", "Fraud", "--id", "payment", "--type", "amount=number", "--ignore", "payment"]
    assert not unused(cli("predict", model, payments, *again, "-o", "out.csv", "--json"))
    assert not unused(cli("evaluate", model, payments, *again, "--metric", "ap", "--metric", "f1", "--json"))


def test_of_two_score_columns_the_last_is_measured(cli, tmp_path):
    (tmp_path / "t.csv").write_text("old,new,y\n" + "".join(f"{-n},{n},{int(n > 5)}\n" for n in range(12)))
    result = cli("evaluate", "t.csv", "--target", "y", "--scores", "old", "--scores", "new", "--json")
    assert "--scores was given more than once" in unused(result)
    assert result.json["metrics"]["auc"]["value"] == 1
