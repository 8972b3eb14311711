"""Which of a run's notes are printed. The others stay in its JSON, its report and `info`."""

import re
from collections.abc import Iterable

from metricfit._results import FindingDict

_MOST_PRINTED = 2
_LEFT_OUT = re.compile(r"Left out|Not learned")  # How a note begins that tells of columns or rows not used.
_OBVIOUS = re.compile(r"Read as (dates|categories)")
# The order of the others by code: first a reading that the user may not expect. None is any unlisted code.
_ORDER = (
    *("personal-data", "missing-code", "negative-labels", "column-names", "escaped-cells", "blank-labels"),
    *("dialect", "column-kind", "outliers", None),
    *("skipped-lines", "missing-cells", "date-parts", "integer-codes"),
)


def leading_notes(findings: Iterable[FindingDict]) -> list[str]:
    """The notes that matter most. All that was left out makes one, which comes first."""
    notes = [finding for finding in findings if finding["level"] == "info"]
    left_out = [
        note["message"] for note in notes if _LEFT_OUT.match(note["message"]) and note["code"] != "date-parts"
    ]
    others = [note["message"] for note in sorted(notes, key=_rank) if note["message"] not in left_out]
    return [*([" ".join(left_out)] if left_out else []), *others][:_MOST_PRINTED]


def _rank(note: FindingDict) -> tuple[bool, int]:
    return bool(_OBVIOUS.match(note["message"])), _ORDER.index(
        note["code"] if note["code"] in _ORDER else None
    )
