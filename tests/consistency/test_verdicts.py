import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from metricfit import InputError
from metricfit.consistency import check_loss, psi_transform

TASKS = ("binary", "auc", "multiclass", "multilabel")

# The first letter of each verdict: binary, AUC, (pairwise, one-vs-all), (pairwise, weighted, Hamming).
FAMILIES = {
    "c c cc icc": [
        *(
            "exponential",
            "1 / exp(t)",
            "2^(-t)",
            "exp(1 - t)",
            "sqrt(exp(-2*t))",
            "1e-40 * e^(-1000*t) + 1e-30",
        ),
        *("logistic", "log(1 + exp(t)) - t", "-log(1 / (1 + exp(-t)))", "log(1 + 2^-t) / log(2)"),
        *(
            "max(0, -t) + log(1 + exp(-abs(t)))",
            "log(exp(t/2) + exp(-t/2)) - t/2",
            "log(1 + exp(-t/1e6)) - 5",
        ),
        *("squared_hinge", "max(0, 1 - t) * (1 - t)", "((1 - t + abs(1 - t)) / 2)^2", "max(0, log(2) - t)^2"),
        *("q_norm_hinge", "max(0, (1 - t)^3)", "max(0, 1 - t)^1.5", "modified_huber", "sqrt(1 + t^2) - t"),
        *("max(exp(-t), 1 - t)", "max(0, exp(-t) - 0.5)^2", "exp(-t) + 0.01 * exp(-t^2)"),
        *("square", "t^2 - 2*t + 1", "abs(t - 1)^2", "3 * (1 - 2*t)^2 + 7", "(t - 1) * (t - 1)"),
    ],
    "c i ii iic": [
        *(
            "hinge",
            "(1 - t + abs(1 - t)) / 2",
            "1 - min(1, t)",
            "max(0, 1 - 1000*t)",
            "1e-9 * max(0, 1 - t/1e6)",
        ),
        *("absolute", "sqrt(t^2 - 2*t + 1)", "max(exp(-t), 0.5)", "max(0, sqrt(2) - t) + 1e20"),
    ],
    "i i ii iii": [
        *(
            "perceptron",
            "(abs(t) - t) / 2",
            "t^2",
            "1",
            "t",
            "exp(t)",
            "(1 + 1e12*t)^2",
            "max(0, 1 - t, 1 - 2*t)",
        ),
        *("exp(-t) + 1e-9 * abs(t)", "1 / (1 + exp(-t))", "min(1, max(0, -t))"),
        *("min(4, max(0, 1 - t, 1 - 1.1*t))", "min(abs(1 - t), abs(3 + t))", "1 - exp(-t^2)"),
    ],
    "c u uc icc": ["(1 - t)^4", "exp(-t) + t^2"],
    "c c ci cic": [
        *("sigmoid", "5 - 1 / (1 + exp(-1000*t))", "1 / (1 + exp(t^3))", "1 - t / (1 + abs(t))"),
        *("ramp", "max(0, 1 - t) - max(0, -t)", "max(0, min(1, (1 - t) / 2))", "min(1, exp(-1e-20*t))"),
    ],
    "c u uu uuc": ["1 / (1 + exp(t))^2", "min(1, (1 - t)^2)", "log(1 + (1 - t)^2)", "min(3, max(0, 1 - t))"],
    "u u uu uuu": ["1 - t", "1 / (1 + exp(t)) - 0.001*t"],
}


def letters(loss):
    checks = [check_loss(loss, task=task) for task in TASKS]
    for check in checks:
        assert (check.counterexample is not None) == (check.verdict == "inconsistent")
        json.dumps(check.as_dict(), allow_nan=False)
    return " ".join("".join(form.verdict[0] for form in check.forms or [check]) for check in checks)


@pytest.mark.parametrize(("loss", "verdicts"), [(x, key) for key, family in FAMILIES.items() for x in family])
def test_rescaled_and_rewritten_forms_share_a_verdict(loss, verdicts):
    assert letters(loss) == verdicts


@pytest.mark.parametrize(
    ("loss", "verdicts"),
    [
        (lambda t: max(0, 1 - t), "u i ii iiu"),
        (lambda t: 3 * np.abs(0.7 - t), "u i ii iiu"),
        (lambda t: np.maximum(0, -t), "i i ii iii"),
        (lambda t: np.log1p(np.exp(-t)), "u u uu iuu"),
        (lambda t: (1 - t) ** 2, "u u uu iuu"),
        (lambda t: max(0, 1 - t) ** 1.01, "u u uu uuu"),
        (lambda t: 1 / (1 + np.exp(t)), "u u uu uuu"),
        (lambda t: 1e13 + np.exp(-t), "u u uu uuu"),
        (np.log, "u u uu uuu"),
    ],
)
def test_a_function_is_refuted_but_never_proved(loss, verdicts):
    assert letters(loss) == verdicts


@pytest.mark.parametrize(
    ("loss", "task", "verdict", "words"),
    [
        ("exp(-t) + 1e-9 * max(0, 1 - t)", "auc", "inconsistent", "kink at t = 1"),
        ("exp(-t) + 1e-200 * max(0, 1 - t)", "auc", "unknown", "kink at t = 1"),
        ("exp(-t) + 1e-200 * abs(t)", "binary", "unknown", "kink at t = 0"),
        ("exp(-t) + max(0, -1e9 - t)", "multiclass", "unknown", "kink at t = -1e+09"),
        ("exp(-t) + 1e-9 * exp(-(t - 5000)^2)", "auc", "unknown", "bends downward at t = 5000"),
        ("max(0, 1 - t) + 1e-30 * max(0, 1e-9 - abs(t - 1e40))", "auc", "unknown", "drops at t = 1e+40"),
        ("min(1e200, exp(-t))", "auc", "unknown", "drops at t = -460.517"),
        ("exp(-t) + 1e-100 * max(0, t - 1e50)^2", "auc", "unknown", "open problem"),
        ("(1 - t)^2 + 1e-100 * t^4", "auc", "unknown", "non-increasing"),
        ("(1 - t)^2 - 1e-100 * t^4", "binary", "unknown", "bends downward"),
        ("1 / (1 + exp(t)) - 1e-100 * max(0, t - 1e50)", "binary", "unknown", "bounded below"),
        ("min(1, max(0, 1 - t)) - 2 * max(0, 1 - abs(t + 1e40))", "binary", "unknown", "not convex"),
        ("min(1, max(0, 1 - t)) + 1e-30 * min(1, max(0, -1e9 - t))", "auc", "unknown", "that sum grows"),
        ("min(4, max(0, 1 - t, 1 - t - 1e-30*t))", "binary", "unknown", "not convex"),
        ("exp(-t) - 1e-100 * t", "binary", "unknown", "bounded below"),
        ("exp(-t) * (t - 50) / (t - 50)", "binary", "unknown", "divides by zero at t = 50"),
        ("exp(-t) + 0 / (t^2 - 2)", "binary", "unknown", "divides by zero at t = 1.41421"),
        ("exp(-t) + 0 * log(t + 1e9)", "binary", "unknown", "logarithm of zero at t = -1e+09"),
        ("max(0, 1 - t) + sqrt(1e9 - t)^2 + t", "binary", "unknown", "root of a negative"),
        ("exp(-t) + 1/0", "binary", "unknown", "divides by zero"),
        ("9^9^9^9 * exp(-t)", "auc", "consistent", "Gao and Zhou"),
        ("exp(-t) + exp(exp(exp(exp(100))))", "binary", "consistent", "Bartlett"),
        ("max(0, 1 - t)^1e9", "multiclass", "consistent", "Zhang"),
        ("+".join(f"log(1 + exp({k} - t/{k}))" for k in range(1, 13)), "auc", "consistent", "Gao and Zhou"),
        ("square", "auc", "consistent", "Gao et al. (2013)"),
    ],
)
def test_faults_too_small_or_far_for_a_grid(loss, task, verdict, words):
    check = check_loss(loss, task=task)
    assert check.verdict == verdict
    assert words in check.reason


@pytest.mark.parametrize(
    "loss",
    [
        "exp(" * 45 + "-t" + ")" * 45,
        "abs(1 - " * 40 + "t" + ")" * 40,
        "^".join(["(2 + t*t)"] * 20),
        "+".join(f"1/({k} + exp({k}*t) + t^2)^{k}" for k in range(1, 25)),
        "(1e300 * t + 1e-300)^31 - (t + 3)^1e300",
        "2^(1/1e300 - t) + (1e300 + 7)^(1/63) * t^(1e300 + 0.5)",
    ],
    ids=lambda text: text[:20],
)
def test_heavy_formulas_finish_off_the_main_thread(loss):
    with ThreadPoolExecutor(1) as pool:
        check = pool.submit(check_loss, loss, task="auc").result()
    assert check.verdict == "unknown" or check.counterexample or "is proved" in check.reason


def test_one_form_can_be_asked_for():
    assert check_loss("logistic", task="multilabel").verdict == "inconsistent"
    assert check_loss("logistic", task="multilabel", strategy="weighted").verdict == "consistent"
    assert check_loss("hinge", task="multi-class", strategy="ova").strategy == "one-vs-all"
    with pytest.raises(InputError, match="binary, auc, multiclass, multilabel"):
        check_loss("hinge", task="ranking")
    with pytest.raises(InputError, match="pairwise, one-vs-all"):
        check_loss("hinge", task="multiclass", strategy="weighted")
    with pytest.raises(InputError, match="one form only"):
        check_loss("hinge", task="auc", strategy="pairwise")


def logistic_psi(x):
    return ((1 + x) * np.log1p(x) + (1 - x) * np.log(np.maximum(1 - x, 1e-300))) / 2


@pytest.mark.parametrize(
    ("loss", "closed_form", "at_six_tenths"),
    [
        ("hinge", lambda x: x, 0.6),
        (lambda t: max(0, 1 - t / 1000), lambda x: x, 0.6),
        ("square", np.square, 0.36),
        ("squared_hinge", np.square, 0.36),
        ("exponential", lambda x: 1 - np.sqrt(1 - x**2), 0.2),
        ("exp(-1e-30 * t)", lambda x: 1 - np.sqrt(1 - x**2), 0.2),
        ("logistic", logistic_psi, 0.192745),
        ("log(1 + exp(t)) - t", logistic_psi, 0.192745),
        ("perceptron", np.zeros_like, 0),
        ("exp(t)", np.zeros_like, 0),
    ],
)
def test_psi_has_its_closed_form(loss, closed_form, at_six_tenths):
    psi, theta = psi_transform(loss), np.linspace(0, 1, 21)
    np.testing.assert_allclose(psi(theta), closed_form(theta), atol=1e-9)
    assert psi(0.6) == pytest.approx(at_six_tenths, abs=1e-6)


def test_psi_bounds_the_excess_error():
    rng = np.random.default_rng(0)
    eta, scores = rng.random((200, 5)), rng.normal(size=(200, 5))
    error = (np.abs(2 * eta - 1) * ((scores > 0) != (eta > 0.5))).mean(axis=1)
    risk = (eta * np.exp(-scores) + (1 - eta) * np.exp(scores) - 2 * np.sqrt(eta * (1 - eta))).mean(axis=1)
    psi = psi_transform("exponential")
    assert (psi(error) <= risk).all()
    np.testing.assert_allclose(psi.inverse([0.2, 5.0]), [0.6, 1.0], atol=1e-8)


def test_psi_refuses_what_it_cannot_bound():
    for loss in ("sigmoid", "exp(-t) + 1e-9 * exp(-(t - 5000)^2)", "log(t)", "1 - t", np.cos):
        with pytest.raises(InputError, match="needs a convex loss"):
            psi_transform(loss)
    with pytest.raises(InputError, match="from 0 to 1"):
        psi_transform("hinge")(1.5)


def test_heavy_libraries_load_only_on_use():
    script = """
import sys
import metricfit.consistency
from metricfit._cli.app import run
assert not {"sympy", "sklearn", "matplotlib"} & set(sys.modules)
try:
    run(["check-loss", "-min(0, t - 1)", "--task", "auc", "--json"])
finally:
    assert not {"sklearn", "matplotlib", "numba"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    result = json.loads(done.stdout)
    assert result["verdict"] == "inconsistent"
    assert result["counterexample"]["reached"] < result["counterexample"]["best"]


@pytest.mark.parametrize(
    ("task", "heading"), [("auc", "Mass"), ("multiclass", "Class"), ("multilabel", "Label")]
)
def test_the_command_shows_the_counterexample(task, heading, capsys):
    from metricfit._cli.commands import check_loss as command

    command("hinge", task)
    printed = capsys.readouterr().out
    assert printed.startswith(f"max(0, 1 - t) for {task}: inconsistent")
    assert heading in printed
    assert "best possible" in printed
