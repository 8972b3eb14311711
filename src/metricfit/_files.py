"""Writing an output so that the earlier one stays whole, whatever happens."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from metricfit._errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def _is_stream(path: Path) -> bool:
    """Whether the path is a device or a named pipe, which is written to and never replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def _draft_path(path: Path) -> Path:
    return path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.tmp")


def check_output(path: PathLike, others: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of `others`."""
    if _is_stream(Path(path)):
        return
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"{path}: this is a folder. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder {Path(path).parent} does not exist. Create it first.")
    for other in others:
        linked = target.exists() and os.path.exists(other) and target.samefile(other)
        if linked or Path(other).resolve() == target:
            raise InputError(
                f"{path}: this is also an input or another output of the command. Choose another name."
            )
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"{path}: this file is read-only. Choose another name.")
    draft = _draft_path(target)
    try:
        draft.touch(exist_ok=False)
        draft.unlink()
    except OSError as error:
        raise InputError(f"{path}: cannot write here ({error.strerror}). Choose another folder.") from None


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike]) -> None:
    """`check_output` for each output that was asked for, against the inputs and the other outputs."""
    others = list(inputs)
    for path in outputs:
        if path is not None:
            check_output(path, others)
            others.append(path)


@contextmanager
def replace_whole(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is complete and on disk."""
    if _is_stream(Path(path)):
        with open(path, "wb") as stream:
            yield stream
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
