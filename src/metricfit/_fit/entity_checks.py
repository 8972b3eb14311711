"""Whether the figures rest on knowing a customer, a patient or a device from other rows."""

from dataclasses import replace

import numpy as np

from metricfit._errors import listed, quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import UNSEEN, Rows
from metricfit._findings import Finding
from metricfit._fit.blending import Criterion
from metricfit._fit.probe import Probe
from metricfit._fit.read import Sample
from metricfit._fit.search import SearchResult
from metricfit._fit.survey import entity_columns
from metricfit._forecast.forecast import ModelForecast
from metricfit._io.schema import Schema
from metricfit._model.predictor import Ranker
from metricfit._results import EntityResult
from metricfit._runtime import check_time
from metricfit._sampling import mixed, uniform
from metricfit.metrics._measure import AUC

_MOST_HIDDEN, _MOST_PROBED = 3, 2  # Columns.
_MOST_ROWS, _FEWEST_OF_A_CLASS = 20_000, 20
# What not knowing the values must cost, in AUC and in standard errors: for figures of their own,
_NOTABLE, _NOTABLE_Z = 0.005, 2.0
_LARGE, _LARGE_Z = 0.02, 2.5  # and for a warning.


def seen_and_new(found: SearchResult, forecast: ModelForecast, names: list[str]) -> dict[str, EntityResult]:
    """The figures for seen and for new values, of the named columns whose target encoding the model needs.

    If too few held-out rows are of new values, seen ones with their values hidden stand in for them.
    """
    features, scored, splits = found.training.features, found.training.scored, found.splits.splits
    if (encoder := features.target_encoder) is None:
        return {}
    encoding, blend, held, results = features.encoding, found.blend_of_split(0), forecast.rows, {}
    score = Ranker(encoding, blend, forecast.calibration, forecast.expected).encoded_scores
    encoded = {
        encoding.counted[t.columns[0]]: t.columns[0] for t in blend.value_tables if len(t.columns) == 1
    }
    for name in [name for name in names if name in encoded][:_MOST_HIDDEN]:
        check_time()
        column, first = encoded[name], splits[0].test
        cells = scored.rows.value_column(column)
        seen = np.concatenate([encoder.has_seen(column, cells[split.test], split) for split in splits])
        at = np.flatnonzero(seen[: len(first)])
        at = at[np.argsort(scored.priority[first[at]])[:_MOST_ROWS]]
        if held[at].minority_rows < _FEWEST_OF_A_CLASS:
            continue
        rows, criterion = scored.rows[first[at]], Criterion(AUC, held[at].y, held[at].weight)
        known, hidden = score(rows), score(_with_unseen_values(encoding, rows, column))
        loss = criterion.value(known) - criterion.value(hidden)
        if loss <= _NOTABLE or criterion.paired_z(known, hidden) <= _NOTABLE_Z:
            continue
        if too_few := held[~seen].minority_rows < _FEWEST_OF_A_CLASS:
            # After a backtest the cut is on another scale than this split's model, so flag as many as it did.
            below = np.sort(known)[: np.count_nonzero(held[at].scores <= forecast.cut)]
            cut = float(below[-1]) if len(below) else float(known.min()) - 1
            new = replace(forecast, cut=cut).part(replace(held[at], scores=hidden))
        else:
            new = forecast.part(held[~seen])
        results[name] = EntityResult(seen=forecast.part(held[seen]), new=new, hidden=too_few)
    return results


def check_entities(
    sample: Sample, probe: Probe, names: list[str], figures: dict[str, EntityResult]
) -> list[Finding]:
    """Warn if shuffled rows flatter the model, by its `seen_and_new` figures or else by a probe.

    A model can also know an entity by its other columns, which only the probe shows.
    """
    for name, result in figures.items():
        seen, new = (side["metrics"][AUC.key]["value"] for side in (result["seen"], result["new"]))
        if seen - new >= _LARGE:
            how = "with those values hidden" if result["hidden"] else "for new ones"
            return [_warning(name, "The model", seen, new, how)]
    probed = (_probed(sample, probe, name) for name in names[:_MOST_PROBED])
    return next(([finding] for finding in probed if finding), [])


def history_hint(names: list[str], time: str, schema: Schema) -> list[Finding]:
    """Suggest `history` for columns whose values repeat over time, unless it wrote this table."""
    if any(name.endswith("_since_last") for name in schema.features):
        return []
    names = names[:_MOST_PROBED]
    flags = " ".join(f"--entity {quote(name)}" for name in names)
    message = (
        f"The values of {listed(names)} repeat over time, and their recent events may tell much. To add "
        f"those as columns, run: metricfit history DATA --time {quote(time)} {flags} -o FILE"
    )
    return [Finding.info("try-history", message, names)]


def _warning(name: str, model: str, seen: float, new: float, how: str) -> Finding:
    message = (
        f"The values of {quote(name)} repeat, and the figures owe something to knowing them. {model} "
        f"had an AUC of {seen:.3f} for values that it had seen, and {new:.3f} {how}. "
        f"If the rows to come have new values, add --group {quote(name)}."
    )
    return Finding.warning("repeated-entity", message, [name])


def _with_unseen_values(encoding: Encoding, rows: Rows, column: int) -> Rows:
    """Give each row a value that no table has, and in every other form the cell of another row."""
    order = np.random.default_rng(0).permutation(len(rows))
    changed = encoding.shuffled(rows, encoding.value_sources[column], order)
    changed.value_column(column)[:] = UNSEEN
    return changed


def _probed(sample: Sample, probe: Probe, name: str) -> Finding | None:
    """Train two rough models, each on half of the values. Both score the same rows, as known and as new."""
    rows, encoding = probe.rows, sample.encoding
    values = np.nan_to_num(next(entity_columns(encoding, sample.rows.rows, name))[1], nan=np.inf)
    bits = mixed(np.unique(values, return_inverse=True)[1], probe.seed)
    # Values are drawn whole, since a draw of rows would hide their repeats.
    drawn = np.isfinite(values) & (uniform(bits) <= min(1.0, 2.5 * probe.most_rows / len(rows)))
    side = bits % np.uint64(2) == 0
    held = drawn & (mixed(np.arange(len(rows)), probe.seed) % np.uint64(4) == 0)
    test = rows[np.flatnonzero(held)]
    draws = [probe.of(rows.subset(drawn & ~held & half, probe.most_rows), test) for half in (side, ~side)]
    if not (draws[0] and draws[1]):
        return None
    # A hashed value is one rare column among thousands, which only a linear model learns in a moment.
    fit = probe.fits.linear if name in encoding.schema.wide else probe.fits.usual
    first, second = (replace(draw, fit=fit).scores() for draw in (draws[0], draws[1]))
    known, new = np.where(side[held], first, second), np.where(side[held], second, first)
    criterion = Criterion(AUC, test.y, test.weight)
    figures = criterion.value(known), criterion.value(new)
    if figures[0] - figures[1] < _LARGE or criterion.paired_z(known, new, groups=bits[held]) < _LARGE_Z:
        return None
    return _warning(name, "A rough model", *figures, "for new ones")
