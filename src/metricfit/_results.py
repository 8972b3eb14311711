"""The dicts that the commands return, and print with `--json`. Their keys are public."""

from typing import Literal, TypeAlias

from typing_extensions import NotRequired, TypedDict

Level: TypeAlias = Literal["info", "warning"]
Status: TypeAlias = Literal["ok", "warning", "failing"]
Label: TypeAlias = str | bool | int | float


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


class Figures(TypedDict):
    metrics: dict[str, Interval]
    at_threshold: dict[str, Interval]


class NoiseRates(TypedDict, total=False):
    tau_pos: Interval
    tau_neg: Interval
    rates_source: str


class CheckedResult(TypedDict):
    rows: int
    wrong: int
    # These need verified rows of both classes.
    metrics: NotRequired[dict[str, Interval]]
    at_threshold: NotRequired[dict[str, Interval]]


class _Corrected(NoiseRates, total=False):
    checked: CheckedResult
    corrected: dict[str, Interval]


class Counts(TypedDict):
    weighted: NotRequired[bool]
    rows: int
    positives: int
    positive_label: Label


class Money(TypedDict):
    """The positives' amounts, in a table of the size that was read."""

    column: str
    total: float
    caught: Interval
    missed: Interval


class Estimates(Figures, _Corrected):
    mcclish: NotRequired[dict[str, Interval]]
    amount: NotRequired[Money]
    corrected_at_threshold: NotRequired[dict[str, Interval]]


class ClassResult(Figures):
    """One class or label against the rest. A row is flagged if it is predicted to be of that class."""

    rows: int


class ClassFigures(TypedDict):
    """With many classes or labels, these take the place of the keys that tell of positives or a threshold."""

    metrics: dict[str, Interval]
    classes: dict[str, ClassResult]
    confusion: list[list[float]] | None  # By true class, and then by predicted class. Labels have none.


class Budget(TypedDict):
    """With this, each measure of the top of the list is a mean over periods, and counts units."""

    per: str | None
    unit: str | None
    periods: int


class _Measured(Counts, Estimates, Findings):
    budget: NotRequired[Budget]
    classes: NotRequired[dict[str, ClassResult]]  # See `ClassFigures`.
    confusion: NotRequired[list[list[float]] | None]
    metric: str
    threshold: float
    threshold_rule: str


class CandidateResult(TypedDict):
    name: str
    value: float
    seconds: float
    weight: float
    dropped: bool
    trained_for: NotRequired[str]  # Models of release 0.1.0 lack it.
    # The held-out rows behind `value`, which all the candidates share. Older formats did not record it.
    rows: NotRequired[int]


class HeldOutCounts(TypedDict):
    rows: int
    positives: int
    method: str
    # The columns whose rows were held out together, and "(identical rows)". Older formats did not record it.
    together: NotRequired[list[str]]


class PartResult(Figures):
    """The figures of some of the held-out rows."""

    rows: int
    positives: int


class WindowResult(PartResult):
    start: str | float  # The first and the last time, as ISO 8601 text or as numbers.
    end: str | float


class EntityResult(TypedDict):
    seen: PartResult
    new: PartResult
    hidden: bool  # Whether `new` is of seen entities with their values hidden, for lack of new ones.


class Adjustment(TypedDict):
    threshold: float
    threshold_rule: str
    earlier_threshold: float
    earlier_rule: str
    recalibrated: bool
    by: str  # The rows that it went by, in words.


class CardItem(TypedDict):
    condition: str  # In words.
    columns: list[str]
    points: int


class TotalResult(TypedDict):
    """One total of a card, or a few neighbouring ones."""

    lowest: int
    highest: int
    rows: int
    risk: Interval
    flagged: float  # The share of the rows that have this total or a higher one.


class DefaultResult(TypedDict):
    """How the default model did on some of the held-out rows."""

    metric: str
    value: float
    lead: Interval  # Over the card, on the same rows.
    rows: int


class CardResult(TypedDict):
    kind: str  # "scorecard" or "rules".
    items: list[CardItem]
    totals: list[TotalResult]  # The highest first.
    by_amount: bool  # Whether a score is the risk times an amount, and not the total.
    default: DefaultResult | None  # None if --time-limit left no time for it.


class FitResult(_Measured):
    card: NotRequired[CardResult]
    chosen: str
    candidates: list[CandidateResult]
    held_out: HeldOutCounts
    backtest: list[WindowResult]  # Empty without --time.
    entities: dict[str, EntityResult]  # By column, where the model leans on one.
    passes: int
    importance: dict[str, float]  # By column, the largest share first. Release 0.1.0 saved none.
    monotone: dict[str, str]  # By column, "up" or "down".
    adjusted: list[Adjustment]  # The earliest first.


class ClassWindow(ClassFigures):
    start: str | float
    end: str | float
    rows: int


class ClassesHeldOut(TypedDict):
    rows: int
    classes: dict[str, int]  # The rows of each.
    method: str
    together: list[str]


class ClassAdjustment(TypedDict):
    metric: str
    earlier_metric: str
    recalibrated: bool
    by: str


class ClassFitResult(ClassFigures, Findings):
    """What `fit` gives for many classes or labels."""

    rows: int
    weighted: NotRequired[bool]
    metric: str
    costs: list[list[float]] | None  # Laid out as `confusion` is.
    chosen: str
    held_out: ClassesHeldOut
    backtest: list[ClassWindow]
    passes: int
    importance: dict[str, float]
    adjusted: list[ClassAdjustment]


class ColumnDrift(TypedDict):
    column: str
    effect: float  # How far it moves a row's score on average, in standard deviations of the scores.
    distance: float  # The share of the rows whose value would have to change.
    change: str
    alarm: bool


class CalibrationBand(TypedDict):
    """Rows with like probabilities, and their positives. With weights, each counts by its weight."""

    rows: float
    expected: float
    observed: float


class CalibrationResult(TypedDict):
    observed: float  # The positives, by any weight.
    expected: float  # The sum of the probabilities.
    ratio: Interval  # The first over the second.
    slope: Interval  # Of the labels on the log-odds. Under 1, the probabilities are too extreme.
    error: float  # The mean gap between a band's probability and its share of positives.
    bands: list[CalibrationBand]  # The highest probabilities first.
    allows_for_noise: NotRequired[bool]  # Whether the expected positives are labels, some of them wrong.


class PeriodResult(PartResult):
    """Without rows of both classes, its figures are empty."""

    period: str
    calibration: CalibrationResult | None
    status: Status


class Flagged(TypedDict):
    rows: int
    positives: int
    amount: NotRequired[float]


class Against(TypedDict):
    name: str
    metrics: dict[str, Interval]
    difference: dict[str, Interval]  # The model less the other.
    budget: int  # How many rows each may flag.
    only_model: Flagged
    only_other: Flagged


class SegmentResult(PartResult):
    """Without rows of both classes, `metrics` is empty."""

    base_rate: Interval
    ratios: dict[str, float]  # Each figure over the highest among the segments.
    # The positives that there were, over those that the probabilities foretold.
    calibration: NotRequired[Interval]


class SegmentGap(TypedDict):
    column: str
    figure: str
    higher: str  # The two segments that differ most surely.
    lower: str
    values: list[float]  # Theirs.


class Comparisons(TypedDict, total=False):
    against: Against
    segments: dict[str, dict[str, SegmentResult]]  # By column, then by value.
    segment_gaps: list[SegmentGap]


class EvaluateResult(_Measured, Comparisons):
    left_out: int  # The rows that a model had trained on. No other key counts them.
    status: Status
    promised: Figures | None  # By `fit`, or the latest `adjust`. None for a column of scores.
    calibration: CalibrationResult | None  # None for a column of scores that cannot be probabilities.
    periods: list[PeriodResult]  # Empty without --time.
    drift: list[ColumnDrift]


FEWEST_ROWS = 50  # Fewer rows without labels are not judged.


class Watched(TypedDict):
    rows: int
    flagged: int
    status: Status
    # The share flagged, and the precision and recall that the probabilities imply.
    at_threshold: dict[str, Interval]
    score_shift: float | None  # In standard deviations.
    drift: list[ColumnDrift]  # Alarms first, and then by effect.


class WatchedClass(TypedDict):
    flagged: int
    at_threshold: dict[str, Interval]


class WatchedPeriod(Watched):
    period: str


class MonitorResult(Watched, Findings):
    weighted: NotRequired[bool]  # Whether the shares are of weight.
    threshold: NotRequired[float]
    threshold_rule: NotRequired[str]
    # With many classes or labels, each has its own `flagged` and `at_threshold`, and there is no threshold.
    classes: NotRequired[dict[str, WatchedClass]]
    budget: NotRequired[Budget]
    metrics: NotRequired[
        dict[str, Interval]
    ]  # With it: the precision of the queues that the probabilities imply.
    promised: Figures
    periods: list[WatchedPeriod]  # Empty without --time or several files.


class AuditResult(Counts, _Corrected, Findings):
    expected_wrong: float
    # With many classes: each one's `rows` and `expected_wrong`, in the place of the rates and the figures.
    classes: NotRequired[dict[str, dict[str, float]]]
    metric: str
    metrics: dict[str, Interval]


class PredictResult(Findings):
    rows: int
    flagged: NotRequired[int]
    classes: NotRequired[dict[str, int]]  # In its place: the rows that are predicted to be of each.


class ExportResult(Findings):
    format: str
    bytes: int
    inputs: dict[str, str]  # What each must hold, by its name.
    made_up_rows: int  # On which it was compared with the model,
    checked_rows: int  # beside these of --check.
    largest_difference: float  # In standard deviations of the scores.


class HistoryResult(Findings):
    rows: int  # Those written.
    windows: list[str]  # As --window takes them.
    columns: list[str]  # Those added.
    sql: NotRequired[str]


class ColumnReading(TypedDict):
    column: str
    kind: str
    rule: str


class ValueStatistics(TypedDict):
    columns: list[str]  # One, or a pair.
    values: int


class HistoryInfo(TypedDict):
    """The columns that one table of events gives a model."""

    table: str | None  # That of --events. None is the rows' own.
    entities: list[str]
    past: str  # How far back they look.
    columns: list[str]


class InfoResult(Findings):
    format_version: int
    written_by: str
    target: str | None
    positive_label: NotRequired[Label]
    negative_label: NotRequired[Label]
    threshold: NotRequired[float]
    classes: NotRequired[list[Label]]  # In the place of those three, for many classes or labels.
    columns: dict[str, list[str]]
    reading: list[ColumnReading]
    history: list[HistoryInfo]
    parts: list[str]
    personal_data: bool  # Whether it holds training rows, or a column of --remember.
    holds_training_rows: bool
    holds_statistics: list[ValueStatistics]
    ranks_by_amount: str | None  # The column, if scores are expected amounts.
    monotone: dict[str, str]
    adjusted: list[Adjustment]
    summary: FitResult
