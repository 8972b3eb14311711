"""The dicts that the commands return, and print with `--json`. Their keys are public."""

from typing import Literal, TypeAlias, TypedDict

Level: TypeAlias = Literal["info", "warning"]
Label: TypeAlias = str | int | float


class FindingDict(TypedDict):
    code: str
    level: Level
    columns: list[str]
    message: str


class Findings(TypedDict):
    findings: list[FindingDict]
    notes: list[str]  # The findings' messages.


class Interval(TypedDict):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


class NoiseRates(TypedDict, total=False):
    tau_pos: Interval
    tau_neg: Interval
    rates_source: str


class _CheckedFigures(TypedDict, total=False):
    """These need verified rows of both classes."""

    metrics: dict[str, Interval]
    at_threshold: dict[str, Interval]


class CheckedResult(_CheckedFigures):
    rows: int
    wrong: int


class _Corrected(NoiseRates, total=False):
    checked: CheckedResult
    corrected: dict[str, Interval]


class _Weighted(TypedDict, total=False):
    weighted: bool


class Counts(_Weighted):
    rows: int
    positives: int
    positive_label: Label


class Rescaled(TypedDict, total=False):
    mcclish: dict[str, Interval]


class _SomeEstimates(_Corrected, Rescaled, total=False):
    corrected_at_threshold: dict[str, Interval]


class Estimates(_SomeEstimates):
    metrics: dict[str, Interval]
    at_threshold: dict[str, Interval]


class EvaluateResult(Counts, Estimates, Findings):
    metric: str
    threshold: float
    threshold_rule: str


class _TrainedFor(TypedDict, total=False):
    trained_for: str  # Models of release 0.1.0 lack it.


class CandidateResult(_TrainedFor):
    name: str
    value: float
    seconds: float
    weight: float
    dropped: bool


class HeldOutCounts(TypedDict):
    rows: int
    positives: int
    method: str


class PartResult(TypedDict):
    """The figures of some of the held-out rows."""

    rows: int
    positives: int
    metrics: dict[str, Interval]
    at_threshold: dict[str, Interval]


class WindowResult(PartResult):
    start: str | float  # The first and the last time, as ISO 8601 text or as numbers.
    end: str | float


class EntityResult(TypedDict):
    seen: PartResult
    new: PartResult
    hidden: bool  # Whether `new` is of seen entities with their values hidden, for lack of new ones.


class FitResult(EvaluateResult):
    chosen: str
    candidates: list[CandidateResult]
    held_out: HeldOutCounts
    backtest: list[WindowResult]  # Empty without --time.
    entities: dict[str, EntityResult]  # By column, where the model leans on one.
    passes: int


class AuditResult(Counts, _Corrected, Findings):
    expected_wrong: float
    metric: str
    metrics: dict[str, Interval]


class PredictResult(Findings):
    rows: int
    flagged: int


class _Query(TypedDict, total=False):
    sql: str


class HistoryResult(_Query, Findings):
    rows: int  # Those written.
    windows: list[str]  # As --window takes them.
    columns: list[str]  # Those added.


class ColumnReading(TypedDict):
    column: str
    kind: str
    rule: str


class ValueStatistics(TypedDict):
    columns: list[str]  # One, or a pair.
    values: int


class InfoResult(Findings):
    format_version: int
    written_by: str
    target: str | None
    positive_label: Label
    negative_label: Label
    threshold: float
    columns: dict[str, list[str]]
    reading: list[ColumnReading]
    parts: list[str]
    holds_training_rows: bool
    holds_statistics: list[ValueStatistics]
    summary: FitResult
