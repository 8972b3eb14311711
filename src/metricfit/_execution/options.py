"""The options of every command that reads data."""

import re
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from metricfit._errors import InputError, quote, suggest
from metricfit._io.options import ReadOptions
from metricfit._io.schema import Roles

_SIZE = re.compile(
    r"\s*([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE | re.ASCII
)


_OWN_ROLES = ("amount", "against")  # Only some commands take these.


def parse_memory(value: object) -> int:
    """Bytes, from a number of bytes or from text such as "500MB" or "2GiB"."""
    size = 0.0
    if isinstance(value, Real) and not isinstance(value, bool):
        size = float(value)
    elif isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        number, prefix, binary = match.groups()
        size = float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
    if not 1 <= size < 2**62:
        raise InputError(f"--memory must be a size such as 500MB or 2GB, not {quote(value)}.")
    return int(size)


@dataclass(frozen=True)
class DataOptions:
    roles: Roles
    read: ReadOptions
    memory: int
    threads: int | None
    seed: int
    scheduler: str | None

    def with_roles(self, **columns: Any) -> "DataOptions":
        return replace(self, roles=replace(self.roles, **columns))

    @classmethod
    def of(
        cls,
        *,
        memory: int | str = "1GB",
        threads: int | None = None,
        seed: int = 0,
        scheduler: str | None = None,
        **others: Any,
    ) -> "DataOptions":
        """Sort keywords, named as the command line's flags are, into their groups."""
        role_names, read_names = (
            [field.name for field in fields(group) if field.name not in _OWN_ROLES]
            for group in (Roles, ReadOptions)
        )
        known = [*role_names, *read_names, "memory", "threads", "seed", "scheduler"]
        for name in others:
            if name not in known:
                raise TypeError(f"There is no option {quote(name)}.{suggest(name, known)}")
        if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
            raise InputError(f"--seed must be a whole number from 0 to {2**32 - 1}, not {quote(seed)}.")
        if others.get("checked_chance") is not None and others.get("checked") is None:
            raise InputError("--checked-chance needs --checked, to name the column of verified labels.")
        return cls(
            Roles(**{name: value for name, value in others.items() if name in role_names}),
            ReadOptions(**{name: value for name, value in others.items() if name in read_names}),
            parse_memory(memory),
            threads,
            int(seed),
            scheduler,
        )
