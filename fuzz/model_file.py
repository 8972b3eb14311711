"""Change the contents of valid model files, sign them again, and use whatever still loads."""

import copy
import json
import random
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import metricfit
from fuzz.runner import run
from metricfit._model.file import FORMAT_VERSION, KIND
from metricfit._saved import read_archive, write_archive
from metricfit._scoring.model import write_predictions

FIXTURES = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / f"format-{FORMAT_VERSION}"
_VALUES: list[Any] = [
    None,
    True,
    0,
    -1,
    1,
    2**31,
    2**70,
    10**400,
    0.5,
    -1e308,
    1e-320,
    "",
    "x",
    "<b>",
    "\ud800",
    [],
    {},
    [[]],
    [1, 2],
]
_FLOATS = [0.0, -1.0, np.nan, np.inf, -np.inf, 3e38, 1e18, -1e18, 1e99, 1e300, 1e-45, 1e-320]
_INTEGERS = [0, 1, -1, 2, 127, 255, 2**15, 2**31 - 1, -(2**31), 2**32, 2**60, 3 << 60, 2**63 - 1]


@cache
def _originals() -> list[tuple[int, Any, Path]]:
    """The format version and the state of each fixture of every version, and rows that it can score."""
    return [
        (*read_archive(listing.parent / name, KIND, FORMAT_VERSION), listing.parent / case["rows"])
        for listing in sorted(FIXTURES.parent.glob("format-*/expected.json"))
        for name, case in json.loads(listing.read_text()).items()
    ]


def _places(tree: Any) -> Iterator[tuple[Any, Any]]:
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from _places(tree[key])


def _changed_array(rng: random.Random, array: np.ndarray) -> np.ndarray:
    way = rng.random()
    if way < 0.1 or not array.size or not array.ndim:
        return np.resize(array, rng.choice([0, 1, array.size + 1, (array.size, 1), ()]))
    if way < 0.15:
        return array[:-1]
    if way < 0.2:
        return array.astype(rng.choice(["f2", "f4", "f8", ">f8", "i1", "u1", "i4", "u4", "i8", "?"]))
    flat = array.reshape(-1).copy()
    at = slice(None) if way < 0.3 else rng.randrange(len(flat))
    own = flat[rng.randrange(len(flat))].item()
    flat[at] = np.array(
        rng.choice([own, own + 1, own - 1, *(_FLOATS if array.dtype.kind == "f" else _INTEGERS)])
    ).astype(flat.dtype)
    return flat.reshape(array.shape)


def _mutate(rng: random.Random, state: Any) -> None:
    places = list(_places(state))
    arrays = [(holder, key) for holder, key in places if isinstance(holder[key], np.ndarray)]
    if arrays and rng.random() < 0.6:
        holder, key = rng.choice(arrays)
        with np.errstate(all="ignore"):
            holder[key] = _changed_array(rng, holder[key])
        return
    if rng.random() < 0.4:  # The schema is small beside the rest, and has the most rules.
        with suppress(LookupError, TypeError):
            places = list(_places(state["model"]["encoding"]["schema"])) or places
    (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(other[other_key] if rng.random() < 0.3 else rng.choice(_VALUES))


def case(rng: random.Random) -> None:
    version, original, rows = rng.choice(_originals())
    state = copy.deepcopy(original)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        _mutate(rng, state)
    with tempfile.TemporaryDirectory() as folder, suppress(metricfit.InputError):
        write_archive(Path(folder) / "m.mfit", KIND, version, state)
        model = metricfit.load(Path(folder) / "m.mfit")
        json.dumps(model.info(), allow_nan=False)
        assert repr(model) and model._repr_html_()
        assert np.isfinite(model.decision_function(rows)).all()
        chances = model.predict_proba(rows)
        assert ((chances >= 0) & (chances <= 1)).all()
        if rng.random() < 0.2:
            model.evaluate(rows)
        write_predictions(model, rows, Path(folder) / "p.csv", explain=rng.choice([0, 3]))
        if rng.random() < 0.3:
            model.monitor([rows] * 4)
            model.adjust(threshold=rng.choice(["top=5%", "f1"]))


if __name__ == "__main__":
    run(case)
