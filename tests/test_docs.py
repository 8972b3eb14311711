"""The manual's examples run, and its reference matches the code."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

from metricfit._cli.app import build
from scripts import api_reference

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"


def blocks(page, language):
    """Each fenced block of a language, after empty lines that keep its line numbers."""
    text = page.read_text("utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def flags(parameters):
    return {flag for parameter in parameters for flag in parameter.opts if flag.startswith("-")}


PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


@pytest.mark.expects("few-rows", "leak", "noise-unsettled", "noise-upper-bound", "repeated-entity")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: str(page.relative_to(ROOT))
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    try:
        for block in blocks(page, "python"):
            exec(compile(block, page, "exec"), vars(module))
    except ImportError as error:
        if "torch" not in str(error):
            raise
        pytest.skip("PyTorch is not installed")


def run_commands(page, folder):
    command = f'metricfit() {{ {shlex.quote(sys.executable)} -m metricfit "$@"; }}'
    script = "\n".join([command, *blocks(page, "sh")])
    result = subprocess.run(
        ["bash", "-euc", script], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(result.stdout)  # With pytest -s, this is what the page quotes.
    assert result.returncode == 0, result.stdout
    assert set(re.findall(r"(?:-o|--report) (\S+)", script)) <= set(os.listdir(folder))
    return result.stdout


@pytest.mark.skipif(shutil.which("bash") is None, reason="needs bash")
def test_the_walkthrough_runs(real_data, tmp_path):
    shutil.copy(real_data.path("bank-marketing"), tmp_path)
    assert "Status: ok" in run_commands(DOCS / "walkthrough.md", tmp_path)


@pytest.mark.skipif(shutil.which("bash") is None, reason="needs bash")
def test_the_year_runs_and_goes_as_it_is_told(tmp_path):
    subprocess.run([sys.executable, "-c", *blocks(DOCS / "year.md", "python")], cwd=tmp_path, check=True)
    shown = run_commands(DOCS / "year.md", tmp_path)
    for words in (
        'In "2025-03": Drift since training in "rate"',
        "Stopped with status 3",
        "worse than it promised",
        'ahead of "summer.mfit"',
    ):
        assert words in shown


@pytest.mark.skipif(shutil.which("bash") is None, reason="needs bash")
def test_fraud_and_churn_run_from_a_database(tmp_path):
    subprocess.run([sys.executable, "-c", blocks(DOCS / "events.md", "python")[0]], cwd=tmp_path, check=True)
    shown = run_commands(DOCS / "events.md", tmp_path)
    assert "Status: ok" in shown and "Wrote the predictions to calls" in shown


def test_commands_in_the_manual_use_real_flags():
    commands = build().commands
    for page in PAGES:
        text = page.read_text("utf-8").replace("\\\n", " ")
        for name, rest in re.findall(rf"\bmetricfit ({'|'.join(commands)}) ([^`|\n]*)", text):
            used = set(re.findall(r"(?<!\S)--[a-z-]+", rest))
            assert used <= flags(commands[name].params) | {"--help"}, page


def test_the_command_reference_lists_each_commands_flags():
    sections = dict(
        re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (DOCS / "commands.md").read_text("utf-8"), re.M)
    )

    def listed(section):
        cells = " ".join(re.findall(r"^\| (.*?) \|", sections[section], re.MULTILINE))
        return set(re.findall(r"`(--?[a-z-]+)", cells))

    for name, command in build().commands.items():
        shared = listed("Data options") if "--target" in flags(command.params) else set()
        assert listed(name) | shared == flags(command.params), name


def test_the_api_reference_is_current():
    pytest.importorskip("torch", reason="PyTorch is not installed")
    written = {page.name: page.read_text("utf-8") for page in api_reference.FOLDER.iterdir()}
    assert written == api_reference.pages(), "run python -m scripts.api_reference"


def test_the_api_reference_speaks_of_every_parameter():
    pytest.importorskip("torch", reason="PyTorch is not installed")
    for module, name, thing in api_reference.public_names():
        text = api_reference.described(thing)
        if api_reference.signature(thing) and not re.search(r"as in\s|as there|those of|attributes of", text):
            shared = {"self", "data", "options", *getattr(thing, "data_options", ())}
            unnamed = set(inspect.signature(thing).parameters) - shared - set(re.findall(r"\w+", text))
            assert not unnamed, (module, name)


def test_every_page_is_in_the_navigation():
    listed = set(re.findall(r"(\S+\.md)$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.MULTILINE))
    assert listed == {page.relative_to(DOCS).as_posix() for page in PAGES[1:]}
