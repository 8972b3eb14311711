"""Type names shared by every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A two-dimensional NumPy array or a SciPy CSR matrix. SciPy ships no types for the latter.
Matrix: TypeAlias = Any
# What a model file or a checkpoint can hold: dicts and lists of JSON values and NumPy arrays.
State: TypeAlias = dict[str, Any]
