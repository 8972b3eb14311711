"""Text cells: one spelling for each value, the words that mean "missing", and stable hashes."""

import hashlib
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable
from itertools import chain

import numpy as np

from metricfit._io import arrow
from metricfit._io.batch import HASH_WIDTH, Coded
from metricfit._types import Array, Matrix

# In normalised spelling. They include all that pandas takes for missing, so a frame and its file agree.
MISSING = (
    frozenset(
        [
            "",
            "?",
            ".",
            "-",
            "--",
            "–",
            "—",
            "\\n",
            "na",
            "n/a",
            "n.a.",
            "<na>",
            "nan",
            "-nan",
            "nat",
            "null",
            "(null)",
        ]
    )
    | frozenset(
        ["none", "#n/a", "#n/a n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]
    )
    | frozenset(["1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"])
)

_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_WHOLE = re.compile(r"([-+]?)([0-9]+)(?:[.,]0{0,2}|\.0+)?")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?")
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,[0-9]{1,2}")
# Chinese and Japanese are written without spaces, so each of their signs is a word.
_TOKEN = re.compile("[\u3040-\u30ff\u3400-\u9fff]|[^\\W\u3040-\u30ff\u3400-\u9fff]+")


def fold(text: str) -> str:
    """Remove differences of letter case, padding and Unicode form."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).replace("−", "-")
        text = unicodedata.normalize("NFKC", text.casefold())
    return " ".join(text.lower().split())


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


def missing_words(declared: Iterable[str]) -> frozenset[str]:
    return MISSING | {normalise(word) for word in declared}


def coded(column: arrow.Column, missing: Collection[str]) -> Coded:
    """A column of any type as normalised categories. A closing full stop makes no new one."""
    codes, cells = arrow.distinct(column)
    values: dict[str, int] = {}
    keys = (normalise(cell or "") for cell in arrow.as_text(cells).to_pylist())
    merged = [-1 if key in missing else values.setdefault(key.removesuffix("."), len(values)) for key in keys]
    return Coded(arrow.spread(np.array(merged, np.int32), codes, -1), list(values))


def group_hashes(groups: Coded) -> Array:
    """A uint64 for each row that depends only on its value. Rows without one share the hash 0."""
    digests = b"".join(hashlib.blake2b(value.encode(), digest_size=8).digest() for value in groups.values)
    return arrow.spread(np.frombuffer(digests, "<u8").astype(np.uint64), groups.codes, 0)


def tokens(value: str) -> list[str]:
    return _TOKEN.findall(value)


def hashed(text: Coded, *, whole: bool) -> Matrix:
    """Count each row's words, or its whole value, in HASH_WIDTH columns chosen by CRC-32."""
    import scipy.sparse as sp

    split = [[value] if whole else tokens(value) for value in text.values] + [[]]
    starts = np.cumsum([0, *map(len, split)])
    sums = np.fromiter(map(zlib.crc32, map(str.encode, chain.from_iterable(split))), np.uint64, starts[-1])
    # CRC-32 is linear, so similar codes would collide in patterns. A multiplication breaks those up.
    buckets = ((sums * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)) % np.uint64(HASH_WIDTH)
    ones = np.ones(len(buckets), np.float32)
    counts = sp.csr_matrix((ones, buckets.astype(np.int32), starts), (len(split), HASH_WIDTH))
    counts.sum_duplicates()
    return counts[text.codes]  # The code -1 picks the last row, which is empty.
