"""The shape of the source, beyond the layers that `lint-imports` checks."""

import ast
import re
from collections import Counter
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


def test_a_class_name_has_one_meaning():
    classes = (node for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    names = Counter(node.name for node in classes if not node.name.startswith("_"))
    assert [name for name, count in names.items() if count > 1] == []


def test_every_file_that_the_manual_names_exists():
    root = SOURCE.parents[1]
    for page in (root / "docs").rglob("*.md"):
        for name in re.findall(r"`([\w/]+/\w+\.py)`", page.read_text("utf-8")):
            assert (SOURCE / name).exists() or (root / name).exists(), f"{page.name}: {name}"
