"""Findings on what in the training data could make the model, or its figures, mislead."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from metricfit._data.first_pass import TableSummary
from metricfit._data.sample import LabelledRows
from metricfit._errors import listed, quote
from metricfit._features.design import Scaling
from metricfit._features.encoding import CATEGORY_LIMIT, Encoding
from metricfit._features.rows import ColumnMask, Rows, fingerprints
from metricfit._findings import Finding
from metricfit._fit.probe import Probe
from metricfit._forecast.figures import HeldOut
from metricfit._io.words import alike
from metricfit._learners.family import Candidate
from metricfit._learners.training_set import TrainingSet
from metricfit._model.predictor import Blend
from metricfit._sampling import mixed
from metricfit._scoring.scored_rows import FEW_OF_A_CLASS
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import AUC, plain, value

_MOST_ROWS_FOR_TWINS = 1_000_000
_SHIFTED_ROWS = 1024
_DUPLICATE_SHARE, _FEWEST_TWINS, _AGREEING_TWINS = 0.1, 30, 0.9
# In widths of a column's usual range.
_FAR = 100
# In standard deviations of a column.
_COARSEST_STEP = 0.1


def diagnose(summary: TableSummary, training: TrainingSet) -> list[Finding]:
    encoding = summary.encoding
    return [
        *_few_rows(summary.sample.seen),
        *_outliers(encoding, training.scaling, summary.extremes),
        *_lost_digits(encoding, training.scaling),
        *_full_vocabularies(encoding),
        *_look_alikes(encoding),
        *(
            _duplicates(training.data)
            if training.held_out is None
            else _overlap(training.data, training.held_out)
        ),
    ]


def what_trained_on_what(
    summary: TableSummary, candidates: Collection[Candidate], held: HeldOut, *, with_state: bool
) -> list[Finding]:
    """Past the memory allowed, say which models had only the sample."""
    sample, sentences = summary.sample, []
    if not sample.complete:
        kept = f"a sample of {len(sample):,} of the {sample.seen.sum():,} rows"
        beyond = ". ".join(dict.fromkeys(filter(None, (candidate.beyond_sample for candidate in candidates))))
        if not beyond:
            sentences = [f"The model was trained on {kept}. A larger --memory keeps more."]
        elif all(candidate.beyond_sample for candidate in candidates):
            uses = "The choice of settings comes" if held.unsampled else "The threshold and the figures come"
            sentences = [f"{beyond}. {uses} from {kept}."]
        else:
            sentences = [f"{beyond}, and the others from {kept} (see --memory)."]
        if with_state and any(candidate.from_disk for candidate in candidates):
            sentences.append(
                "A --state folder keeps only that sample; without it, trees learn from every row."
            )
    if held.unsampled:
        sentences.append(f"The threshold and the figures come from all {held.counts.sum():,} held-out rows.")
    return [Finding.info("sampled", " ".join(sentences))] if sentences else []


def on_rows_held(blend: Blend) -> list[Finding]:
    count = sum(part.rows_held for part in blend.parts)
    message = (
        f"The model file holds {count:,} encoded training rows, so treat it as you do the data. --model "
        "trees, additive or linear holds none."
    )
    return [Finding.info("holds-rows", message)] if count else []


def on_weights(summary: TableSummary, counts: Mapping[str, int]) -> list[Finding]:
    """`counts` has the measure and the rule that name a number of rows, by their spelling."""
    if (name := summary.schema.roles.weight) is None:
        return []
    rows, total = int(summary.sample.seen.sum()), float(summary.sample.mass.sum())
    sentences = [
        f"Column {quote(name)} gives the weights, so it is not a feature. To learn from it too, add a copy "
        "under another name."
    ]
    for text, count in counts.items():
        sentences.append(
            f"{text} counts weight, not rows: {count:,} of the total of {plain(total)}, as much as "
            f"{plain(count * rows / total)} rows of average weight."
        )
    return [Finding.info("weights", " ".join(sentences), [name])]


def _few_rows(counts: Array) -> list[Finding]:
    if counts.min() >= FEW_OF_A_CLASS:
        return []
    kind = "positives" if counts[1] <= counts[0] else "negatives"
    message = (
        f"There are only {counts.min()} {kind}. With so few, the figures and the threshold are uncertain."
    )
    return [Finding.warning("few-rows", message)]


def _outliers(encoding: Encoding, scaling: Scaling, extremes: Array) -> list[Finding]:
    overshoot = scaling.overshoot(extremes)
    columns = np.flatnonzero(overshoot.max(axis=0) > _FAR)
    if not (names := encoding.number_names(columns)):
        return []
    example = float(encoding.original(columns[0], extremes[overshoot[:, columns[0]].argmax(), columns[0]]))
    message = (
        f"Extreme values, such as {example:.4g}, lie far outside the usual range of "
        f"{listed(names)}. These outliers were compressed, so they cannot rule the model."
    )
    return [Finding.info("outliers", message, names)]


def _lost_digits(encoding: Encoding, scaling: Scaling) -> list[Finding]:
    """Name the columns that lie so far from the first rows' centre that float32 blurs their values."""
    columns = np.flatnonzero(np.spacing(np.abs(scaling.shift)) * scaling.factor > _COARSEST_STEP)
    if not (names := encoding.number_names(columns)):
        return []
    message = (
        f"The first rows are blank or far from the later ones in {listed(names)}, so small differences "
        "between the later values may have been lost. Shuffle the rows, or subtract the offset."
    )
    return [Finding.warning("lost-digits", message, names)]


def _full_vocabularies(encoding: Encoding) -> list[Finding]:
    vocabularies = zip(encoding.schema.categories, encoding.vocabularies)
    if not (full := [name for name, seen in vocabularies if len(seen) >= CATEGORY_LIMIT]):
        return []
    message = (
        f"{listed(full)} reached the limit of {CATEGORY_LIMIT:,} categories, so later values share one. "
        "To hash them all instead, pass --type COLUMN=text."
    )
    return [Finding.info("category-limit", message, full)]


def _look_alikes(encoding: Encoding) -> list[Finding]:
    findings = []
    for name, vocabulary in zip(encoding.schema.categories, encoding.vocabularies):
        if same := next((same for key, same in alike(vocabulary).items() if key and len(same) > 1), None):
            message = (
                f"Column {quote(name)}: values that look alike, such as {listed(same)}, were kept apart. "
                "If they mean the same, spell them the same."
            )
            findings.append(Finding.info("column-kind", message, [name]))
    return findings


def _unrelated(*blocks: Array) -> Iterator[Array]:
    """The same columns, shuffled apart. Shifting each against one shuffle costs far less than many would."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(blocks[0]))
    for block in blocks:
        shuffled, shifts = block.take(order, axis=0), rng.integers(len(order), size=block.shape[1])
        out = np.empty_like(shuffled)
        for start in range(0, len(order), _SHIFTED_ROWS):
            rows = np.arange(start, min(start + _SHIFTED_ROWS, len(order)))[:, None] + shifts
            cells = rows * block.shape[1] + np.arange(block.shape[1])
            out[start : start + _SHIFTED_ROWS] = shuffled.take(cells, mode="wrap")
        yield out


def _duplicates(data: LabelledRows) -> list[Finding]:
    """Warn when a model could learn the rarer class's labels by remembering twins from other folds.

    A table of few columns has equal rows by chance, and they flatter nothing: new rows have such twins too.
    """
    at, kind, twinned = _twins(data.rows, data.fold)
    rare = data.y[at] == (label := 2 * data.y.sum() <= len(data))
    if (
        not rare.any()
        or (share := twinned[rare].mean()) < _DUPLICATE_SHARE
        or len(np.unique(kind[rare & twinned])) < _FEWEST_TWINS
    ):
        return []
    own = kind[rare & twinned]
    agreeing = (np.bincount(kind, rare)[own] - 1) / (np.bincount(kind)[own] - 1)
    if agreeing.mean() < _AGREEING_TWINS:
        return []
    numbers, codes = _unrelated(data.rows.numbers, data.rows.codes)
    has_cells = numbers.shape[1] + codes.shape[1] > 0
    if (
        has_cells
        and _twins(replace(data.rows, numbers=numbers, codes=codes), data.fold)[2].mean() > share / 2
    ):
        return []
    message = (
        f"{share:.0%} of the {'positives' if label else 'negatives'} have a duplicate in another "
        "fold, nearly always with the same label, so the figures may be too good. Remove the repeats, or "
        "name the case with --group."
    )
    return [Finding.warning("duplicates", message)]


def _overlap(data: LabelledRows, held_out: LabelledRows) -> list[Finding]:
    """Warn when the rows of --validation are not apart from the training rows."""
    ours, theirs = fingerprints(data.rows), fingerprints(held_out.rows)
    # New rows equal a training row about as often as training rows equal each other.
    usual = 1 - int((np.unique(ours, return_counts=True)[1] == 1).sum()) / len(ours)
    shares = {"equal a training row": float(np.isin(theirs, ours).mean()) - usual}
    if data.group is not None and held_out.group is not None:
        shares["are of a --group that training has too"] = float(np.isin(held_out.group, data.group).mean())
    message = (
        "About {:.0%} of the rows of --validation {}, so the figures may be too good. Keep the two apart."
    )
    return [
        Finding.warning("duplicates", message.format(share, how))
        for how, share in shares.items()
        if share > _DUPLICATE_SHARE
    ]


def _twins(rows: Rows, fold: Array) -> tuple[Array, Array, Array]:
    """Some rows with all their equals, a number that equals share, and whether one is in another fold."""
    prints = fingerprints(rows)
    at = np.flatnonzero(mixed(prints, 0) % np.uint64(-(-len(rows) // _MOST_ROWS_FOR_TWINS)) == 0)
    _, first, kind = np.unique(prints[at], return_index=True, return_inverse=True)
    return at, kind, (np.bincount(kind, fold[at] != fold[at][first][kind]) > 0)[kind]


# A leaking column is looked for only in a model this good.
_SUSPICIOUS_AUC = 0.98
_LEAK_AUC, _ORDINARY_AUC, _COLLAPSE = 0.99, 0.92, 0.06
_SHUFFLED_CELLS, _MOST_REMOVED = 12_000, 3


def leaks(encoding: Encoding, training: TrainingSet, probe: Probe, blend: Blend, auc: float) -> list[Finding]:
    """`auc` is the blend's, on held-out rows."""
    if auc < _SUSPICIOUS_AUC:
        return []
    return _alone(encoding, training) or _beside_others(encoding, probe, blend, auc)


def _beside_others(encoding: Encoding, probe: Probe, blend: Blend, auc: float) -> list[Finding]:
    """Name the columns without which a near-perfect model is an ordinary one."""
    rows, sources = probe.rows, np.union1d(encoding.number_sources, encoding.code_sources)
    if not 1 < len(sources) <= _SHUFFLED_CELLS // 60 or (draw := probe.shuffled()) is None:
        return []
    few = rows.subset(np.ones(len(rows), bool), min(_SHUFFLED_CELLS // len(sources), 600))
    order = np.random.default_rng(probe.seed).permutation(len(few))
    parts = {
        source: ColumnMask(
            *(
                tuple(np.flatnonzero(own == source).tolist())
                for own in (encoding.number_sources, encoding.code_sources)
            )
        )
        for source in sources
    }

    # Shuffling a column costs a model at least as much as learning without it, so it finds the few to try.
    scores = blend.score(Rows.join([encoding.shuffled(few.rows, source, order) for source in parts])).reshape(
        len(parts), -1
    )
    left = {source: value(AUC, Curve.of(few.y, own)) for source, own in zip(parts, scores)}
    suspects = [
        source
        for source in sorted(left, key=left.__getitem__)[:_MOST_REMOVED]
        if left[source] < _ORDINARY_AUC
    ]

    def reached(without: ColumnMask | None) -> float:
        return max(value(AUC, replace(draw, fit=fit).curve(without)) for fit in dict.fromkeys(probe.fits))

    removed = {source: found for source in suspects if (found := reached(parts[source])) < _ORDINARY_AUC}
    # The rough model may be ordinary whatever it is given.
    whole = reached(None) if removed else 0.0
    removed = {encoding.source_name(s): found for s, found in removed.items() if found < whole - _COLLAPSE}
    if not removed:
        return []
    falls = " and ".join(f"{found:.2f} without {quote(name)}" for name, found in removed.items())
    message = (
        f"Possible leak: the AUC is {auc:.3f}, but about {falls}. A column can give the label away beside "
        "others, as an amount repaid does beside the amount lent. If it is not known before the outcome, "
        "leave it out with --ignore."
    )
    return [Finding.warning("leak", message, removed)]


def _separation(y: Array, scores: Array) -> float:
    return abs(value(AUC, Curve.of(y, scores)) - 0.5) + 0.5


def _alone(encoding: Encoding, training: TrainingSet) -> list[Finding]:
    """Name the columns that on their own all but give the label away."""
    data = training.training_rows(training.whole, 5_000)
    rows, y, suspects = data.rows, data.y, []
    for source, column in zip(encoding.number_sources, rows.numbers.T):
        gaps = np.isnan(column)
        if (
            max(_separation(y, np.where(gaps, 0, column)), _separation(y, gaps) if gaps.any() else 0)
            >= _LEAK_AUC
        ):
            suspects.append(source)
    for source, codes in zip(encoding.code_sources, rows.codes.T):
        # Each half is scored by the other's rates, or a column of unique values would always pass.
        half, rates = np.arange(len(y)) % 2, np.zeros(len(y))
        for side in (0, 1):
            seen = (
                np.bincount(codes[half != side], w[half != side], codes.max() + 1)
                for w in (y, np.ones(len(y)))
            )
            rates[half == side] = ((next(seen) + y.mean()) / (next(seen) + 1))[codes[half == side]]
        if value(AUC, Curve.of(y, rates)) >= _LEAK_AUC:
            suspects.append(source)
    if rows.sparse is not None and rows.sparse.nnz:
        indices, column = np.unique(rows.sparse.indices, return_inverse=True)
        signed = np.repeat(np.where(y, 1 / y.sum(), -1 / (~y).sum()), np.diff(rows.sparse.indptr))
        suspects += list(
            encoding.sparse_sources(indices[np.abs(np.bincount(column, signed)) >= 2 * _LEAK_AUC - 1])
        )
    if not suspects or data.counts().min() < 10:
        return []
    names = [encoding.source_name(source) for source in suspects]
    message = (
        f"Possible leak: {listed(names)} alone all but gives the label away. "
        "If it is not known before the outcome, leave it out with --ignore."
    )
    return [Finding.warning("leak", message, names)]
