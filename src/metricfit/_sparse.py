"""`scipy.sparse`, imported on first use. It would take a fifth of a small `predict`'s time."""

import sys
from typing import Any


def issparse(value: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(__getattr__("issparse")(value))


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # Tools probe every module for such names.
        raise AttributeError(name)
    import scipy.sparse

    return getattr(scipy.sparse, name)
