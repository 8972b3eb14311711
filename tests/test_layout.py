"""The shape of the source, beyond the layers that `lint-imports` checks."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import metricfit

SOURCE = Path(metricfit.__file__).parent
TREES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in SOURCE.rglob("*.py")
}


def imported_by(tree):
    """Our own modules that a file imports anywhere, in a function or only for its types too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module in TREES:
            for alias in node.names:
                yield whole if (whole := f"{node.module}.{alias.name}") in TREES else node.module


def test_no_files_import_each_other_in_a_circle():
    order = list(
        TopologicalSorter({name: set(imported_by(tree)) for name, tree in TREES.items()}).static_order()
    )
    assert order.index("metricfit._errors") < order.index("metricfit._fit.pipeline")


def test_no_function_that_steers_a_command_is_longer_than_a_screen():
    steering = ("_cli", "_fit", "_forecast", "_scoring", "_audit", "_history", "_export")
    lengths = {
        f"{module}.{node.name}": node.end_lineno - node.body[bool(ast.get_docstring(node))].lineno + 1
        for module, tree in TREES.items()
        if module.partition(".")[2].startswith(steering)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and len(node.body) > 1
    }
    assert "metricfit._fit.pipeline.train" in lengths
    assert {name: lines for name, lines in lengths.items() if lines > 45} == {}


def test_nothing_tests_the_type_of_a_family_or_a_scorer():
    tested = [
        ast.unparse(node.args[1])
        for tree in TREES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass")
    ]
    assert tested and [kind for kind in tested if re.search("Scorer|Family|Candidate", kind)] == []


def test_every_file_that_the_manual_names_exists():
    root = SOURCE.parents[1]
    for page in (root / "docs").rglob("*.md"):
        for name in re.findall(r"`([\w/]+/\w+\.py)`", page.read_text("utf-8")):
            assert (SOURCE / name).exists() or (root / name).exists(), f"{page.name}: {name}"
