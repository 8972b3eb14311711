"""Text cells and headers: one spelling for each value, missing words, hashes, and finding a column."""

import hashlib
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, listed, quote, suggest
from metricfit._io import arrow, options
from metricfit._io.schema import HASH_WIDTH, Coded
from metricfit._types import Array, Matrix

# In normalised spelling. They include all that pandas takes for missing, so a frame and its file agree.
MISSING = frozenset(
    "|?|.|-|--|–|—|\\n|na|n/a|n.a.|<na>|nan|-nan|nat|null|(null)|none|#n/a|#n/a n/a|#na|#div/0!|#value!|#ref!"  # noqa: SIM905
    "|#num!|#name?|#null!|1.#ind|-1.#ind|1.#qnan|-1.#qnan".split("|")
)
FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
FLAGS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)
FRAME = "the frame"  # What messages call a table in memory.

_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_LINE_BREAK = re.compile(r"[\r\n]+")
_WHOLE = re.compile(r"([-+]?)([0-9]+)(?:[.,]0{0,2}|\.0+)?")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?")
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,[0-9]{1,2}")
_FLOAT_ID = re.compile(r"(?:0|[1-9][0-9]*)\.0")
# A capital after a small letter that starts no word, or a small letter after a capital and digits.
_MIXED_CASE = re.compile(r"[a-z][0-9]*[A-Z](?![a-z]{2}|[A-Z]{2})|[A-Z][a-z]?[0-9]+[a-z]")
_ESCAPE = re.compile(r"'(?=[\t\r]|[\s\0\ufeff]*[-=+@＝＋－＠])")
_ASCII_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}
# Chinese and Japanese are written without spaces, so each of their signs is a word.
_TOKEN = re.compile("[\u3040-\u30ff\u3400-\u9fff]|[^\\W\u3040-\u30ff\u3400-\u9fff]+")


def exact(text: str) -> str:
    """Remove differences of letter case, surrounding spaces and Unicode form. A line break is a space."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).replace("−", "-")
        text = _LINE_BREAK.sub(" ", unicodedata.normalize("NFKC", text.casefold()))
    return text.lower().strip()


def fold(text: str) -> str:
    """`exact`, with one space between words."""
    return " ".join(exact(text).split())


def normalise(text: str) -> str:
    """`fold`, and one spelling for each number, so that 1, 1.0 and "01" are one value."""
    text = fold(text)
    if not text or text[0] not in "0123456789+-." or len(text) > 40:
        return text
    if whole := _WHOLE.fullmatch(text):
        return str(int(whole[1] + whole[2]))
    if _DECIMAL.fullmatch(text) or _DECIMAL_COMMA.fullmatch(text):
        value = float(text.replace(",", "."))
        if abs(value) < 1e15:  # Anything larger is more likely a code, such as "12e45".
            return str(int(value)) if value.is_integer() else repr(value)
    return text


def declared_words(words: Iterable[str]) -> frozenset[str]:
    """What `--missing` names, in the spelling that the functions for cells take as `declared`."""
    return frozenset(map(normalise, words))


def is_missing(cell: str, declared: Collection[str]) -> bool:
    return (key := normalise(cell)) in MISSING or key in declared


def loosely(cell: str) -> str:
    """One spelling for all that another program may have made of a value. A missing one is empty."""
    return "" if (key := normalise(cell)) in MISSING else key.removesuffix(".")


def unescaped(cell: str) -> str:
    """A cell without the apostrophe that keeps a spreadsheet from running it, as in our own CSV files."""
    return cell[1:] if cell[:1] == "'" and _ESCAPE.match(cell) else cell


def id_of(cell: str, declared: Collection[str]) -> str:
    """A cell's value as an ID: as it was written but for spaces around it, or nothing if it is missing.

    17.0 is the ID 17, since pandas writes it so in any file that has a blank one.
    """
    if not declared and cell.isascii() and cell.isalnum() and not cell.isalpha():  # Most are so plain.
        return cell
    cell = cell.strip(" ")
    return "" if is_missing(cell, declared) else cell[:-2] if _FLOAT_ID.fullmatch(cell) else cell


def key_of(text: str, declared: Collection[str], apart: Collection[str] | None, is_id: bool = False) -> str:
    """A cell's value as a category, or nothing if it is missing. See `coded`."""
    if apart is None:
        text = unescaped(text)
    if is_id:
        return id_of(text, declared)
    if declared and normalise(text) in declared:
        return ""
    return exact(text) if apart is None or (apart and exact(text) in apart) else loosely(text)


def coded(
    column: arrow.Column, declared: Collection[str], apart: Collection[str] | None = None, is_id: bool = False
) -> Coded:
    """A column of any type as values: IDs, `exact` ones, or loose ones but for those that `apart` lists."""
    return coded_and_spelled(column, declared, apart, is_id)[0]


def coded_and_spelled(
    column: arrow.Column, declared: Collection[str], apart: Collection[str] | None, is_id: bool
) -> tuple[Coded, list[str]]:
    """`coded`, and the cells that differ from their value."""
    codes, cells = arrow.distinct(column)
    texts = [cell or "" for cell in arrow.as_text(cells).to_pylist()]
    if apart is None and pa.types.is_floating(cells.type):  # Arrow writes a long code with an exponent.
        texts = [f"{float(text):.0f}" if re.search(r"e\+1\d$", text) else text for text in texts]
    plain = pa.types.is_integer(cells.type) and not declared  # Each has one spelling already.
    keys = texts if plain else [key_of(text, declared, apart, is_id) for text in texts]
    values: dict[str, int] = {}
    merged = [values.setdefault(key, len(values)) if key else -1 for key in keys]
    spellings = [text for text, key in zip(texts, keys) if text != key]
    return Coded(arrow.spread(np.array(merged, np.int32), codes, -1), list(values)), spellings


def lower_ascii(text: str) -> str:
    """The text with only A to Z in lower case, which every engine can do alike."""
    return text.lower() if text.isascii() else text.translate(_ASCII_LOWER)


def case_matters(values: Collection[str]) -> bool:
    """Whether distinct cells mix their case as no words do, like keys in base 62."""
    mixed = [value.lower() for value in values if " " not in value and _MIXED_CASE.search(value)]
    are_many = len(values) >= 20 and 10 * len(mixed) >= len(values)
    return are_many or (len(set(mixed)) < len(mixed) and 4 * len(mixed) >= len(values))


def alike(values: Iterable[str]) -> dict[str, list[str]]:
    """Exact values by their loose spelling."""
    groups: dict[str, list[str]] = {}
    for value in values:
        groups.setdefault(loosely(unescaped(value)), []).append(value)
    return groups


def aliases(values: Collection[str]) -> dict[str, str]:
    """From a loose spelling to the one of these values that it can mean. The empty one is a blank cell."""
    meant = {key: same[0] for key, same in alike(values).items() if len(same) == 1}
    sides = [[meant[w] for w in FLAGS if FLAGS[w] is side and w in meant] for side in (False, True)]
    if all(len(side) == 1 for side in sides):
        meant = {word: sides[side][0] for word, side in FLAGS.items()} | meant
    return meant | {"": ""} if "" in values else meant


def group_hashes(groups: Coded) -> Array:
    """A uint64 for each row that depends only on its value. Rows without one share the hash 0."""
    digests = b"".join(hashlib.blake2b(value.encode(), digest_size=8).digest() for value in groups.values)
    return arrow.spread(np.frombuffer(digests, "<u8").astype(np.uint64), groups.codes, 0)


def tokens(value: str) -> list[str]:
    return _TOKEN.findall(value)


def buckets_of(words: Iterable[str]) -> Array:
    sums = np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint64)
    # CRC-32 is linear, so similar codes would collide in patterns. A multiplication breaks those up.
    return ((sums * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)) % np.uint64(HASH_WIDTH)


def hashed(texts: Mapping[str, Coded], whole: Collection[str]) -> Matrix:
    """Count each cell's words, or its `whole` value, in HASH_WIDTH columns for each of the texts."""
    import scipy.sparse as sp

    parts = []
    for name, text in texts.items():
        split = [[value] if name in whole else tokens(value) for value in text.values] + [[]]
        starts = np.cumsum([0, *map(len, split)])
        buckets = buckets_of(chain.from_iterable(split)).astype(np.int32)
        counts = sp.csr_matrix((np.ones(len(buckets), np.float32), buckets, starts), (len(split), HASH_WIDTH))
        counts.sum_duplicates()
        parts.append(counts[text.codes])  # The code -1 picks the last row, which is empty.
    return parts[0] if len(parts) == 1 else sp.hstack(parts, format="csr")


@lru_cache(4096)
def loose(name: str) -> str:
    """A name without its case, spaces and punctuation: "Hours per week" meets "hours-per-week"."""
    return re.sub(r"[\W_]+", "", fold(name)) or fold(name)


def _symbols_agree(name: str, other: str) -> bool:
    """Whether two names can be one. Punctuation may be all that tells them apart: "chg_$" and "chg_%"."""
    ours, theirs = (set(re.findall(r"[$€£¥%#+<>=&*^]|-$", each)) for each in (name, other))
    return not (ours and theirs) or ours == theirs


def tidy(header: Sequence[object], source: str) -> list[str]:
    """Trim the names, name the nameless, and refuse repeats."""
    options.check_columns(len(header), source)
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
    """Add `suffix` to a user's column name until it differs from the names that an output adds."""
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
        positions: dict[str, int] = {}
        taken: set[int] = set()
        for key in (str.strip, fold, loose):
            for name in wanted:
                free = [] if name in positions else [at for at in self._matches(name, key) if at not in taken]
                if key is not str.strip:
                    free = [at for at in free if self.names[at] not in others]
                    free = [at for at in free if _symbols_agree(name, self.names[at])]
                if len(free) > 1:
                    raise InputError(
                        f"{self.source}: {quote(name)} could be any of "
                        f"{listed(self.names[at] for at in free)}. Spell it exactly."
                    )
                if free:
                    positions[name] = free[0]
                    taken.add(free[0])
        return positions

    def find(self, name: str, purpose: str) -> int:
        if not (positions := self.find_all([name])):
            raise self.absent([name], purpose)
        return positions[name]

    def find_listed(self, entries: Iterable[str], purpose: str) -> list[str]:
        """The names that a flag gives, as the table spells them. An entry may list several, with commas."""
        names = (
            name for entry in entries for name in ([entry] if self.find_all([entry]) else entry.split(","))
        )
        return [self.names[self.find(name, purpose)] for name in names]

    def sort_missing(self, entries: Iterable[str]) -> tuple[list[str], dict[int, list[str]]]:
        """Sort what `--missing` names into words for every column, and COL=TEXT by the column's position."""
        everywhere: list[str] = []
        within: dict[int, list[str]] = {}
        for entry in entries:
            splits = [(entry[: sign.start()], entry[sign.end() :]) for sign in re.finditer("(?<=.)=", entry)]
            positions = [(at, text) for name, text in splits for at in self.find_all([name]).values()]
            if positions:
                within.setdefault(positions[0][0], []).append(positions[0][1])
            else:
                everywhere.append(entry)
        return everywhere, within

    def absent(self, names: Sequence[str], purpose: str, taken: Iterable[int] = ()) -> InputError:
        used = set(taken)
        near = suggest(names[0], (name for at, name in enumerate(self.names) if at not in used))
        hint = near or (f" The columns are {listed(self.names, 12)}." if self.names else "")
        if self.names and self.names[0] == "column1" and not near:
            hint += " If the file has a header, give its line with --header-row."
        elif len(self.names) == 1 and self.source != FRAME:
            hint += " If the file has more columns, give its separator with --sep."
        return InputError(f"{self.source}: there is no column {listed(names)} ({purpose}).{hint}")
