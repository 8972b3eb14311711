"""What reading a column of numbers or dates gives."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from metricfit._io import arrow
from metricfit._types import Array


class Parsed(NamedTuple):
    """Each row's value, NaN where missing; and, by kind of oddity, a mask of the rows that have it."""

    values: Array
    odd: dict[str, Array]

    @classmethod
    def of_distinct(cls, values: Array, odd: Mapping[str, list[int]], codes: Array) -> "Parsed":
        """From the values of the distinct cells, and the positions of the odd ones among them."""
        masks = {kind: np.isin(codes, cells) for kind, cells in odd.items() if len(cells)}
        return cls(arrow.spread(values, codes, np.nan), masks)

    def also(self, kind: str, rows: Array) -> "Parsed":
        return Parsed(self.values, self.odd | {kind: rows}) if rows.any() else self

    def count(self, kind: str) -> int:
        return int(np.count_nonzero(self.odd.get(kind, 0)))
