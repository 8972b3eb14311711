"""Turning what an older release saved into today's state, so that there is one reader."""

import re
from collections.abc import Iterable
from dataclasses import asdict

from metricfit._io.cells.numbers import singular
from metricfit._io.plan import DateRule, NumberRule, ReadingPlan
from metricfit._types import State


def model_state(version: int, state: State) -> State:
    """The state of a model file of any version. It is changed in place."""
    if version < 2:
        _encoding_2(state["model"]["encoding"], state["summary"]["notes"])
        state["summary"]["backtest"] = []
    return state


def folder_state(version: int, state: State) -> State:
    """The same for a file of a `--state` folder."""
    if version < 2:
        _encoding_2(state["summary"]["encoding"], state["summary"]["tally"]["remarks"])
    return state


def _encoding_2(encoding: State, notes: list[str]) -> None:
    _add_plan(encoding["schema"], notes)
    encoding |= {"gaps": [], "muted": [[], []]}


def _add_plan(schema: State, notes: list[str]) -> None:
    """Write the rules of format 1 as a plan. It kept units and some percent signs only in its notes."""
    dialect = schema.pop("dialect")
    numbers = {}
    for name in schema["numbers"]:
        typical = dialect.get("typical", {}).get(name)
        hundredths = name in dialect.get("percent", ())
        whole = any(_noted("5% is read as 5", name, notes))
        numbers[name] = NumberRule(
            decimal=dialect.get("decimal", {}).get(name),
            percent=1.0 if not hundredths and (whole or (typical or 0) > 1) else 100.0,
            has_percent=hundredths or whole,
            unit=next(
                (singular(found[1]) for found in _noted('The unit "(.+?)" was dropped', name, notes)), ""
            ),
            bounds=False,
            typical=typical,
        )
    plan = ReadingPlan(
        numbers=numbers,
        dates={name: DateRule(dialect.get("date_order", {}).get(name)) for name in schema["dates"]},
        loose={name: [] for name in (*schema["categories"], *schema["texts"])},
        missing=dialect.get("missing", []),
        sep=dialect.get("sep"),
        order=dialect.get("order", []),
        printed=False,
    )
    schema["plan"] = asdict(plan)


def _noted(start: str, name: str, notes: list[str]) -> Iterable[re.Match[str]]:
    """The notes with this start that list the column, whose name they cut at 60 characters."""
    shown = f'"{name}"' if len(name) <= 60 else f'"{name[:57]}..."'
    found = (re.match(f"{start} in ", note) for note in notes)
    return (match for match in found if match and shown in match.string[match.end() :])
