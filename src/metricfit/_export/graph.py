"""The few operations that a model's path is written in, for each format to spell in its own way."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metricfit._io.plan import DateRule, NumberRule
from metricfit._types import Array

OUTPUTS = ("score", "probability", "flagged")
Operand: TypeAlias = "Block | Array | float"
# From a value for each kind of cell to each row's own. The last value is for a cell that has no key.
Finder: TypeAlias = Callable[[Array], "Block"]


@dataclass(frozen=True, eq=False)
class Block:
    """Columns of doubles, or of truths, with a row for each row of the table.

    Operands broadcast as in NumPy. A missing value passes through arithmetic, and fails every comparison.
    """

    __array_ufunc__ = None  # An array on the left leaves the operation to the block.

    graph: "Graph"
    held: Any  # What the format has made of it.
    width: int

    def apply(self, operation: str, *others: Operand) -> "Block":
        """An operation on each cell, by its name in ONNX."""
        operands = [own if isinstance(own, Block) else np.asarray(own, float) for own in (self, *others)]
        width = max(own.width if isinstance(own, Block) else own.size for own in operands)
        return Block(self.graph, self.graph.apply(operation, operands, width), width)

    def __add__(self, other: Operand) -> "Block":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Block":
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> "Block":
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> "Block":
        return self.apply("Div", other)

    def __floordiv__(self, other: Operand) -> "Block":
        return (self / other).apply("Floor")

    def __mod__(self, other: float) -> "Block":
        return self - self // other * other

    def above(self, other: Operand) -> "Block":
        return self.apply("Greater", other)

    def below(self, other: Operand) -> "Block":
        return self.apply("Less", other)

    def __getitem__(self, columns: Any) -> "Block":
        at = np.arange(self.width)[columns].reshape(-1)
        return Block(self.graph, self.graph.take(self, at), len(at))

    def __matmul__(self, weights: Array) -> "Block":
        matrix = np.asarray(weights, float).reshape(self.width, -1)
        return Block(self.graph, self.graph.product(self, matrix), matrix.shape[1])

    def pick(self, yes: Operand, no: Operand) -> "Block":
        """By this block of truths."""
        return self.apply("Where", yes, no)

    def clip(self, low: Array | float, high: Array | float) -> "Block":
        return self.below(low).pick(low, self.above(high).pick(high, self))

    def between(self, low: float, high: float) -> "Block":
        """Missing, unless it is from `low` to under `high`."""
        return self.below(low).pick(np.nan, self.below(high).pick(self, np.nan))

    def filled(self, value: Operand) -> "Block":
        return self.apply("IsNaN").pick(value, self)


def joined(blocks: Sequence[Block]) -> Block:
    return Block(graph := blocks[0].graph, graph.join(blocks), sum(block.width for block in blocks))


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


class Words(NamedTuple):
    """The cells that a column of text knows, and the kind of each."""

    spellings: list[str]  # In lower case, as far as they are ASCII.
    kinds: Array
    blank: int  # The kind of a missing cell.


class Graph(ABC):
    """One export in the making."""

    @abstractmethod
    def zero(self) -> Block: ...

    @abstractmethod
    def number(self, name: str, rule: NumberRule) -> Block: ...

    @abstractmethod
    def seconds(self, name: str, rule: DateRule) -> Block: ...

    @abstractmethod
    def find_word(self, name: str, words: Words) -> Finder: ...

    @abstractmethod
    def find(self, block: Block, keys: Array, kinds: Array) -> Finder:
        """In one column. The keys are whole numbers."""

    @abstractmethod
    def apply(self, operation: str, operands: list[Block | Array], width: int) -> Any: ...

    @abstractmethod
    def take(self, block: Block, columns: Array) -> Any: ...

    @abstractmethod
    def join(self, blocks: Sequence[Block]) -> Any: ...

    @abstractmethod
    def product(self, block: Block, matrix: Array) -> Any: ...

    @abstractmethod
    def forest(self, block: Block, splits: Splits) -> Block:
        """The sum of the leaves that each row reaches."""

    @abstractmethod
    def finish(self, outputs: Sequence[Block]) -> bytes:
        """The file, given the `OUTPUTS`."""
