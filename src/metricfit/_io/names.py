"""Column names: tidying a header, and finding the column that a user or a model means."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache

from metricfit._errors import InputError, listed, quote, suggest
from metricfit._io import limits
from metricfit._io.cells.words import fold


@lru_cache(4096)
def loose(name: str) -> str:
    """A name without its case, spaces and punctuation: "Hours per week" meets "hours-per-week"."""
    return re.sub(r"[\W_]+", "", fold(name)) or fold(name)


FRAME = "the frame"  # What messages call a table in memory.


def _symbols(name: str) -> set[str]:
    """The punctuation that can be all that tells two columns apart, as in "chg_$" and "chg_%"."""
    return set(re.findall(r"[$€£¥%#+<>=&*^]|-$", name))


def _may_be(name: str, other: str) -> bool:
    ours, theirs = _symbols(name), _symbols(other)
    return not (ours and theirs) or ours == theirs


def tidy(header: Sequence[object], source: str) -> list[str]:
    """Trim the names, name the nameless, and refuse repeats."""
    limits.check_columns(len(header), source)
    names: dict[str, int] = {}
    for number, cell in enumerate(header, 1):
        name = str(cell).encode(errors="replace").decode().strip().strip("\ufeff") or f"column{number}"
        if name in names:
            raise InputError(
                f"{source}: the header has a duplicate: columns {names[name]} and {number} are both named "
                f"{quote(name)}. Rename one."
            )
        names[name] = number
    return list(names)


def free_name(name: str, taken: Collection[str], suffix: str) -> str:
    """For a user's column in an output that has columns of its own."""
    while name in taken:
        name += suffix
    return name


class Finder:
    """Finds columns by their exact name, then without letter case, then without punctuation."""

    def __init__(self, names: Sequence[str], source: str) -> None:
        self.names, self.source = names, source
        self._indexes: dict[Callable[[str], str], dict[str, list[int]]] = {}

    def _matches(self, name: str, key: Callable[[str], str]) -> list[int]:
        if key not in self._indexes:
            self._indexes[key] = {}
            for at, known in enumerate(self.names):
                self._indexes[key].setdefault(key(known), []).append(at)
        return self._indexes[key].get(key(name), [])

    def find_all(self, wanted: Iterable[str], others: Iterable[str] = ()) -> dict[str, int]:
        """The positions of those names that are there.

        No column answers to two names, nor to a looser spelling if it is one of the `others`.
        """
        wanted = list(dict.fromkeys(wanted))
        others = set(others) - set(wanted)
        found: dict[str, int] = {}
        taken: set[int] = set()
        for key in (str.strip, fold, loose):
            for name in wanted:
                free = [] if name in found else [at for at in self._matches(name, key) if at not in taken]
                if key is not str.strip:
                    free = [
                        at for at in free if self.names[at] not in others and _may_be(name, self.names[at])
                    ]
                if len(free) > 1:
                    raise InputError(
                        f"{self.source}: {quote(name)} could be any of "
                        f"{listed(self.names[at] for at in free)}. Spell it exactly."
                    )
                if free:
                    found[name] = free[0]
                    taken.add(free[0])
        return found

    def find(self, name: str, purpose: str) -> int:
        if not (found := self.find_all([name])):
            raise self.absent([name], purpose)
        return found[name]

    def sort_missing(self, entries: Iterable[str]) -> tuple[list[str], dict[int, list[str]]]:
        """Sort what `--missing` names into words for every column, and COL=TEXT by the column's position."""
        everywhere: list[str] = []
        within: dict[int, list[str]] = {}
        for entry in entries:
            splits = [(entry[: sign.start()], entry[sign.end() :]) for sign in re.finditer("(?<=.)=", entry)]
            found = [(at, text) for name, text in splits for at in self.find_all([name]).values()]
            if found:
                within.setdefault(found[0][0], []).append(found[0][1])
            else:
                everywhere.append(entry)
        return everywhere, within

    def absent(self, names: Sequence[str], purpose: str, taken: Iterable[int] = ()) -> InputError:
        used = set(taken)
        near = suggest(names[0], (name for at, name in enumerate(self.names) if at not in used))
        hint = near or f" The columns are {listed(self.names, 12)}." * bool(self.names)
        if self.names and self.names[0] == "column1" and not near:
            hint += " If the file has a header, give its line with --header-row."
        elif len(self.names) == 1 and self.source != FRAME:
            hint += " If the file has more columns, give its separator with --sep."
        return InputError(f"{self.source}: there is no column {listed(names)} ({purpose}).{hint}")
