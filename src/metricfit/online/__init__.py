"""Online learning for losses that do not decompose into a sum over rows.

`regret_curve` replays rows as a stream and measures regret. `batch_gap` shows how large a batch must be
for its loss to stand in for the loss on all rows.
"""

from metricfit.online._regret import BatchGap, RegretCurve, batch_gap, regret_curve

__all__ = ["BatchGap", "RegretCurve", "batch_gap", "regret_curve"]
