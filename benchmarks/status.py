"""How often `monitor` and `evaluate` raise an alarm on simulated batches, sound and broken.

python -m benchmarks.status [sound] [broken] [--models 5] [--batches 8]
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

import metricfit
from benchmarks import tables

SIZES = (200, 2_000, 20_000)


@dataclass(frozen=True)
class World:
    """A population, and how a model is trained on it. A flag in 1.5% of the rows marks many positives."""

    options: dict[str, Any] = field(default_factory=dict)
    training_rows: int = 6_000
    intercept: float = -3.5
    each: int = 1  # The mean number of a customer's rows, which share `a`, `b`, the flag and some luck.
    uneven: bool = False
    jitter: float = 0.0  # On what a customer's rows share.
    name: str | None = None  # Of the column of customers.
    missed: float = 0.0  # The share of the positives that are labelled negative.
    sampled: bool = False  # Whether one negative in ten is kept, with a weight that undoes that.

    def rows(self, count: int, rng: np.random.Generator, slope: float = 1, shift: float = 0) -> pd.DataFrame:
        count *= 5 if self.sampled else 1
        sizes = rng.lognormal(-0.5, 1, count) if self.uneven else np.ones(count)
        sizes = np.ceil(self.each * sizes).astype(int)
        who = np.repeat(np.arange(count), sizes.clip(max=count))[:count]
        a, b = rng.normal(size=(2, count))[:, who] + self.jitter * rng.normal(size=(2, count))
        flag, x = (rng.random(count) < 0.015)[who], rng.normal(size=count)
        luck = (self.each > 1) * rng.normal(size=count)[who]
        log_odds = self.intercept + shift + slope * (a + b / 2 + 0.7 * x + 4 * flag) + luck
        y = (rng.logistic(size=count) < log_odds) & (rng.random(count) >= self.missed)
        frame = pd.DataFrame({"a": a, "b": b, "x": x}).round(4).assign(flag=1 * flag, y=1 * y)
        frame["amount"] = np.exp(4 + x / 2 + rng.normal(size=count)).round(2)
        if self.name:
            frame[self.name] = [f"c{number}" for number in rng.integers(10**12, size=count)[who]]
        if "time" in self.options:
            frame["at"] = pd.date_range("2025-01-01", "2025-12-31", periods=count)
        if "weight" in self.options:
            frame["w"] = np.where(y, 1, 10) if self.sampled else frame["amount"]
        return frame[y | (rng.random(count) < 0.1)] if self.sampled else frame


WORLDS = {
    "Plain": World(),
    "600 training rows": World(training_rows=600),
    "Rare positives": World(intercept=-6),
    "Twelve months": World({"time": "at"}),
    "Customers, `--group`": World({"group": "who"}, each=20, name="who"),
    "Uneven, alike customers, `--group`": World(
        {"group": "who"}, each=20, uneven=True, jitter=0.4, name="who"
    ),
    "Customers, named": World(each=20, name="customer_id"),
    "Customers, unnamed": World(each=20),
    "Weights that undo a sampling": World({"weight": "w"}, sampled=True),
    "Amounts as weights": World({"weight": "w"}),
    "Wrong labels": World({"noise": (0.3, 0)}, missed=0.3),
    "Ranked by amount": World({"amount": "amount", "metric": "amount@5%"}),
}
Draw = Callable[..., pd.DataFrame]
BREAKS: dict[str, tuple[str, Callable[[Draw], pd.DataFrame]]] = {
    "Flag stuck at 0": ("monitor", lambda draw: draw().assign(flag=0)),
    "`a` blank": ("monitor", lambda draw: draw().assign(a=np.nan)),
    "`x` a copy of `a`": ("monitor", lambda draw: draw().eval("x = a")),
    "Labels by chance": ("evaluate", lambda draw: draw(slope=0, shift=1)),
    "Odds doubled": ("evaluate", lambda draw: draw(shift=0.7)),
    "Slope halved": ("evaluate", lambda draw: draw(slope=0.5, shift=0.7)),
}


def statuses(
    world: World, command: str, batch: Callable[[Draw], pd.DataFrame], size: int, options: argparse.Namespace
) -> Iterator[Any]:
    """The result of each batch under each model."""
    for seed in range(options.models):
        rng = np.random.default_rng([seed, size])
        if (key := (id(world), seed)) not in options.fitted:
            training = world.rows(world.training_rows, np.random.default_rng(seed))
            options.fitted[key] = metricfit.fit(
                training, target="y", model="linear", threshold="top=5%", threads=1, **world.options
            )
        for _ in range(options.batches):
            rows = batch(lambda rng=rng, **how: world.rows(size, rng, **how))
            if rows["y"].nunique() == 2:
                yield getattr(options.fitted[key], command)(rows, time=world.options.get("time"), threads=1)


def alarms(results: Iterator[Any], codes: Counter[str]) -> str:
    raised = []
    for result in results:
        raised.append(result["status"] != "ok")
        codes.update({f["code"] for f in result["findings"] if raised[-1] and f["level"] == "warning"})
    return f"{np.mean(raised):.0%}"


def sound(options: argparse.Namespace) -> None:
    """Each cell has the share of sound batches that are not ok, in `monitor` and in `evaluate`."""
    tables.header(["Rows", *(f"{size:,}" for size in SIZES), "Warnings"])
    for name, world in WORLDS.items():
        codes: Counter[str] = Counter()
        cells = [
            " / ".join(
                alarms(statuses(world, command, lambda draw: draw(), size, options), codes)
                for command in ("monitor", "evaluate")
            )
            for size in SIZES
        ]
        del codes["few-rows"]
        tables.row([name, *cells, ", ".join(f"{count} {code}" for code, count in codes.most_common())])


def broken(options: argparse.Namespace) -> None:
    """Each cell has the share of broken batches that are not ok, at the two larger sizes."""
    worlds = ("Plain", "Customers, `--group`", "Weights that undo a sampling")
    tables.header(["Break", "Command", *worlds])
    for name, (command, batch) in BREAKS.items():
        cells = [
            " / ".join(
                alarms(statuses(WORLDS[key], command, batch, n, options), Counter()) for n in SIZES[1:]
            )
            for key in worlds
        ]
        tables.row([name, f"`{command}`", *cells])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sound, broken)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--models", type=int, default=5)
    parser.add_argument("--batches", type=int, default=8)
    warnings.simplefilter("ignore")
    for part in (given := parser.parse_args(namespace=argparse.Namespace(fitted={}))).parts:
        parts[part](given)
