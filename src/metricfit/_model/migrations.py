"""Turning what an older release saved into today's state, so that there is one reader."""

import re
from dataclasses import asdict
from typing import Any

import numpy as np

from metricfit._features.encoding import LARGEST, Encoding
from metricfit._io.numbers import singular
from metricfit._io.schema import DateRule, NumberRule, ReadingPlan
from metricfit._model.profile import BANDS, EDGES, date_parts, sources
from metricfit._saved import saved_array
from metricfit._types import State


def model_state(version: int, state: State) -> State:
    """The state of a model file of any version. It is changed in place."""
    if version < 3:
        state["model"]["encoding"]["spellings"] = {}
    if version < 2:
        _encoding_2(state["model"]["encoding"], state["summary"]["notes"])
        _profile_2(state["model"]["profile"], Encoding.from_state(state["model"]["encoding"]))
        state["model"] |= {"expected": None, "moves": {}}
        state["summary"] |= {"backtest": [], "entities": {}, "adjusted": [], "importance": {}, "monotone": {}}
        state["curves"] = None
    if version < 3:
        state["trained"] = None
        _rules_3(state["model"]["encoding"]["schema"]["plan"])
        state["curves"] = state["curves"] and state["curves"] | {"parts": {}}
        _notes_3(state["summary"].get("findings", state["summary"]["notes"]))
    return state


def folder_state(version: int, state: State) -> State:
    """`model_state` for a file of a `--state` folder."""
    if version < 2:
        _encoding_2(state["summary"]["encoding"], state["summary"]["tally"]["remarks"])
        state["settings"] |= dict.fromkeys(("checked_chance", "amount", "against"))
        state["summary"]["counts"] = None
        _sample_2(state["summary"]["sample"])
    schema = state["summary"]["encoding"]["schema"]
    if version < 3 and (group := schema["roles"]["group"]):  # Its rows got their folds by a loose spelling.
        schema["plan"]["loose"][group] = []
    if version < 3:
        state["summary"]["hashes"] = None
        state["summary"]["encoding"]["spellings"] = {}
        _rules_3(schema["plan"])
        _notes_3(state["notes"])
        for count in state["summary"]["tally"]["counts"]:
            count[3] = count[3] and re.sub(r'^".*" at |, read [^,]*$', "", count[3])
    return state


def _notes_3(findings: list[Any]) -> None:
    """Take out the cells that findings used to quote. In format 1 a finding is its message."""
    quoted = (
        r'(?<=, the first )".*" (?=at )|, read as [^ ]*(?=\.)|, as in ".*"|(?<=count as negative): .*(?=\.)'
    )
    for at, finding in enumerate(findings):
        if isinstance(finding, str):
            findings[at] = re.sub(quoted, "", finding)
        else:
            finding["message"] = re.sub(quoted, "", finding["message"])


def _rules_3(plan: State) -> None:
    """Go on reading "12,-" as -12, and a missing date that is tidy as a date, since it was learned so."""
    for rule in plan["numbers"].values():
        rule["dash"] = False
    for rule in plan["dates"].values():
        rule["stand_ins"] = False


def _profile_2(profile: State, encoding: Encoding) -> None:
    """Lay out the bands anew. Format 1 had the deciles for edges, and missing numbers in the last band."""
    width, (before, after) = len(encoding.centre), divmod(EDGES - 9, 2)
    deciles = saved_array(profile["edges"], np.float32, 9, width)
    old = saved_array(profile["counts"], np.int64, width + len(encoding.code_sources), BANDS)
    counts = np.zeros((len(sources(encoding, ())), BANDS), np.int64)
    counts[:width, 0], counts[:width, 1 + before : 11 + before] = old[:width, 10], old[:width, :10]
    counts[width : len(old)] = old[width:]
    ends = np.full((before, width), 2 * LARGEST, np.float32)
    between = np.vstack([deciles[0], deciles[:-1] / 2 + deciles[1:] / 2, deciles[-1]])
    profile |= {
        "edges": np.vstack([-ends, deciles, ends, ends[:after]]),
        "middles": np.pad(between, ((before, before + after), (0, 0)), "edge"),
        "counts": counts,
        "by_weight": counts[:0],
        "calendar": np.isin(np.arange(len(counts)), date_parts(encoding)),
        "scores": np.empty(0),
    }


def _sample_2(sample: State) -> None:
    """Move the verified rows to strata of their own.

    Format 1 kept them under their given labels, with a millionth of their priority. Where it had to drop some
    of a class, it holds no other rows of that class, and they stand for them all.
    """
    counts, masses, kept = np.zeros((2, 4)), np.zeros((2, 4)), np.minimum(sample["cutoff"] * 1e6, 1)
    for chunk in sample["chunks"]:
        if (verdict := chunk.pop("checked", None)) is None:
            continue
        verified, given = verdict >= 0, chunk["y"].astype(np.int8)
        chunk["y"] = np.where(verified, verdict == 1, chunk["y"])
        chunk["given"] = np.where(verified, given, np.int8(-1))
        chunk["priority"] = np.where(verified, chunk["priority"] * 1e6, chunk["priority"])
        cell, stands_for = (given[verified], 2 + verdict[verified]), 1 / kept[given[verified]]
        np.add.at(counts, cell, stands_for)
        np.add.at(masses, cell, stands_for * (chunk["weight"][verified] if "weight" in chunk else 1))
    sample["given_positives"] = int(sample["seen"][1])
    for name, moved in (("seen", counts.round()), ("mass", masses)):
        moved *= np.where(kept < 1, sample[name] / np.maximum(moved.sum(axis=1), 1e-300), 1)[:, None]
        moved = moved.astype(sample[name].dtype)
        sample[name] = np.append((sample[name] - moved.sum(axis=1)).clip(min=0), moved.sum(axis=0)[2:])
    sample["cutoff"] = np.append(np.where(kept < 1, kept, sample["cutoff"]), [kept.min()] * 2)


def _encoding_2(encoding: State, notes: list[str]) -> None:
    """Write the rules of format 1 as a plan. It kept units and some percent signs only in its notes."""
    schema = encoding["schema"]
    dialect = schema.pop("dialect")
    numbers = {}
    for name in schema["numbers"]:
        typical = dialect.get("typical", {}).get(name)
        hundredths = name in dialect.get("percent", ())
        whole = any(_noted("5% is read as 5", name, notes))
        units = _noted('The unit "(.+?)" was dropped', name, notes)
        numbers[name] = NumberRule(
            decimal=dialect.get("decimal", {}).get(name),
            percent=1.0 if not hundredths and (whole or (typical or 0) > 1) else 100.0,
            has_percent=hundredths or whole,
            unit=singular(units[0][1]) if units else "",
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
    encoding |= {"gaps": [], "counted": [], "muted": [[], [], []]}


def _noted(start: str, name: str, notes: list[str]) -> list[re.Match[str]]:
    """The notes with this start that list the column, whose name they cut at 60 characters."""
    shown = f'"{name}"' if len(name) <= 60 else f'"{name[:57]}..."'
    matches = (re.match(f"{start} in ", note) for note in notes)
    return [match for match in matches if match and shown in match.string[match.end() :]]
