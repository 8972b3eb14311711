"""From what the user names to the files that it means: paths, folders, globs, URLs and pipes."""

import glob
import os
import re
import stat
from collections.abc import Iterable
from fnmatch import fnmatchcase
from urllib.parse import unquote

from metricfit._errors import InputError, listed, suggest
from metricfit._findings import Finding
from metricfit._io.bytes.listing import is_hidden, skipped_files, table_names
from metricfit._io.bytes.streams import Origin, file_system

_URL = re.compile(r"[a-z][a-z0-9+.-]+(?:://|::)", re.IGNORECASE)
_MAGIC = re.compile(r"[*?\[]")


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
        if (
            not is_hidden(os.path.relpath(error.filename, folder).replace(os.sep, "/"))
            or error.filename == folder
        ):
            raise InputError(f"{error.filename}: cannot be read ({error.strerror}).")

    found, entered = [], set()
    for root, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        folders.sort(key=lambda name: (os.path.islink(os.path.join(root, name)), name))
        relative = os.path.relpath(root, folder).replace(os.sep, "/") + "/"
        if (real := os.path.realpath(root)) in entered or (relative != "./" and is_hidden(relative)):
            folders.clear()
            found += [relative] * (real not in entered)
            continue
        entered.add(real)
        found += [relative.removeprefix("./") + name for name in files]
    return found


def origins(name: str, *, first: bool = True) -> tuple[list[Origin], list[Finding]]:
    """The files that a name means, and findings on those that it covers and that are not read."""
    if name == "-":
        return [Origin.of_device(name)], []
    if _URL.match(name) and not os.path.exists(name):
        if name.lower().startswith(("http:", "https:")):
            from metricfit._io.bytes.web import web_origin

            return [web_origin(name, first=first)], []
        if not name.lower().startswith("file://"):
            return _remote(name)
        name = _local_path(name)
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


def _local_path(url: str) -> str:
    from urllib.request import url2pathname

    path = re.sub("^localhost(?=/)", "", url[len("file://") :])
    return path if os.path.exists(path) else url2pathname(path)


def _globbed(pattern: str) -> tuple[list[Origin], list[Finding]]:
    base = pattern[: len(_fixed_folder(pattern.replace(os.sep, "/")))]
    matches = glob.glob(pattern[len(base) :], root_dir=base or None, recursive=True)
    matches = [match.replace(os.sep, "/").rstrip("/") for match in matches]
    folders = {match for match in matches if os.path.isdir(base + match)}
    files = set(matches) - folders
    # With **, the files of a folder that matches are matches themselves.
    inside = [] if files and "**" in pattern else [f"{f}/{n}" for f in folders for n in _under(base + f)]
    tables = _shown(files, pattern[len(base) :]) or table_names(
        [n for n in set(inside) if os.path.isfile(base + n)]
    )
    if not tables:
        raise InputError(f"{pattern}: no file matches this pattern.")
    return _once_each(pattern, base, tables, [*files, *inside])


def _shown(matches: Iterable[str], pattern: str) -> list[str]:
    """A wildcard does not reach what is hidden, such as Spark's `_temporary`, unless the pattern asks."""
    return [match for match in matches if is_hidden(pattern) or not is_hidden(match)]


def _once_each(
    where: str, base: str, tables: list[str], every: list[str]
) -> tuple[list[Origin], list[Finding]]:
    """`tables` and `every` are relative to `base`. A link to another of the tables is not read again."""
    by_file: dict[str, str] = {}
    for name in sorted(_in_order(tables), key=lambda name: os.path.islink(base + name)):
        by_file.setdefault(os.path.realpath(base + name), name)
    findings = skipped_files(where, set(every) - set(tables))
    if links := sorted(set(tables) - set(by_file.values())):
        message = f"Not read in {where}, for being links to files that were: {listed(links, 20)}."
        findings.append(Finding.info("skipped-files", message))
    return [_file(base + name, name) for name in _in_order(list(by_file.values()))], findings


def _remote(url: str) -> tuple[list[Origin], list[Finding]]:
    from pyarrow import fs

    system, path = file_system(url)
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
    found = [Origin(base + n, url=base + n, size=sizes[n], partition=_partition(n)) for n in _in_order(names)]
    return found, skipped_files(url, set(every) - set(names))


def _matches(steps: list[str], pattern: list[str]) -> bool:
    """`**` stands for any number of folders, and no other wildcard crosses a slash."""
    if not pattern or not steps:
        return not pattern and not steps
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(steps[at:], pattern[1:]) for at in range(len(steps)))
    return fnmatchcase(steps[0], pattern[0]) and _matches(steps[1:], pattern[1:])
