"""The model file: a predictor, and the result of the fit that made it."""

import io
from dataclasses import dataclass

from metricfit._files import PathLike
from metricfit._model import migrations
from metricfit._model.archive import damaged, pack, read_archive, unpack, write_archive
from metricfit._model.held_out_curves import HeldOutCurves
from metricfit._model.predictor import Predictor
from metricfit._model.saved_result import checked_result
from metricfit._results import FitResult
from metricfit._types import State
from metricfit._version import __version__

FORMAT_VERSION = 2
# The most that a model file may hold, unpacked.
SIZE_LIMIT = 2**30
KIND = "metricfit model file"
_IN_MEMORY = "the pickled model"


@dataclass(frozen=True)
class ModelFile:
    predictor: Predictor
    result: FitResult
    curves: HeldOutCurves | None  # Release 0.1.0 saved none.
    written_by: str = __version__
    version: int = FORMAT_VERSION  # Of the file that it was read from.

    def write(self, path: PathLike) -> None:
        write_archive(path, KIND, FORMAT_VERSION, self._to_state(), SIZE_LIMIT)

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        pack(file, _IN_MEMORY, KIND, FORMAT_VERSION, self._to_state(), SIZE_LIMIT)
        return file.getvalue()

    @classmethod
    def read(cls, path: PathLike) -> "ModelFile":
        return cls._from_state(path, *read_archive(path, KIND, FORMAT_VERSION, SIZE_LIMIT))

    @classmethod
    def from_bytes(cls, saved: bytes) -> "ModelFile":
        return cls._from_state(
            _IN_MEMORY, *unpack(io.BytesIO(saved), _IN_MEMORY, KIND, FORMAT_VERSION, SIZE_LIMIT)
        )

    def _to_state(self) -> State:
        curves = self.curves and self.curves.to_state()
        return {
            "model": self.predictor.to_state(),
            "summary": self.result,
            "curves": curves,
            "written_by": self.written_by,
        }

    @classmethod
    def _from_state(cls, path: PathLike, version: int, state: State) -> "ModelFile":
        try:
            state = migrations.model_state(version, state)
            predictor = Predictor.from_state(state["model"])
            result, curves = (
                checked_result(state["summary"]),
                state["curves"] and HeldOutCurves.from_state(state["curves"]),
            )
            if curves and (
                len(curves.windows) != len(result["backtest"])
                or not {*result["metrics"], *result["at_threshold"]} <= {*curves.widen}
            ):
                raise ValueError("the held-out curves do not match the summary")
            return cls(predictor, result, curves, str(state["written_by"]), version)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise damaged(path, KIND, error) from None
