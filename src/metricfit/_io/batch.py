"""A run of rows, as arrays. Every format arrives in this one shape."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from metricfit._types import Array, Matrix

HASH_WIDTH = 2**14


class Coded(NamedTuple):
    """Int32 `codes` into the distinct, normalised `values` of one batch of a category; -1 is missing."""

    codes: Array
    values: list[str]


@dataclass
class Batch:
    """Features in the schema's order, and the columns that have a role.

    The arrays may be read-only, or views of the caller's own data: do not write to them.
    """

    rows: int
    numbers: Array  # (rows, len(schema.numbers)), float32 or float64, in either order. NaN is missing.
    dates: Array  # (rows, len(schema.dates)), float64 seconds since 1970. NaN is missing.
    categories: list[Coded] = field(default_factory=list)
    sparse: Matrix | None = None  # CSR float32, where column = index as written. The width varies by batch.
    hashed: Matrix | None = None  # CSR float32 token counts, (rows, len(schema.texts) * HASH_WIDTH).
    wide: list[Coded] = field(default_factory=list)  # The cells of `schema.wide`, which are hashed too.
    y: Array | None = None  # int8: 1, 0, or -1 for a blank label or a bad row.
    weight: Array | None = None
    time: Array | None = None
    dated: bool = False  # Whether the times are seconds since 1970.
    scores: Array | None = None
    against: Array | None = None  # Another model's scores.
    amount: Array | None = None  # NaN is missing.
    group: Array | None = None  # uint64, a stable hash.
    checked: Array | None = None  # int8, like y.
    chance: Array | None = None  # That a checked row had of being drawn. It is 1 in the other rows.
    ids: Any = None  # An Arrow array, verbatim.
    labels: Any = None  # An Arrow array, verbatim.
    kept: dict[str, Any] = field(default_factory=dict)  # By name, the same for `Schema.kept`.
    source: str = ""  # The name of its file or frame.
    positions: Any = None  # Each row's position in the whole table.
    bad: Array | None = None  # bool: rows that could not be read, kept in place with every cell missing.

    @property
    def taught(self) -> Array:
        """Which rows have a label or a verdict."""
        assert self.y is not None
        return self.y >= 0 if self.checked is None else (self.y >= 0) | (self.checked >= 0)
