"""`--monotone`: the numbers along which the score may go only one way."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from metricfit._errors import InputError, quote
from metricfit._features.encoding import Encoding
from metricfit._io.names import Finder

_SIGNS = {"up": 1, "down": -1}


@dataclass(frozen=True)
class Monotone:
    wanted: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def of(cls, given: Any) -> "Monotone":
        """From a mapping, or from texts such as "debt=up"."""
        if given is None:
            return cls()
        texts = [given] if isinstance(given, str) or not hasattr(given, "__iter__") else given
        pairs = (
            given.items()
            if isinstance(given, Mapping)
            else (str(text).rpartition("=")[::2] for text in texts)
        )
        wanted = [(str(name), str(way).strip().lower()) for name, way in pairs]
        for name, way in wanted:
            if not name or way not in _SIGNS:
                raise InputError(
                    f"--monotone takes COL=up or COL=down, not {quote(f'{name}={way}'.lstrip('='))}."
                )
        return cls(wanted)

    def signs(self, encoding: Encoding, *, by_amount: bool) -> dict[int, int]:
        """By place among the encoded numbers: 1 for up, and -1 for down."""
        schema, found = encoding.schema, dict[int, int]()
        numbers = encoding.own_numbers
        finder = Finder(list(dict.fromkeys([*numbers, *schema.plan.order, *schema.needed])), "The table")
        for given, way in self.wanted:
            name = finder.names[finder.find(given, "--monotone")]
            if name not in numbers or name in schema.undecided:
                kinds = {
                    "a date": schema.dates,
                    "a category": schema.categories + schema.wide,
                    "text": schema.texts,
                }
                kind = next((kind for kind, names in kinds.items() if name in names), "no feature")
                advice = f" If it holds numbers to learn from, add --type {quote(name + '=number')}."
                settled = kind == "a date" or name in schema.roles.columns.values()
                raise InputError(
                    f"--monotone needs a column of numbers, and {quote(name)} is "
                    f"{kind}.{advice * (not settled)}"
                )
            if found.setdefault(numbers.index(name), _SIGNS[way]) != _SIGNS[way]:
                raise InputError(f"--monotone gives {quote(name)} both up and down.")
            if by_amount and name == schema.roles.amount and way == "down":
                raise InputError(
                    f"The score is a probability times {quote(name)}, so it cannot be made to fall with that."
                )
        return found


def directions(encoding: Encoding, signs: dict[int, int]) -> dict[str, str]:
    return {
        encoding.source_name(encoding.number_sources[at]): "up" if sign > 0 else "down"
        for at, sign in signs.items()
    }
