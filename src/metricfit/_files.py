"""The guard of every output: it replaces only a file of its own kind, and only once it is complete."""

import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO, NamedTuple, TypeAlias, cast

from metricfit._errors import InputError, import_extra
from metricfit._scratch import scratch

PathLike: TypeAlias = str | os.PathLike[str]


class OutputKind(NamedTuple):
    """What a command writes. Those of rows are in `_io/writer.py`."""

    name: str
    is_replaceable: Callable[[Path], bool]  # Whether a file is an earlier output, with nobody's work in it.
    mode: int = 0o666  # Of a new file, before the umask.


def _start_matches(pattern: bytes, path: Path) -> bool:
    with open(path, "rb") as file:
        return re.match(pattern, file.read(2**16), re.DOTALL) is not None


def _is_archive(name: str, path: Path) -> bool:
    """Whether `write_archive` wrote the file. One that has lost its end is known by its first member."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive, archive.open("manifest.npy") as manifest:
            return f'{{"format": "{name}"'.encode() in manifest.read(256)
    except KeyError:
        return False
    except (zipfile.BadZipFile, RuntimeError):
        return _start_matches(rb"PK\x03\x04.{26}a0\.npy", path)


def archive_kind(name: str, mode: int = 0o666) -> OutputKind:
    return OutputKind(f"a {name}", partial(_is_archive, name), mode)


MODEL = archive_kind("metricfit model file")
REPORT = OutputKind("a report of metricfit", partial(_start_matches, rb'<!DOCTYPE html>.*"kicker">metricfit'))
EXPORTS = {
    "onnx": OutputKind("an ONNX export of metricfit", partial(_start_matches, rb"\x08.\x12\x09metricfit")),
    "sql": OutputKind("an SQL export of metricfit", partial(_start_matches, rb"-- Written by metricfit ")),
}


def _descriptor(path: PathLike) -> int | None:
    """The open file that a name such as /dev/stdout stands for."""
    match = re.fullmatch(r"/dev/(?:std(out|err)|fd/(\d+))|/proc/self/fd/(\d+)", os.path.abspath(path))
    return None if match is None else {"out": 1, "err": 2}.get(match[1]) or int(match[2] or match[3])


def is_standard_output(path: PathLike | None) -> bool:
    return path is not None and _descriptor(path) == 1


def _is_stream(path: Path) -> bool:
    """Whether the path is a device, a named pipe or an open file, which is written to and never replaced."""
    return path.exists() and (_descriptor(path) is not None or not (path.is_file() or path.is_dir()))


def _is_same(target: PathLike | int, other: PathLike | int) -> bool:
    try:
        ours, theirs = os.stat(target), os.stat(other)
    except OSError:
        named = not isinstance(target, int) and not isinstance(other, int)
        return named and os.path.realpath(target) == os.path.realpath(other)  # type: ignore[arg-type]
    return stat.S_ISREG(ours.st_mode) and os.path.samestat(ours, theirs)


def _draft_path(path: Path) -> Path:
    return path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.tmp")


def check_standard_output(inputs: Iterable[PathLike | int]) -> None:
    if any(_is_same(1, other) for other in inputs):
        raise InputError("Standard output goes to a file that is also an input. Choose another name.")


def check_outputs(
    outputs: Mapping[OutputKind, PathLike | None], inputs: Iterable[PathLike | int] = ()
) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy something.

    A number among the inputs is an open file's descriptor.
    """
    others = list(inputs)
    for kind, path in outputs.items():
        if path is None:
            continue
        if kind is REPORT:
            import_extra("matplotlib", "report", "A report")
        if any(_is_same(path, other) for other in others):
            raise InputError(
                f"{path}: this is also an input or another output of the command. Choose another name."
            )
        if not _is_stream(Path(path)):
            _check_place(path)
            _check_earlier(path, kind)
        others.append(path)


def _check_place(path: PathLike) -> None:
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"{path}: this is a folder. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder {Path(path).parent} does not exist. Create it first.")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"{path}: this file is read-only. Choose another name.")
    draft = _draft_path(target)
    try:
        draft.touch(exist_ok=False)
        draft.unlink()
    except OSError as error:
        raise InputError(f"{path}: cannot write here ({error.strerror}). Choose another folder.") from None


def _check_earlier(path: PathLike, kind: OutputKind) -> None:
    target = Path(path)
    if target.exists() and target.stat().st_size and not kind.is_replaceable(target):
        raise InputError(
            f"{path}: this file exists and is not {kind.name}, so it was not replaced. "
            "Choose another name, or delete the file first."
        )


@contextmanager
def replace_whole(path: PathLike, kind: OutputKind) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is complete and on disk."""
    if _is_stream(Path(path)):
        descriptor = _descriptor(path)
        with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
            # No `seek` or `tell`: what is written to a stream may go to its end whatever the position.
            methods = {"write": stream.write, "flush": stream.flush, "isatty": stream.isatty}
            yield cast(BinaryIO, SimpleNamespace(closed=False, **methods))
        return
    check_outputs({kind: path})
    target = Path(path).resolve()
    try:
        with scratch(_draft_path(target)) as draft:
            with open(draft, "xb", opener=partial(os.open, mode=kind.mode)) as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            _check_earlier(path, kind)  # Somebody may have worked in it meanwhile.
            os.replace(draft, target)
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = os.fspath(path)
        raise
