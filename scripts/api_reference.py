"""Write docs/api from the signatures and docstrings: `python -m scripts.api_reference`."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import metricfit
from metricfit._audit.workflow import Audit

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "api"

_RESULTS = (metricfit.Model, metricfit.Live, Audit)
_MARK = "<!-- Written by `python -m scripts.api_reference`. Edit the docstrings, not this page. -->\n"
_OPENING = """\
# Python API

These names are public, and all others are private. `help(name)` adds an example to what the pages say.

- `data` is a path, a list of paths, a pandas, Polars or Dask frame, an Arrow table, or an iterator of frames.
- `**options` are the [data options](../commands.md#data-options) of the command line, with underscores:
  `date_order="dmy"` for `--date-order dmy`, and `types={"zip": "category"}` for `--type zip=category`.
  They are typed, and `help` and editors list them by name.
- Estimators follow scikit-learn's rules. `classes_[1]` is positive unless `pos_label` says otherwise, and
  `predict` is `decision_function > 0`. Only their constructors are listed here.
- `fit` and `load` return a `Model`, `Model.live` a `Live`, and `audit` returns an `Audit`.
- Bad input raises `metricfit.InputError`, a `ValueError`. What changes how far a result can be trusted is a
  `metricfit.DataWarning`, and one of the result's [findings](../findings.md).
"""


def public_names() -> Iterator[tuple[str, str, Any]]:
    """The module, name and object of each public function and class, and of what `fit` and `audit` return."""
    for module in ("metricfit", *(f"metricfit.{name}" for name in metricfit._MODULES)):
        for name in sorted(import_module(module).__all__, key=str.swapcase):
            thing = getattr(import_module(module), name)
            if callable(thing) and thing not in _RESULTS:
                yield module, name, thing
        if module == "metricfit":
            for result in _RESULTS:
                for name, member in vars(result).items():
                    if not name.startswith("_"):
                        yield f"metricfit.{result.__name__}", name, member


def signature(thing: Any) -> str:
    """The parameters and their defaults, without annotations."""
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return ""
    parameters = list(inspect.signature(thing).parameters.values())
    if shared := getattr(thing, "data_options", ()):
        parameters = [
            *parameters[: -len(shared)],
            inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD),
        ]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"]))


def described(thing: Any) -> str:
    """A docstring in NumPy's style as Markdown, without its examples."""
    prose, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(thing) or "", flags=re.MULTILINE)
    parts = [prose.strip()]
    for title, text in zip(sections[::2], sections[1::2]):
        if title in ("Parameters", "Attributes", "Returns"):
            entries = re.findall(r"^(\S.*?)(?: : (.*))?$((?:\n+    .*)*)", text, re.MULTILINE)
            parts += [f"**{title}**", "\n".join(_bullet(*entry) for entry in entries)]
        elif title != "Examples":
            parts += [f"**{title}**", text.strip()]
    return "\n\n".join(parts)


def _bullet(name: str, kind: str, meaning: str) -> str:
    label = f"- `{name}` ({kind})" if kind else f"- `{name}`"
    return f"{label}: {' '.join(meaning.split())}" if meaning else label


def pages() -> dict[str, str]:
    """Each file's name and text: one for each module, and an index."""
    texts = {}
    index = [_MARK, _OPENING, "| Page | Names |\n| --- | --- |"]
    for module, members in groupby(public_names(), key=itemgetter(0)):
        file = f"{module.rpartition('.')[2].lower()}.md"
        things = {name: thing for _, name, thing in members}
        lines = [_MARK, f"# {module}\n"]
        for name, thing in things.items():
            call = [f"`{name}{signature(thing)}`\n"] if signature(thing) else []
            lines += [f"## {name}\n", *call, described(thing) + "\n"]
        texts[file] = "\n".join(lines)
        index.append(f"| [{module}]({file}) | {', '.join(f'`{name}`' for name in things)} |")
    return texts | {"index.md": "\n".join(index) + "\n"}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in pages().items():
        (FOLDER / file).write_text(text, "utf-8")
