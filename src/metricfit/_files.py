"""Writing an output so that the earlier one stays whole, whatever happens."""

import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO, TypeAlias, cast

from metricfit._errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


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


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | int]) -> None:
    """Refuse, before any work, an output that cannot be written, or that is an input or another output.

    A number among the inputs is an open file's descriptor.
    """
    others = list(inputs)
    for path in (path for path in outputs if path is not None):
        if any(_is_same(path, other) for other in others):
            raise InputError(
                f"{path}: this is also an input or another output of the command. Choose another name."
            )
        check_output(path)
        others.append(path)


def check_output(path: PathLike) -> None:
    """Refuse an output that cannot be written."""
    if _is_stream(Path(path)):
        return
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


@contextmanager
def replace_whole(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is complete and on disk."""
    if _is_stream(Path(path)):
        descriptor = _descriptor(path)
        with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
            # No `seek` or `tell`: what is written to a stream may go to its end whatever the position.
            methods = {"write": stream.write, "flush": stream.flush, "isatty": stream.isatty}
            yield cast(BinaryIO, SimpleNamespace(closed=False, **methods))
        return
    check_output(path)
    target = Path(path).resolve()
    draft = _draft_path(target)
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
