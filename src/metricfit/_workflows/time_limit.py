"""Sharing out `--time-limit` between the steps of `fit`."""

import math
import re
import time
from dataclasses import dataclass, field
from datetime import timedelta

from metricfit._clock import began, parse_length
from metricfit._errors import InputError, quote
from metricfit._findings import Finding
from metricfit.metrics._spelling import plain

_LEEWAY = 1.2
_REPORT_SECONDS = 2.0
_BYTES_A_SECOND = 15e6


@dataclass(frozen=True)
class TimeLimit:
    seconds: float = math.inf
    set_aside: float = 0.0  # For what follows training.
    start: float = field(default_factory=began)

    @classmethod
    def of(cls, given: str | float | timedelta | None, *, report: bool = False) -> "TimeLimit":
        if given is None:
            return cls()
        # No fit takes months, so here "m" can only mean minutes.
        length = parse_length(re.sub(r"m\s*$", "min", given.lower()) if isinstance(given, str) else given)
        if not length or not length[0]:
            raise InputError(
                f"--time-limit must be a length of time such as 90s, 10min or 2h, not {quote(given)}."
            )
        return cls(length[0], _REPORT_SECONDS * report)

    def memory(self, allowed: int) -> int:
        """Some steps cannot be stopped, and take time with the size of the sample. So a limit caps that."""
        return int(min(allowed, _BYTES_A_SECOND * max(self.seconds, 1)))

    @property
    def spent(self) -> float:
        return time.monotonic() - self.start

    @property
    def left(self) -> float:
        return self.seconds - self.set_aside - self.spent

    @property
    def for_training(self) -> float:
        """Choosing, estimating and checking follow. They take about as long as reading did, up to a point."""
        return 0.92 * self.left - min(self.spent, 0.2 * self.left)

    @property
    def allows_a_pass(self) -> bool:
        """Whether there is time to read the data again, and then to go over it many times."""
        return self.left > 5 * self.spent

    def findings(self, *, hurried: bool, checked: bool) -> list[Finding]:
        limit, found = f"--time-limit of {plain(self.seconds)} s", []
        if hurried:
            message = f"The {limit} cut the sample or the search short, so more time may give a better model."
            found.append(Finding.info("time-limit", message))
        if not checked:
            found.append(
                Finding.warning(
                    "time-limit",
                    f"The {limit} left no time to finish the checks for leaks, drift and repeated entities.",
                )
            )
        if self.spent > _LEEWAY * self.seconds:
            message = f"The {limit} was too short: reading every row and one fit took {plain(self.spent)} s."
            found.append(Finding.warning("time-limit", message))
        return found
