"""Saved state: one `.npz` file of plain arrays and a JSON manifest, and the checks of what is read from it.

Kernels check no bounds, so every array and index from a file must pass these checks.
"""

import hashlib
import json
import math
import zipfile
from contextlib import nullcontext
from dataclasses import fields
from typing import Annotated, Any, BinaryIO, cast

import msgspec
import numpy as np
from numpy.lib import format as npy

from metricfit._errors import InputError
from metricfit._files import PathLike, archive_kind, replace_whole
from metricfit._types import Array, State

_MANIFEST = "manifest"
_ARRAY = "$array"
_MANIFEST_BYTES = 128 * 2**20
_DIGEST_LENGTH = 64
_PIECE = 2**22

# Types for `saved_as`. The bounds keep out NaN, and whatever could overflow.
Number = Annotated[float, msgspec.Meta(ge=-1e100, le=1e100)]
Size = Annotated[float, msgspec.Meta(ge=0, le=1e100)]
Positive = Annotated[float, msgspec.Meta(ge=1e-300, le=1e300)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Saved:
    """A dataclass whose state is its fields, by name."""

    def to_state(self) -> State:
        return {each.name: _state_of(getattr(self, each.name)) for each in fields(cast(Any, self))}


def _state_of(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_state_of, value))
    return value.to_state() if hasattr(value, "to_state") else value


def saved_as(value: Any, annotation: Any) -> Any:
    """Convert plain JSON to a type, such as a dataclass or `list[Count]`, or raise ValueError."""
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def saved_array(value: Any, dtype: type, *shape: int | None, largest: float | None = None) -> Array:
    """Return `value` if it has this type and shape (None for any length), and no NaN or overlarge cell."""
    if not isinstance(value, np.ndarray) or value.dtype != dtype or value.ndim != len(shape):
        raise ValueError("an array has the wrong type")
    if any(want not in (None, have) for want, have in zip(shape, value.shape)):
        raise ValueError("an array has the wrong length")
    if value.dtype.kind == "f" and not (np.abs(value) <= (largest or np.finfo(value.dtype).max)).all():
        raise ValueError("an array holds a value that is not finite, or too large")
    return np.ascontiguousarray(value)


def saved_count(value: Any, low: int = 0, high: float = math.inf) -> int:
    """Return `value` if it is a whole number within the bounds."""
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        raise ValueError("a count is missing or out of range")
    return value


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    state: State,
    limit: float = math.inf,
    *,
    into: BinaryIO | None = None,
    mode: int = 0o666,
) -> None:
    """Save a state, replacing `path` atomically. The same state always gives the same bytes.

    With `into`, it goes to that open file, which `path` only names in errors.
    """
    arrays: dict[str, Array] = {}
    tree = _flatten(state, arrays)
    checksums = {name: _digest(array) for name, array in arrays.items()}
    manifest = {"format": kind, "version": version, "sha256": checksums, "state": tree}
    text = json.dumps(manifest, allow_nan=False).encode()
    # The manifest is an array too, so that `numpy.load` opens the whole file. Its own checksum follows it.
    arrays[_MANIFEST] = np.frombuffer(text + hashlib.sha256(text).hexdigest().encode(), np.uint8)
    _check_sizes(path, sum(array.nbytes + 128 for array in arrays.values()), len(text) + 256, limit)
    opened = nullcontext(into) if into else replace_whole(path, archive_kind(kind, mode))
    with opened as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_archive(
    path: PathLike,
    kind: str,
    newest: int,
    limit: float = math.inf,
    *,
    arrays: bool = True,
    digest: Any = None,
) -> tuple[int, State]:
    """The format version and the state. Nothing in the file is run, and nothing unchecked is returned.

    Without `arrays`, only the manifest is read, and a name stands for each array. A hashlib `digest` is given
    the bytes of the same open file, so it holds even if another file takes the name meanwhile.
    """
    try:
        with open(path, "rb") as file:
            unpacked = unpack(file, path, kind, newest, limit, arrays=arrays)
            file.seek(0)
            while digest and (piece := file.read(_PIECE)):
                digest.update(piece)
            return unpacked
    except OSError as error:
        raise InputError(f"{path}: cannot read the {kind} ({error.strerror}).") from None


def unpack(
    file: BinaryIO, path: PathLike, kind: str, newest: int, limit: float, *, arrays: bool = True
) -> tuple[int, State]:
    """`read_archive` for an open file."""
    if file.read(2) != b"PK":
        raise InputError(f"{path}: this is not a {kind}.")
    try:
        with zipfile.ZipFile(file) as archive:
            sizes = {info.filename: info.file_size for info in archive.infolist()}
            _check_sizes(path, sum(sizes.values()), sizes.get(f"{_MANIFEST}.npy", 0), limit)
            manifest = _manifest(archive)
            if manifest["format"] != kind:
                raise InputError(f"{path}: this is not a {kind}.")
            if not 1 <= manifest["version"] <= newest:
                raise InputError(
                    f"{path}: this {kind} has format version {manifest['version']}, and this release reads "
                    f"versions up to {newest}. Upgrade metricfit."
                )
            if not arrays:
                return manifest["version"], manifest["state"]
            members = {name: _member(archive, name) for name in manifest["sha256"]}
        if any(_digest(members[name]) != digest for name, digest in manifest["sha256"].items()):
            raise ValueError("an array's checksum does not match")
        return manifest["version"], _unflatten(manifest["state"], members)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The zip, NPY and JSON parsers each have many ways to refuse bytes.
        raise damaged(path, kind, error) from None


def damaged(path: PathLike, kind: str, error: Exception) -> InputError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error) or type(error).__name__
    return InputError(f"{path}: this is not a whole {kind} ({cause[:200]}). Restore it, or fit again.")


def _check_sizes(path: PathLike, total: int, manifest: int, limit: float) -> None:
    for what, size, most in (("unpacked size", total, limit), ("manifest", manifest, _MANIFEST_BYTES)):
        if size > most:
            raise InputError(
                f"{path}: the {what} is {size:,} bytes, past the limit of {most / 2**20:,.0f} MiB."
            )


def _manifest(archive: zipfile.ZipFile) -> State:
    if f"{_MANIFEST}.npy" not in archive.namelist():
        raise ValueError("it has no manifest")
    signed = _member(archive, _MANIFEST).tobytes()
    text, digest = signed[:-_DIGEST_LENGTH], signed[-_DIGEST_LENGTH:]
    if hashlib.sha256(text).hexdigest().encode() != digest:
        raise ValueError("the manifest's checksum does not match")
    return json.loads(text, parse_constant=_refuse_constant)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"the manifest holds {name}")


def _member(archive: zipfile.ZipFile, name: str) -> Array:
    """Read one array, trusting its header only as far as the member's size bears it out."""
    info = archive.getinfo(f"{name}.npy")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("a member is packed in an unknown way")
    with archive.open(info) as member:
        npy.read_magic(member)
        shape, fortran, dtype = npy.read_array_header_1_0(member)
        size = math.prod(shape) * dtype.itemsize
        if fortran or dtype.kind not in "biuf" or size != info.file_size - member.tell():
            raise ValueError("an array's header does not match its contents")
        raw = np.empty(size, np.uint8)
        for start in range(0, size, _PIECE):
            raw[start : start + _PIECE].data[:] = member.read(_PIECE)
    return raw.view(dtype).reshape(shape)


def _digest(array: Array) -> str:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _flatten(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        name = f"a{len(arrays)}"
        arrays[name] = np.asarray(value, order="C")
        return {_ARRAY: name}
    if isinstance(value, dict):
        # A user's column may have any name, so a real key that starts with "$" gets another.
        return {
            ("$" + key if key.startswith("$") else key): _flatten(item, arrays) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_flatten(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _unflatten(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, dict):
        if _ARRAY in value:
            return arrays[value[_ARRAY]]
        return {key.removeprefix("$"): _unflatten(item, arrays) for key, item in value.items()}
    return [_unflatten(item, arrays) for item in value] if isinstance(value, list) else value
