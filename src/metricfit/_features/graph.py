"""The few operations in which columns and scorers write an export. Each format spells them its own way."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metricfit._features.rows import FIRST_CODE, MISSING_CODE
from metricfit._io.schema import DateRule, NumberRule
from metricfit._types import Array

OUTPUTS = ("score", "probability", "flagged")
PLAIN_NUMBER = (
    "[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?"  # The text that every engine casts alike.
)
Operand: TypeAlias = "Tensor | Array | float"
# From a table of values to each row's value, at the place of its cell. A cell without a key gets the last.
Finder: TypeAlias = Callable[[Array], "Tensor"]


@dataclass(frozen=True, eq=False)
class Tensor:
    """Columns of doubles, or of truths, with a row for each row of the table.

    Operands broadcast as in NumPy. A missing value passes through arithmetic, and fails every comparison.
    """

    __array_ufunc__ = None  # An array on the left leaves the operation to the tensor.

    graph: "Graph"
    held: Any  # What the format has made of it.
    width: int

    def apply(self, operation: str, *others: Operand) -> "Tensor":
        """An operation on each cell, by its name in ONNX."""
        operands = [x if isinstance(x, Tensor) else np.asarray(x, float) for x in (self, *others)]
        width = max(x.width if isinstance(x, Tensor) else x.size for x in operands)
        return Tensor(self.graph, self.graph.apply(operation, operands, width), width)

    __add__ = partialmethod(apply, "Add")
    __sub__ = partialmethod(apply, "Sub")
    __mul__ = partialmethod(apply, "Mul")
    __truediv__ = partialmethod(apply, "Div")
    above = partialmethod(apply, "Greater")
    below = partialmethod(apply, "Less")

    def __floordiv__(self, other: Operand) -> "Tensor":
        return (self / other).apply("Floor")

    def __mod__(self, other: float) -> "Tensor":
        return self - self // other * other

    def __getitem__(self, columns: Any) -> "Tensor":
        at = np.arange(self.width)[columns].reshape(-1)
        return Tensor(self.graph, self.graph.take(self, at), len(at))

    def __matmul__(self, weights: Array) -> "Tensor":
        matrix = np.asarray(weights, float).reshape(self.width, -1)
        return Tensor(self.graph, self.graph.product(self, matrix), matrix.shape[1])

    def pick(self, yes: Operand, no: Operand) -> "Tensor":
        """`yes` where this tensor of truths holds, and `no` elsewhere."""
        return self.apply("Where", yes, no)

    def clip(self, low: Array | float, high: Array | float) -> "Tensor":
        return self.below(low).pick(low, self.above(high).pick(high, self))

    def between(self, low: float, high: float) -> "Tensor":
        """Missing, unless it is from `low` to under `high`."""
        return self.below(low).pick(np.nan, self.below(high).pick(self, np.nan))

    def finite(self) -> "Tensor":
        """Missing, where it is infinite."""
        return self.apply("Abs").below(1.797e308).pick(self, np.nan)

    def filled(self, value: Operand) -> "Tensor":
        return self.apply("IsNaN").pick(value, self)


def joined(blocks: Sequence[Tensor]) -> Tensor:
    return Tensor(graph := blocks[0].graph, graph.join(blocks), sum(block.width for block in blocks))


class Splits(NamedTuple):
    """Trees as linked nodes. A link is a split's place, or for a leaf −1 less its place."""

    roots: list[int]
    column: list[int]
    threshold: list[float]  # A row moves if it is above this,
    missing_moves: list[bool]
    codes: list[list[int]]  # or where there are any, if it is none of these.
    stay: list[int]
    move: list[int]
    values: list[float]


class CellLookup(NamedTuple):
    """Tells which of the values that a model knows is in each cell of a column."""

    finder: Finder
    values: list[Any]  # At each place of the finder's table but the last.
    codes: Array  # The code at each place.

    @classmethod
    def of_levels(cls, cells: Tensor, count: int) -> "CellLookup":
        """For cells that number `count` levels from 0. Any other cell is missing."""
        levels = np.arange(count)
        codes = np.append(levels + FIRST_CODE, MISSING_CODE)
        return cls(cells.graph.find(cells, levels, levels), levels.tolist(), codes)


class GraphColumns(NamedTuple):
    """What a kind of column makes of an export's inputs."""

    numbers: list[Tensor]  # For its `number_slots`. They are not yet centred.
    codes: list[CellLookup]  # For its `code_slots`.
    values: dict[str, CellLookup]  # For its columns that are target encoded.


class Graph(ABC):
    """One export in the making."""

    @abstractmethod
    def zero(self) -> Tensor: ...

    @abstractmethod
    def number(self, name: str, rule: NumberRule) -> Tensor: ...

    @abstractmethod
    def seconds(self, name: str, rule: DateRule) -> Tensor: ...

    @abstractmethod
    def find_word(self, name: str, places: dict[str, int]) -> Finder:
        """Look up a column of text among spellings, byte for byte. A missing cell is empty.

        Only in the `plan.ids` does the case of A to Z count.
        """

    @abstractmethod
    def find(self, block: Tensor, keys: Array, places: Array) -> Finder:
        """Look up one column among whole numbers, each of which has a place."""

    @abstractmethod
    def apply(self, operation: str, operands: list[Tensor | Array], width: int) -> Any: ...

    @abstractmethod
    def take(self, block: Tensor, columns: Array) -> Any: ...

    @abstractmethod
    def join(self, blocks: Sequence[Tensor]) -> Any: ...

    @abstractmethod
    def product(self, block: Tensor, matrix: Array) -> Any: ...

    @abstractmethod
    def forest(self, block: Tensor, splits: Splits) -> Tensor:
        """The sum of the leaves that each row reaches."""

    @abstractmethod
    def finish(
        self, numbers: Mapping[str, Tensor], decisions: Mapping[str, Tensor], classes: Sequence[Any] = ()
    ) -> bytes:
        """The file with these outputs. A decision is a truth, or with `classes` a place among them."""
