"""Opening a file, a URL or a pipe, and unpacking it. Its first bytes, not its name, tell how it is packed."""

import bz2
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import pyarrow as pa

from metricfit._errors import InputError, listed, without_secrets

T = TypeVar("T")

_PIECE = 2**18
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


def may_be_table(relative: str) -> bool:
    if is_hidden(relative) or suffix(relative) in _NOT_TABLES:
        return False
    return bool(_TABLES.fullmatch(suffix(relative)) or not _PAPERS.match(os.path.basename(relative)))


def table_names(names: list[str]) -> list[str]:
    """Of some relative names, those with a table's ending; or if none has one, all that may be tables."""
    shown = list(filter(may_be_table, names))
    return [name for name in shown if _TABLES.fullmatch(suffix(name))] or shown


class Replay(Generic[T]):
    """Lets the start of a one-time iterator be looked at many times before it is consumed."""

    def __init__(self, items: Iterable[T], name: str) -> None:
        self._items, self._name = iter(items), name
        self._seen: deque[T] = deque()
        self._spent = False

    def items(self, *, consume: bool) -> Iterator[T]:
        if self._spent:
            raise InputError(f"{self._name} can be read only once. Save it to a file to read it again.")
        self._spent = consume
        if consume:
            while self._seen:
                yield self._seen.popleft()
        else:
            yield from list(self._seen)
        for item in self._items:
            if not consume:
                self._seen.append(item)
            yield item


class Pieces(io.RawIOBase):
    """A file whose bytes come from an iterator."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces, self._left, self._position = iter(pieces), memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        filled = 0
        while filled < len(buffer):
            if not self._left:
                if (piece := next(self._pieces, None)) is None:
                    break
                self._left = memoryview(piece)
            count = min(len(buffer) - filled, len(self._left))
            buffer[filled : filled + count] = self._left[:count]
            self._left, filled = self._left[count:], filled + count
        self._position += filled
        return filled


def pieces_of(file: Any, first: bytes = b"") -> Iterator[bytes]:
    """The rest of a file, after `first`. Text is encoded as UTF-8."""
    yield first
    # `read` waits in C for all the bytes, and so misses a signal while a pipe's writer is silent.
    read = file.read1 if isinstance(file, io.BufferedReader) else file.read
    while piece := read(_PIECE):
        yield piece.encode("utf-8", "replace") if isinstance(piece, str) else piece


@dataclass
class Origin:
    """Where one table's bytes are: a local `path`, a `url` or a `pipe`."""

    name: str
    path: str | None = None
    url: str | None = None
    pipe: Replay[bytes] | None = None
    descriptor: int | None = None  # Of the open file that a pipe reads.
    size: int | None = None
    partition: dict[str, str] = field(default_factory=dict)  # From folders named key=value.
    code_page: str | None = None  # What a model expects text to be in, unless it is Unicode.
    encoding: str | None = None  # Once it has shown.

    def __post_init__(self) -> None:
        self.name = without_secrets(self.name)  # It is the place in notes that are saved.

    @classmethod
    def of_stream(cls, file: Any, name: str) -> "Origin":
        origin = cls(name, pipe=Replay(pieces_of(file), name))
        with suppress(AttributeError, OSError, ValueError):
            if isinstance(file, io.TextIOWrapper | io.BufferedIOBase | io.FileIO):
                origin.descriptor = file.fileno()
        return origin

    @classmethod
    def of_device(cls, path: str) -> "Origin":
        """Standard input, or a named pipe, which is opened when it is first read."""

        def pieces() -> Iterator[bytes]:
            with open(path, "rb") as file:
                yield from pieces_of(file)

        if path != "-":
            return cls(path, pipe=Replay(pieces(), path))
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError('"-" reads standard input, but nothing is piped in. Give a file instead.')
        return cls.of_stream(getattr(sys.stdin, "buffer", sys.stdin), "standard input")

    def _raw(self, consume: bool) -> Any:
        if self.pipe is not None:
            return Pieces(self.pipe.items(consume=consume))
        if self.url is not None:
            system, path = file_system(self.url)
            return system.open_input_file(path)
        return open(self.path or "", "rb")

    @contextmanager
    def open(self, *, consume: bool = False, seekable: bool = False) -> Iterator[tuple[Any, Any]]:
        """Yield the unpacked bytes as a file, and the packed file, whose position measures progress."""
        with _explained(self.name), ExitStack() as stack:
            raw = stack.enter_context(self._raw(consume))
            file = _unpack(raw, stack, self.name)
            if seekable and (file is not raw or not raw.seekable()):
                file = _spooled(file, stack)
            yield file, raw


def file_system(url: str) -> tuple[Any, str]:
    """An Arrow file system for a URL, through fsspec where that is installed and knows the scheme."""
    from pyarrow import fs

    try:
        import fsspec

        system, path = fsspec.core.url_to_fs(url)
        return fs.PyFileSystem(fs.FSSpecHandler(system)), path
    except (ImportError, ValueError) as error:
        reason = str(error)
    try:
        return fs.FileSystem.from_uri(url)  # type: ignore[no-any-return]
    except (pa.ArrowException, OSError, ImportError):
        raise InputError(
            f"{url}: this kind of URL cannot be opened ({reason}). Install fsspec and its driver for it."
        ) from None


def peek(file: Any, count: int) -> tuple[bytes, Any]:
    """The first bytes of a file, and a file that starts with them again."""
    head = file.read(count)
    if file.seekable() and isinstance(file, io.BufferedReader | io.BufferedRandom | pa.NativeFile):
        file.seek(0)
        return head, file
    return head, Pieces(pieces_of(file, head))


def _spooled(file: Any, stack: ExitStack) -> Any:
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


def _unpack(file: Any, stack: ExitStack, name: str) -> Any:
    head, file = peek(file, 10)
    if head.startswith(b"\x1f\x8b"):
        return stack.enter_context(gzip.GzipFile(fileobj=file))
    if head.startswith(b"BZh") and head[4:] in (b"1AY&SY", b"\x17rE8P\x90"):
        return Pieces(_every_stream(file, bz2.BZ2Decompressor))
    if head.startswith(b"\xfd7zXZ\0"):
        import lzma

        return Pieces(_every_stream(file, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ)))
    if head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
        return Pieces(pieces_of(pa.CompressedInputStream(Pieces(pieces_of(file)), "zstd")))
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zip_member(file if file.seekable() else _spooled(file, stack), stack, name)
    return file


def _every_stream(file: Any, start: Callable[[], Any]) -> Iterator[bytes]:
    """Unpack streams that follow one another. Python's readers stop in silence at padding or damage."""
    unpacker, packed = None, b""
    while True:
        if unpacker is None or unpacker.needs_input:
            packed = packed or file.read(_PIECE)
            if not packed and unpacker is None:
                return
            if not packed:
                raise EOFError("it ends before the end of its packed data")
        if unpacker is None:
            if not (packed := packed.lstrip(b"\0")):
                continue
            unpacker = start()
        yield unpacker.decompress(packed, _PIECE)
        packed, unpacker = (unpacker.unused_data, None) if unpacker.eof else (b"", unpacker)


_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def _zip_member(file: Any, stack: ExitStack, name: str) -> Any:
    """The one table in a zip file. A workbook is a zip file too, and is returned as it is."""
    archive = stack.enter_context(zipfile.ZipFile(file))
    if _WORKBOOK_MEMBERS & set(archive.namelist()):
        file.seek(0)
        return file
    members = table_names([m for m in archive.namelist() if not m.endswith("/")])
    if len(members) != 1:
        names = f" ({listed(members, 5)})" if members else ""
        raise InputError(
            f"{name}: a zip file must hold one table, but this has {len(members)}{names}. Unpack it."
        )
    try:
        return stack.enter_context(archive.open(members[0]))
    except RuntimeError as error:  # A password, or a method that Python lacks.
        raise InputError(f"{name}: cannot be unpacked ({error}). Unpack it first.") from None


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turn the many ways in which reading bytes fails into one clear error."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.strerror and error.errno:
            raise InputError(f"{name}: cannot be read ({error.strerror}).") from None
        damaged = isinstance(error, OSError | EOFError | zlib.error | pa.ArrowInvalid)
        if damaged or type(error).__name__ in ("LZMAError", "BadZipFile"):
            raise InputError(
                f"{name}: the file is truncated or damaged ({str(error)[:200].strip()}). Copy or "
                "export it again."
            ) from None
        raise


def empty_file(name: str, where: str = "") -> InputError:
    return InputError(f"{name}: the file is empty{where}. Check the step that wrote it.")
