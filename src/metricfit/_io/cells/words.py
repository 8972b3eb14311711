"""Text cells: one spelling for each value, the words that mean "missing", and stable hashes."""

import hashlib
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable
from itertools import chain

import numpy as np
import pyarrow as pa

import metricfit._sparse as sp
from metricfit._io import arrow
from metricfit._io.batch import HASH_WIDTH, Coded
from metricfit._types import Array, Matrix

# In normalised spelling. They include all that pandas takes for missing, so a frame and its file agree.
MISSING = frozenset(
    "|?|.|-|--|–|—|\\n|na|n/a|n.a.|<na>|nan|-nan|nat|null|(null)|none|#n/a|#n/a n/a|#na|#div/0!|#value!|#ref!"  # noqa: SIM905
    "|#num!|#name?|#null!|1.#ind|-1.#ind|1.#qnan|-1.#qnan".split("|")
)
FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)

_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_LINE_BREAK = re.compile(r"[\r\n]+")
_WHOLE = re.compile(r"([-+]?)([0-9]+)(?:[.,]0{0,2}|\.0+)?")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?")
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,[0-9]{1,2}")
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


def key_of(text: str, declared: Collection[str], apart: Collection[str] | None) -> str:
    """A cell's value as a category, or nothing if it is missing. See `coded`."""
    if declared and normalise(text) in declared:
        return ""
    return exact(text) if apart is None or (apart and exact(text) in apart) else loosely(text)


def coded(column: arrow.Column, declared: Collection[str], apart: Collection[str] | None = None) -> Coded:
    """A column of any type as categories: exact ones, or loose ones but for those that `apart` lists."""
    codes, cells = arrow.distinct(column)
    texts = [cell or "" for cell in arrow.as_text(cells).to_pylist()]
    if apart is None and pa.types.is_floating(cells.type):  # Arrow writes a long code with an exponent.
        texts = [f"{float(text):.0f}" if re.search(r"e\+1\d$", text) else text for text in texts]
    plain = pa.types.is_integer(cells.type) and not declared  # Each has one spelling already.
    keys = texts if plain else [key_of(text, declared, apart) for text in texts]
    values: dict[str, int] = {}
    merged = [values.setdefault(key, len(values)) if key else -1 for key in keys]
    return Coded(arrow.spread(np.array(merged, np.int32), codes, -1), list(values))


def alike(values: Iterable[str]) -> dict[str, list[str]]:
    """Exact values by their loose spelling."""
    groups: dict[str, list[str]] = {}
    for value in values:
        groups.setdefault(loosely(value), []).append(value)
    return groups


def aliases(values: Collection[str]) -> dict[str, str]:
    """From a loose spelling to the one of these values that it can mean. The empty one is a blank cell."""
    found = {key: same[0] for key, same in alike(values).items() if len(same) == 1}
    sides = [
        [found[word] for word in FLAGS if FLAGS[word] is side and word in found] for side in (False, True)
    ]
    if all(len(side) == 1 for side in sides):
        found = {word: sides[side][0] for word, side in FLAGS.items()} | found
    return found | {"": ""} if "" in values else found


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


def hashed(text: Coded, *, whole: bool) -> Matrix:
    """Count each row's words, or its whole value, in HASH_WIDTH columns chosen by CRC-32."""
    split = [[value] if whole else tokens(value) for value in text.values] + [[]]
    starts = np.cumsum([0, *map(len, split)])
    buckets = buckets_of(chain.from_iterable(split))
    ones = np.ones(len(buckets), np.float32)
    counts = sp.csr_matrix((ones, buckets.astype(np.int32), starts), (len(split), HASH_WIDTH))
    counts.sum_duplicates()
    return counts[text.codes]  # The code -1 picks the last row, which is empty.
