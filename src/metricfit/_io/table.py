"""The way in: any kind of data, as a table that gives a schema and then batches."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, listed
from metricfit._findings import Finding
from metricfit._io import limits
from metricfit._io.batch import Batch
from metricfit._io.bundles import bundles
from metricfit._io.bytes.locations import origins
from metricfit._io.bytes.streams import Origin
from metricfit._io.formats.frames import library
from metricfit._io.formats.in_memory import frame_source
from metricfit._io.formats.partitions import partitions
from metricfit._io.formats.sequences import Frames
from metricfit._io.inference.infer import infer
from metricfit._io.names import FRAME
from metricfit._io.options import ReadOptions
from metricfit._io.part import Part
from metricfit._io.schema import Roles, Schema
from metricfit._io.source import Source
from metricfit._io.tally import Tally


class Table:
    def __init__(self, parts: list[Part], options: ReadOptions, skipped: Iterable[Finding] = ()) -> None:
        self.parts, self.options, self._skipped = parts, options, list(skipped)
        for part in parts:
            part.alone = len(parts) == 1
        self.rereadable = all(part.rereadable for part in parts)
        files = (part.origin.path or part.origin.descriptor for part in parts if part.origin)
        # Each a path, or an open file's descriptor.
        self.files = [file for file in files if file is not None]

    @property
    def name(self) -> str:
        """For a heading or an error."""
        more = len(self.parts) - 1
        return os.path.basename(self.parts[0].name) + (f" and {more:,} more" if more else "")

    def findings(self) -> list[Finding]:
        """On the files that were not read, and those that were given more than once."""
        paths = Counter(os.path.realpath(file) for file in self.files if isinstance(file, str))
        repeated = [path for path, count in paths.items() if count > 1]
        message = f"Given more than once: {listed(repeated)}."
        return self._skipped + ([Finding.warning("repeated-file", message)] if repeated else [])

    def infer(self, roles: Roles, *, features: bool = True) -> tuple[Schema, list[Finding]]:
        """Decide the schema from the first rows, and say what kinds the columns were given."""
        return infer(self.parts, roles, self.options, features)

    def head(self, schema: Schema, rows: int) -> list[Batch]:
        """The first labelled batches, with `rows` rows or more if there are. A pipe is not used up."""
        head, tally = [], Tally()
        for part, _ in bundles(self.parts, schema, labelled=True, training=True, consume=False):
            with closing(part.batches(schema, tally, labelled=True, training=True, consume=False)) as batches:
                for batch in batches:
                    head.append(batch)
                    rows -= batch.rows
                    if rows <= 0:
                        return head
        return head


def open_table(
    data: Any,
    options: ReadOptions,
    *,
    block_bytes: int = limits.BLOCK_BYTES,
    extra: Mapping[str, Any] | None = None,
) -> Table:
    """Open paths, URLs, file objects, frames, matrices or an iterator of frames.

    `extra` puts more columns, such as the labels, beside one frame or matrix.
    """
    if isinstance(data, list | tuple) and data and isinstance(data[0], list | tuple):
        if len({len(row) if isinstance(row, list | tuple) else -1 for row in data}) > 1:
            raise InputError("The rows of a matrix must all have the same length.")
        matrix = np.array(data)
        data = matrix if matrix.dtype.kind in "biuf" else np.array(data, object)
    elif isinstance(data, list | tuple) and data and all(map(_is_record, data)):
        data = {key: [row.get(key) for row in data] for key in {key: None for row in data for key in row}}
    if extra:
        if (source := frame_source(data, FRAME, extra)) is None:
            raise InputError(f"A frame or a matrix is needed here, not a {type(data).__name__}.")
        return Table([Part(source, options, block_bytes)], options)
    items = data if isinstance(data, list | tuple) else [data]
    names = [FRAME] if len(items) == 1 else [f"frame {n + 1}" for n in range(len(items))]
    found: list[Origin | Source] = []
    skipped: list[Finding] = []
    for item, name in zip(items, names):
        is_name = isinstance(item, str | os.PathLike)
        more, findings = (
            origins(os.fsdecode(item), first=not found) if is_name else (_sources(item, name), [])
        )
        found += more
        skipped += findings
    if not found:
        raise InputError("No data was given.")
    return Table([Part(each, options, block_bytes) for each in found], options, skipped)


def _is_record(item: Any) -> bool:
    return isinstance(item, Mapping) and all(value is None or np.ndim(value) == 0 for value in item.values())


def _sources(data: Any, name: str) -> Iterable[Origin | Source]:
    if (source := frame_source(data, name, {})) is not None:
        return [source]
    if library(data) == "dask" and hasattr(data, "columns"):
        return partitions(data)
    if library(data) == "polars" and hasattr(data, "collect"):
        return _sources(data.collect(), name)
    if library(data) == "pyarrow" and hasattr(data, "to_batches"):
        return [Frames("the data set", data.to_batches())]
    if hasattr(data, "readline"):
        return [Origin.of_stream(data, str(getattr(data, "name", "the stream")))]
    if hasattr(data, "__arrow_c_stream__"):
        return [Frames("the Arrow stream", pa.RecordBatchReader.from_stream(data))]
    if isinstance(data, Iterable) and not isinstance(data, bytes):
        return [Frames("the iterator", iter(data))]
    raise InputError(
        f"This {type(data).__name__} is not a table. Give a path, a list of paths, a pandas, "
        "Polars or Dask frame, "
        "an Arrow table, a matrix, or an iterator of frames."
    )
