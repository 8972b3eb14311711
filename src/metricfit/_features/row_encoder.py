"""Encoding one row without reading it as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metricfit._features.encoding import Encoding
from metricfit._features.one_row import NeedsBatchPath
from metricfit._features.rows import MISSING_CODE, OTHER_CODE, Rows


class RowEncoder:
    """`Encoding.encode` for one mapping of Python values. Many threads may share one."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._dropped_numbers = encoding, list(encoding.dropped.numbers)
        dropped = {encoding.names("texts")[at] for at in encoding.dropped.texts}
        self._kinds = []
        for kind in encoding.kinds.values():
            readers = [(name, kind.cell_reader(name, dropped=name in dropped)) for name in kind.names]
            self._kinds.append((kind.encode_one, readers))
        self._values = [(name, encoding.kind_of[name].value_reader(name)) for name in encoding.counted]
        encoding.centred(np.zeros((1, len(encoding.centre))))  # So that no row waits for the kernel to load.

    def __call__(self, row: Mapping[Any, Any]) -> tuple[Rows, list[float], bool]:
        """The row, its raw numbers, and whether it has a category that training did not.

        Its sparse block is `Rows.entries`. Raises `NeedsBatchPath` for a row that needs the whole reader.
        """
        encoding, sparse = self._encoding, None
        raw: list[float] = []
        codes: list[int] = []
        try:
            for encode_one, readers in self._kinds:
                part = encode_one([read(row[name]) for name, read in readers])
                raw += part.numbers or ()
                codes += part.codes or ()
                sparse = part.sparse or sparse
            values = [read(row[name]) for name, read in self._values]
        except (KeyError, TypeError, OverflowError, UnicodeError):
            raise NeedsBatchPath from None
        for at in encoding.dropped.codes:
            codes[at] = MISSING_CODE
        numbers = encoding.centred(np.array([raw], float))
        if self._dropped_numbers:
            numbers[0, self._dropped_numbers] = 0
        counted = np.array([values], np.int64) if values else None
        return Rows(numbers, np.array([codes], np.int32), sparse, counted), raw, OTHER_CODE in codes
