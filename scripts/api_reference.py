"""Write docs/api.md from the signatures and docstrings: `python -m scripts.api_reference`."""

import inspect
from collections.abc import Iterator
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import metricfit
from metricfit._workflows.audit.run import Audit

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"

_RESULTS = (metricfit.Model, Audit)
_OPENING = """\
<!-- Written by `python -m scripts.api_reference`. Edit the docstrings, not this page. -->

# Python API

These names are public, and all others are private. `help(name)` gives the parameters and an example.

- `data` is a path, a list of paths, a pandas, Polars or Dask frame, an Arrow table, or an iterator of frames.
- `**options` are the [data options](commands.md#data-options) of the command line, with underscores:
  `date_order="dmy"` for `--date-order dmy`, and `types={"zip": "category"}` for `--type zip=category`.
  They are typed, and `help` and editors list them by name.
- Estimators follow scikit-learn's rules. `classes_[1]` is positive unless `pos_label` says otherwise, and
  `predict` is `decision_function > 0`. Only their constructors are listed here.
- `fit` and `load` return a `Model`, and `audit` returns an `Audit`.
- Bad input raises `metricfit.InputError`, a `ValueError`. What changes how far a result can be trusted is a
  `metricfit.DataWarning`, and one of the result's [findings](findings.md).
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


def page() -> str:
    lines = [_OPENING]
    for module, members in groupby(public_names(), key=itemgetter(0)):
        lines.append(f"## {module}\n")
        for _, name, thing in members:
            summary = " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())
            lines.append(f"- `{name}{signature(thing)}`<br>{summary}")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
