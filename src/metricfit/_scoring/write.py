"""`predict`: writing a list of predictions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from metricfit._execution.dataset import DataOptions, open_dataset
from metricfit._files import PathLike, check_outputs, check_standard_output
from metricfit._findings import Finding, reported
from metricfit._io.writer import open_writer
from metricfit._options import ScoringKeywords
from metricfit._results import PredictResult
from metricfit._scoring.model import Model
from metricfit._scoring.predict import Listing, Predictions

if TYPE_CHECKING:
    from typing_extensions import Unpack


def write_predictions(
    model: Model,
    data: Any,
    output: PathLike | None,
    *,
    top: str | float | None = None,
    explain: int = 0,
    adverse: bool = False,
    keep: Sequence[str] = (),
    raw: bool = False,
    **options: "Unpack[ScoringKeywords]",
) -> PredictResult:
    """Write each row's prediction to a file, or without one to standard output."""
    settings = DataOptions.of(**options)
    listing = Listing.of(top=top, explain=explain, adverse=adverse, keep=keep)
    with open_dataset(data, settings) as dataset:
        check_outputs([output], dataset.table.files)
        if output is None:
            check_standard_output(dataset.table.files)
        predictions = Predictions(model._file, dataset, listing)
        with open_writer(output, raw=raw) as writer:
            for columns in predictions.columns():
                writer.write(columns)
        result = predictions.result()
    return {**result, **reported([*map(Finding.from_state, result["findings"]), *writer.findings])}
