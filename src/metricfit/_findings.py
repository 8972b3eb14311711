"""What a command noticed about the data, and how that reaches the user."""

import inspect
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

from metricfit._errors import listed, quote
from metricfit._results import FindingDict, Findings, Level


class DataWarning(UserWarning):
    """Something in the data changes how far a result can be trusted. The result lists it under `findings`."""

    __module__ = "metricfit"
    code = ""  # That of its finding.


@dataclass(frozen=True)
class Finding:
    """Something that a command noticed. It is a warning if it changes how far a result can be trusted.

    Programs match on `code`, which never changes its meaning. `docs/findings.md` lists them. A message
    shows a cell only through `cited`.
    """

    code: str
    level: Level
    columns: tuple[str, ...]
    message: str

    @classmethod
    def info(cls, code: str, message: str, columns: Iterable[str] = ()) -> "Finding":
        return cls(code, "info", tuple(dict.fromkeys(columns)), message)

    @classmethod
    def warning(cls, code: str, message: str, columns: Iterable[str] = ()) -> "Finding":
        return cls(code, "warning", tuple(dict.fromkeys(columns)), message)

    def uncited(self) -> "Finding":
        return replace(self, message=without_cells(self.message))

    def as_dict(self) -> FindingDict:
        return cast(FindingDict, asdict(self) | {"columns": list(self.columns)})

    @classmethod
    def from_state(cls, state: Any) -> "Finding":
        """From `as_dict`, or from the plain note that format 1 saved."""
        if isinstance(state, str):
            return cls.info("note", state)
        code, level, columns, message = (state[key] for key in ("code", "level", "columns", "message"))
        texts = [code, message, *columns]
        if level not in ("info", "warning") or not isinstance(columns, list) or {*map(type, texts)} != {str}:
            raise ValueError("a finding is malformed")
        return cls(code, level, tuple(columns), message)


def reported(findings: Iterable[Finding]) -> Findings:
    """The keys of a result: each finding once, warnings first."""
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: finding.level != "warning")
    return {"findings": [f.as_dict() for f in ordered], "notes": [f.message for f in ordered]}


def of_classes(by_class: Mapping[str, list[Finding]]) -> list[Finding]:
    """The findings of many classes, each kind once. A warning that not all share names its classes."""
    common = set.intersection(*map(set, by_class.values()))
    alike: dict[Any, dict[str, Finding]] = {}
    for name, findings in by_class.items():
        for finding in findings:
            kind = finding.code, finding.columns if finding.level == "info" else None
            alike.setdefault(finding if finding in common else kind, {}).setdefault(name, finding)
    joined = []
    for each in alike.values():
        (name, first), *others = each.items()
        if first.level == "warning" and first not in common:
            more = f" The like holds for {listed(name for name, _ in others)}." if others else ""
            columns = [column for finding in each.values() for column in finding.columns]
            first = Finding.warning(first.code, f"For {quote(name)}: {first.message}{more}", columns)
        joined.append(first)
    return joined


def cited(cells: str) -> str:
    """The part of a message that shows cells. A cell may name a person, so nothing that is saved keeps it."""
    return f" [as in {cells}]"


def without_cells(message: str) -> str:
    return re.sub(r" \[as in .*\]", "", message, flags=re.DOTALL)


def for_saving(result: Mapping[str, Any]) -> Any:
    """A copy of a result in which the findings give only the places of cells."""
    return {**result, **reported(Finding.from_state(each).uncited() for each in result["findings"])}


def raise_warnings(result: Findings) -> None:
    """Issue a `DataWarning` for each warning, at the line of the user's code that called us."""
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, depth = frame.f_back, depth + 1
    for finding in result["findings"]:
        if finding["level"] == "warning":
            warning = DataWarning(finding["message"])
            warning.code = finding["code"]
            warnings.warn(warning, stacklevel=depth)
