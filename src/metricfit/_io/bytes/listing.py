"""Which files of a folder, a glob or an archive are tables, and the note on those that are not."""

import os
import re
from collections.abc import Iterable

from metricfit._errors import listed
from metricfit._findings import Finding

_PACKED = (".gz", ".bz2", ".zst", ".zstd", ".xz")
_TABLES = re.compile(r"\.(?:[ctp]sv|tab|parquet|pq|parq|libsvm|svm|svmlight|jsonl|ndjson|xls[xmb]?|ods|zip)")
_NOT_TABLES = (".md", ".pdf", ".html", ".mfit", ".crc", ".names", ".py", ".png", ".yaml", ".yml", ".log")
_PAPERS = re.compile(r"readme|licen[cs]e(?![a-z])", re.IGNORECASE)


def suffix(name: str) -> str:
    """The lower-case ending of a name, under any ending for compression."""
    stem, ending = os.path.splitext(name.lower())
    return os.path.splitext(stem)[1] if ending in _PACKED else ending


def is_hidden(relative: str) -> bool:
    """Whether the file, or a folder above it, is one that Spark or a spreadsheet keeps to itself."""
    return any(step.startswith((".", "_", "~$")) and "=" not in step for step in relative.split("/"))


def _may_be_table(relative: str) -> bool:
    if is_hidden(relative) or suffix(relative) in _NOT_TABLES:
        return False
    return bool(_TABLES.fullmatch(suffix(relative)) or not _PAPERS.match(os.path.basename(relative)))


def table_names(names: list[str]) -> list[str]:
    """Of some relative names, those with a table's ending; or if none has one, all that may be tables."""
    shown = list(filter(_may_be_table, names))
    return [name for name in shown if _TABLES.fullmatch(suffix(name))] or shown


def skipped_files(where: str, names: Iterable[str]) -> list[Finding]:
    """Name the files that were not read. Those that may hold rows get a warning."""
    names = sorted(names)
    doubtful, others = ([name for name in names if _may_be_table(name) is may] for may in (True, False))
    findings = []
    if doubtful:
        message = f"Not read in {where}: {listed(doubtful, 20)}. To read such a file, name it."
        findings.append(Finding.warning("skipped-files", message))
    if others:
        message = f"Not read in {where}, for being hidden or no table: {listed(others, 20)}."
        findings.append(Finding.info("skipped-files", message))
    return findings
