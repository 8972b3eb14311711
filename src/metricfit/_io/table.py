"""The way in: paths, folders, globs, URLs or frames, as a table that gives a schema and batches."""

import base64
import glob
import gzip
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, listed, suggest
from metricfit._findings import Finding
from metricfit._io import streams
from metricfit._io.databases import Address, read_database
from metricfit._io.file_plan import Purpose
from metricfit._io.formats.frames import Frames, frame_source, library, partitions
from metricfit._io.formats.wrapped import Recorded
from metricfit._io.infer import infer
from metricfit._io.options import BLOCK_BYTES, ReadOptions
from metricfit._io.part import Part, bundles
from metricfit._io.schema import Batch, Roles, Schema
from metricfit._io.source import ReadStats, Source
from metricfit._io.streams import Origin, Pieces, Replay, is_hidden, pieces_of, table_names
from metricfit._io.words import FRAME

_URL = re.compile(r"[a-z][a-z0-9+.-]+(?:://|::)", re.IGNORECASE)
_MAGIC = re.compile(r"[*?\[]")
_TIMEOUT_SECONDS = 300
_ADVICE = {
    401: "It needs a login: download the file first.",
    403: "Check your access, and whether the link has expired.",
    404: "There is no such file: check the address.",
}


def _web_origin(url: str, *, first: bool) -> Origin:
    """A file on a web server. One that cannot be read in ranges is read once, as a pipe is."""
    reply = _get(url, {"Range": "bytes=0-"})
    size = reply.headers.get("Content-Range", "").rpartition("/")[2]
    ranged = reply.status == 206 and size.isdecimal() and not reply.headers.get("Content-Encoding")
    if ranged and find_spec("fsspec") and find_spec("aiohttp"):
        reply.close()
        return Origin(url, url=url, size=int(size))
    if reply.status == 206 or not first:  # Only the first of a table's files is read soon.
        reply.close()
        reply = None
    return Origin(url, pipe=Replay(_unpacked(url, reply), url))


def _get(url: str, headers: dict[str, str]) -> Any:
    from http.client import HTTPException  # These load `ssl`, which would slow every command.
    from urllib.error import HTTPError, URLError
    from urllib.request import Request, urlopen

    try:
        parts = urlsplit(url)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        address = quote(bare.geturl(), "%/:=&?~#+!$,;'@()*[]")
        request = Request(address, headers=headers | {"User-Agent": "metricfit"})
        if parts.username:
            login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
            request.add_unredirected_header("Authorization", f"Basic {login.decode()}")
        return urlopen(request, timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        error.close()
        if error.code == 416 and headers:
            return _get(url, {})
        advice = _ADVICE.get(error.code, "Try again later." if error.code >= 429 else "Check the address.")
        raise InputError(f"{url}: the server answered {error.code} {error.reason}. {advice}") from None
    except (OSError, HTTPException, ValueError) as error:
        reason = error.reason if isinstance(error, URLError) else error
        raise InputError(f"{url}: cannot be read ({reason}). Check the address.") from None


def _unpacked(url: str, reply: Any) -> Iterator[bytes]:
    with reply or _get(url, {}) as reply:
        body = Pieces(_whole(reply))
        packed = reply.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip")
        yield from pieces_of(gzip.GzipFile(fileobj=body) if packed else body)


def _whole(reply: Any) -> Iterator[bytes]:
    """The body, or an error where Python would give what came of it."""
    from http.client import HTTPException

    try:
        yield from pieces_of(reply)
    except HTTPException:
        raise EOFError("the server broke off its reply") from None
    if reply.length:
        raise EOFError(f"the server sent {reply.length:,} bytes too few")


def _in_order(names: list[str]) -> list[str]:
    """Sorted so that part-2 comes before part-10."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def _partition(relative: str) -> dict[str, str]:
    steps = (step.partition("=") for step in relative.split("/")[:-1])
    pairs = {unquote(key): unquote(value) for key, sign, value in steps if sign and key}
    return {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs.items()}


def _fixed_folder(pattern: str) -> str:
    """The folders of a glob that come before its first wildcard, with their last slash."""
    fixed = _MAGIC.split(pattern)[0]
    return fixed[: fixed.rfind("/") + 1]


def _file(path: str, relative: str = "") -> Origin:
    try:
        status = os.stat(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None
    if not stat.S_ISREG(status.st_mode):
        return Origin.of_device(path)
    return Origin(path, os.path.abspath(path), size=status.st_size, partition=_partition(relative))


def _under(folder: str) -> list[str]:
    """Every file below a folder, by its relative name. A folder that two links lead to is entered once."""

    def refuse(error: OSError) -> None:
        hidden = is_hidden(os.path.relpath(error.filename, folder).replace(os.sep, "/"))
        if not hidden or error.filename == folder:
            raise InputError(f"{error.filename}: cannot be read ({error.strerror}).")

    names, entered = [], set()
    for root, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        folders.sort(key=lambda name: (os.path.islink(os.path.join(root, name)), name))
        relative = os.path.relpath(root, folder).replace(os.sep, "/") + "/"
        if (real := os.path.realpath(root)) in entered or (relative != "./" and is_hidden(relative)):
            folders.clear()
            if real not in entered:
                names.append(relative)
            continue
        entered.add(real)
        names += [relative.removeprefix("./") + name for name in files]
    return names


def _origins(name: str, *, first: bool = True) -> tuple[list[Origin], list[Finding]]:
    """The files that a name means, and findings on those that it covers and that are not read."""
    if name == "-":
        return [Origin.of_device(name)], []
    if _URL.match(name) and not os.path.exists(name):
        if name.lower().startswith(("http:", "https:")):
            return [_web_origin(name, first=first)], []
        if not name.lower().startswith("file://"):
            return _remote(name)
        from urllib.request import url2pathname

        name = re.sub("^localhost(?=/)", "", name[len("file://") :])
        name = name if os.path.exists(name) else url2pathname(name)
    name = name if os.path.exists(name) else os.path.expanduser(name)
    if os.path.isdir(name):
        every = _under(name)
        tables = table_names([n for n in every if os.path.isfile(os.path.join(name, n))])
        if not tables:
            raise InputError(f"{name}: there is no table in this folder.")
        return _once_each(name, os.path.join(name, ""), tables, every)
    if os.path.exists(name):
        return [_file(name)], []
    if not _MAGIC.search(name) or "\0" in name:
        folder = os.path.dirname(name) or "."
        beside = os.listdir(folder)[:1000] if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
        raise InputError(f"{name}: there is no such file or folder.{suggest(os.path.basename(name), beside)}")
    return _globbed(name)


def _globbed(pattern: str) -> tuple[list[Origin], list[Finding]]:
    base = pattern[: len(_fixed_folder(pattern.replace(os.sep, "/")))]
    matches = glob.glob(pattern[len(base) :], root_dir=base or None, recursive=True)
    matches = [match.replace(os.sep, "/").rstrip("/") for match in matches]
    folders = {match for match in matches if os.path.isdir(base + match)}
    files = set(matches) - folders
    # With **, the files of a folder that matches are matches themselves.
    inside = [] if files and "**" in pattern else [f"{f}/{n}" for f in folders for n in _under(base + f)]
    tables = _shown(files, pattern[len(base) :])
    tables = tables or table_names([name for name in set(inside) if os.path.isfile(base + name)])
    if not tables:
        raise InputError(f"{pattern}: no file matches this pattern.")
    return _once_each(pattern, base, tables, [*files, *inside])


def _shown(matches: Iterable[str], pattern: str) -> list[str]:
    """The matches but for hidden ones, such as Spark's `_temporary`, unless the pattern asks for those."""
    return [match for match in matches if is_hidden(pattern) or not is_hidden(match)]


def _skipped_files(where: str, names: set[str]) -> list[Finding]:
    """Name the files that were not read. Those that may hold rows get a warning."""
    findings = []
    if doubtful := sorted(filter(streams.may_be_table, names)):
        message = f"Not read in {where}: {listed(doubtful, 20)}. To read such a file, name it."
        findings.append(Finding.warning("skipped-files", message))
    if others := sorted(names.difference(doubtful)):
        message = f"Not read in {where}, for being hidden or no table: {listed(others, 20)}."
        findings.append(Finding.info("skipped-files", message))
    return findings


def _once_each(
    where: str, base: str, tables: list[str], every: list[str]
) -> tuple[list[Origin], list[Finding]]:
    """The tables but for links to another of them. `tables` and `every` are relative to `base`."""
    by_file: dict[str, str] = {}
    for name in sorted(_in_order(tables), key=lambda name: os.path.islink(base + name)):
        by_file.setdefault(os.path.realpath(base + name), name)
    findings = _skipped_files(where, set(every) - set(tables))
    if links := sorted(set(tables) - set(by_file.values())):
        message = f"Not read in {where}, for being links to files that were: {listed(links, 20)}."
        findings.append(Finding.info("skipped-files", message))
    return [_file(base + name, name) for name in _in_order(list(by_file.values()))], findings


def _remote(url: str) -> tuple[list[Origin], list[Finding]]:
    from pyarrow import fs

    system, path = streams.file_system(url)
    try:
        info = system.get_file_info(path)
        if info.type == fs.FileType.File:
            return [Origin(url, url=url, size=info.size)], []
        if info.type == fs.FileType.NotFound and not _MAGIC.search(path):
            raise InputError(f"{url}: there is no such file or folder.")
        is_folder = info.type == fs.FileType.Directory
        folder, base = (p.rstrip("/") + "/" if is_folder else _fixed_folder(p) for p in (path, url))
        listing = system.get_file_info(fs.FileSelector(folder.rstrip("/"), recursive=True))
    except OSError as error:
        raise InputError(f"{url}: cannot be read ({error}).") from None
    sizes = {file.path[len(folder) :]: file.size for file in listing if file.type == fs.FileType.File}
    pattern = path[len(folder) :]
    every = [name for name in sizes if is_folder or _matches(name.split("/"), pattern.split("/"))]
    names = table_names(every) if is_folder else _shown(every, pattern)
    if not names:
        raise InputError(f"{url}: no table is there.")
    files = [Origin(base + n, url=base + n, size=sizes[n], partition=_partition(n)) for n in _in_order(names)]
    return files, _skipped_files(url, set(every) - set(names))


def _matches(steps: list[str], pattern: list[str]) -> bool:
    """Whether a path fits a glob. Only `**`, for any number of folders, crosses a slash."""
    if not pattern or not steps:
        return not pattern and not steps
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(steps[at:], pattern[1:]) for at in range(len(steps)))
    return fnmatchcase(steps[0], pattern[0]) and _matches(steps[1:], pattern[1:])


class Table:
    """The parts of one data set, in order."""

    def __init__(self, parts: list[Part], options: ReadOptions, skipped: Iterable[Finding] = ()) -> None:
        self.parts, self.options, self.skipped = parts, options, list(skipped)
        self.address: Address | None = None  # Of the database that it was read from.
        for part in parts:
            part.alone = len(parts) == 1
        self.rereadable = all(part.rereadable for part in parts)
        files = (part.origin.path or part.origin.descriptor for part in parts if part.origin)
        self.files = [file for file in files if file is not None]  # Paths, or descriptors of open files.

    def of_parts(
        self, parts: list[Part], findings: Iterable[Finding] = (), files: Iterable[Any] = ()
    ) -> "Table":
        """The same table read through other parts, with more findings, and more files among its inputs."""
        table = Table(parts, self.options, [*self.skipped, *findings])
        table.address, table.files = self.address, [*self.files, *files]
        return table

    @property
    def name(self) -> str:
        """A short name, for a heading or an error."""
        more = len(self.parts) - 1
        return os.path.basename(self.parts[0].name) + (f" and {more:,} more" if more else "")

    def findings(self) -> list[Finding]:
        """Report the files that were not read, and those that were given more than once."""
        paths = Counter(os.path.realpath(part.path) for part in self.parts if part.path)
        repeated = [path for path, count in paths.items() if count > 1]
        message = f"Given more than once: {listed(repeated)}."
        return self.skipped + ([Finding.warning("repeated-file", message)] if repeated else [])

    def infer(self, roles: Roles, *, features: bool = True) -> tuple[Schema, list[Finding]]:
        """Decide the schema from the first rows, and say what kinds the columns were given."""
        return infer(self.parts, roles, self.options, features)

    def head(self, schema: Schema, rows: int) -> list[Batch]:
        """The first labelled batches, with `rows` rows or more if there are. A pipe is not used up."""
        head, tally = [], ReadStats()
        purpose = Purpose(schema, training=True, consume=False)
        for part, _ in bundles(self.parts, purpose):
            with closing(part.batches(purpose, tally)) as batches:
                for batch in batches:
                    head.append(batch)
                    rows -= batch.rows
                    if rows <= 0:
                        return head
        return head


def open_table(
    data: Any, options: ReadOptions, *, block_bytes: int = BLOCK_BYTES, extra: Mapping[str, Any] | None = None
) -> Table:
    """Open paths, URLs, file objects, frames, matrices or an iterator of frames.

    `extra` puts more columns, such as the labels, beside one frame or matrix.
    """
    if isinstance(data, list | tuple) and data and isinstance(data[0], list | tuple):
        if len({len(row) if isinstance(row, list | tuple) else -1 for row in data}) > 1:
            raise InputError("The rows of a matrix must all have the same length.")
        matrix = np.array(data)
        data = matrix if matrix.dtype.kind in "biuf" else np.array(data, object)
    elif isinstance(data, list | tuple) and data and all(map(_is_record, data)):
        data = {key: [row.get(key) for row in data] for key in {key: None for row in data for key in row}}
    if extra:
        if (source := frame_source(data, FRAME, extra)) is None:
            raise InputError(f"A frame or a matrix is needed here, not a {type(data).__name__}.")
        return Table([Part(source, options, block_bytes)], options)
    items = data if isinstance(data, list | tuple) else [data]
    sources: list[Origin | Source] = []
    skipped: list[Finding] = []
    addresses = [Address.of(item) for item in items]
    for number, (item, address) in enumerate(zip(items, addresses), 1):
        if address:
            if not (address.table or address.query):
                address = replace(address, table=options.table or "", query=options.query or "")
            sources.append(Recorded(Frames(address.name, read_database(address))))
            addresses[number - 1] = address
        elif isinstance(item, str | os.PathLike):
            files, findings = _origins(os.fsdecode(item), first=not sources)
            sources += files
            skipped += findings
        else:
            sources += _sources(item, FRAME if len(items) == 1 else f"frame {number}")
    if not sources:
        raise InputError("No data was given.")
    table = Table([Part(source, options, block_bytes) for source in sources], options, skipped)
    table.address = next(filter(None, addresses), None)
    table.files += [address.path for address in addresses if address and address.path]
    return table


def _is_record(item: Any) -> bool:
    return isinstance(item, Mapping) and all(value is None or np.ndim(value) == 0 for value in item.values())


def _sources(data: Any, name: str) -> Iterable[Origin | Source]:
    if (source := frame_source(data, name, {})) is not None:
        return [source]
    if library(data) == "dask" and hasattr(data, "columns"):
        return partitions(data)
    if library(data) == "polars" and hasattr(data, "collect"):
        return _sources(data.collect(), name)
    if library(data) == "pyarrow" and hasattr(data, "to_batches"):
        return [Frames("the data set", data.to_batches())]
    if hasattr(data, "readline"):
        return [Origin.of_stream(data, str(getattr(data, "name", "the stream")))]
    if hasattr(data, "__arrow_c_stream__"):
        return [Frames("the Arrow stream", pa.RecordBatchReader.from_stream(data))]
    if isinstance(data, Iterable) and not isinstance(data, bytes):
        return [Frames("the iterator", iter(data))]
    raise InputError(
        f"This {type(data).__name__} is not a table. Give a path, a list of paths, a pandas, Polars or Dask "
        "frame, an Arrow table, a matrix, or an iterator of frames."
    )
