"""From what the user names to the files that it means: paths, folders, globs, URLs and pipes."""

import glob
import os
import re
import stat
from urllib.parse import unquote

from metricfit._errors import InputError, suggest
from metricfit._io.bytes.streams import Origin, file_system, table_names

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
    found = glob.glob(os.path.join("**", "*"), root_dir=folder, recursive=True)
    return table_names(
        [name.replace(os.sep, "/") for name in found if os.path.isfile(os.path.join(folder, name))]
    )


def origins(name: str) -> list[Origin]:
    if name == "-":
        return [Origin.of_device(name)]
    if _URL.match(name) and not os.path.exists(name):
        return _remote(name)
    name = name if os.path.exists(name) else os.path.expanduser(name)
    if os.path.isdir(name):
        if not (inside := _under(name)):
            raise InputError(f"{name}: there is no table in this folder.")
        return [_file(os.path.join(name, relative), relative) for relative in _in_order(inside)]
    if os.path.exists(name):
        return [_file(name)]
    if not _MAGIC.search(name) or "\0" in name:
        folder = os.path.dirname(name) or "."
        beside = os.listdir(folder)[:1000] if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
        raise InputError(f"{name}: there is no such file or folder.{suggest(os.path.basename(name), beside)}")
    matches = glob.glob(name, recursive=True)
    paths = {
        path for path in matches if not os.path.isdir(path) and not os.path.basename(path).startswith("_")
    }
    if not paths:
        paths = {
            os.path.join(path, inner) for path in matches if os.path.isdir(path) for inner in _under(path)
        }
    if not paths:
        raise InputError(f"{name}: no file matches this pattern.")
    fixed = len(_fixed_folder(name.replace(os.sep, "/")))
    return [_file(path, path[fixed:].replace(os.sep, "/")) for path in _in_order(list(paths))]


def _remote(url: str) -> list[Origin]:
    from pyarrow import fs

    system, path = file_system(url)
    web = url.lower().startswith(("http:", "https:"))  # There, "?" starts a query.
    try:
        info = system.get_file_info(path)
        if info.type == fs.FileType.File or (web and info.type != fs.FileType.NotFound):
            local = path if url.lower().startswith("file:") else None
            return [Origin(url, local, None if local else url, size=info.size)]
        if info.type == fs.FileType.NotFound and (web or not _MAGIC.search(path)):
            raise InputError(f"{url}: there is no such file or folder.")
        pattern = None if info.type == fs.FileType.Directory else path
        folder, base = (_fixed_folder(p) if pattern else p.rstrip("/") + "/" for p in (path, url))
        listing = system.get_file_info(fs.FileSelector(folder.rstrip("/"), recursive=True))
    except OSError as error:
        raise InputError(f"{url}: cannot be read ({error}).") from None
    sizes = {file.path[len(folder) :]: file.size for file in listing if file.type == fs.FileType.File}
    names = [n for n in sizes if _matches(n, pattern[len(folder) :])] if pattern else table_names(list(sizes))
    if not names:
        raise InputError(f"{url}: no table is there.")
    return [Origin(base + n, url=base + n, size=sizes[n], partition=_partition(n)) for n in _in_order(names)]


def _matches(relative: str, pattern: str) -> bool:
    from fnmatch import fnmatchcase

    if "**" in pattern:
        return fnmatchcase(relative, pattern.replace("**/", "*"))
    return fnmatchcase(relative, pattern) and relative.count("/") == pattern.count("/")
