"""The family of boosted trees."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import methodcaller
from threading import Lock
from typing import Any

import numpy as np

from metricfit._data.first_pass import Needs
from metricfit._data.sample import LabelledRows
from metricfit._data.target_encoder import TargetEncoder
from metricfit._features.categories import MANY_VALUES
from metricfit._features.derived import Derived, widened
from metricfit._features.design import SPARSE, commonest, count_keys, split_keys
from metricfit._features.rows import MISSING_CODE, Rows
from metricfit._features.target_encoding import STATISTICS
from metricfit._io.schema import HASH_WIDTH
from metricfit._learners.family import Candidate, Effort, Family, Task, Trial, ValidationMetric
from metricfit._learners.training_set import Disk, TrainingSet, corrected_name, with_derived
from metricfit._learners.trees import params
from metricfit._learners.trees.bins import BinnedMatrix
from metricfit._learners.trees.booster import TreeRows
from metricfit._learners.trees.forest import Forest
from metricfit._learners.trees.grow import CHECKPOINTS, Draws, Grown, grow
from metricfit._learners.trees.on_disk import DrawRequest, pooled_draw, unbinned
from metricfit._learners.trees.params import TreeParams
from metricfit._learners.trees.scorer import TreeScorer, tree_matrix
from metricfit._objectives.boosting import Flips, Focused, derivatives
from metricfit._runtime import OutOfTime
from metricfit._sampling import Reach, Split
from metricfit._types import Array, Matrix

_ROUGH_SPARSE_COLUMNS = 200
_CELL_BYTES, _ROW_BYTES = 3, 80  # About what a drawn row takes while it is boosted on.
_LARGE_DRAW, _MOST_DRAWN = 100_000, 500_000


def _code_columns(rows: Rows) -> range:
    return range(rows.numbers.shape[1], rows.numbers.shape[1] + rows.codes.shape[1])


def _tree_rows(rows: LabelledRows, keys: Array, statistics: Sequence[Array] = ()) -> TreeRows:
    return TreeRows(tree_matrix(rows.rows, keys, statistics), rows.y, rows.weight, _code_columns(rows.rows))


class TreeCandidate(Candidate):
    """One tree model, whose settings are numbers of rounds. Each fit screens the sparse columns of `keys`."""

    def __init__(
        self,
        training: TrainingSet,
        tree_params: TreeParams,
        keys: Array,
        *,
        from_disk: bool = False,
        target_encoder: TargetEncoder | None = None,
        derived: bool = False,
    ) -> None:
        name = f"{tree_params.name} on codes" if target_encoder else tree_params.name
        super().__init__(f"{name} with derived features" if derived else name, training)
        self._derived = training.features.derived if derived else ()
        self._params, self._keys, self._target_encoder = tree_params, keys, target_encoder
        self.from_disk, self.in_reserve = from_disk and not tree_params.symmetric, tree_params.in_reserve
        if self.from_disk and training.disk:
            self.beyond_sample = "The trees learned from every row, in stages"
        if tree_params.objective:
            self.trained_for = training.measure_key
        self._rounds: list[int] = []
        self._lock = Lock()

    def trial(self, split: Split, validation_metric: ValidationMetric | None) -> Trial:
        """Grow on one split. A later trial may go as far as the first one went."""
        rounds = max([self._params.most_rounds, *self._rounds])
        return self._trial(split, validation_metric, rounds, None)

    def refit(self, setting: int, split: Split | None) -> TreeScorer:
        split = split or self.training.whole
        grown = self._grow(split, rounds=self._rounds[setting])
        if grown.late:
            raise OutOfTime
        return self._scorer(split, grown.forest(self._rounds[setting]))

    def _trial(
        self, split: Split, validation_metric: ValidationMetric | None, rounds: int, after: Grown | None
    ) -> Trial:
        training, encoder = self.training, self._target_encoder
        if encoder and training.refits and split.left_out:
            rows = widened(training.test_rows(split), self._fitted(split))
            held_out = tree_matrix(rows, self._keys, [encoder.of_held_out(split)])
        else:
            held_out = self._scorer(split, Forest()).matrix(training.test_rows(split))
        grown = self._grow(
            split, held_out=held_out, validation_metric=validation_metric, rounds=rounds, after=after
        )
        with self._lock:
            # A later trial that ran out of time has odd checkpoints, and will be thrown away.
            if after or not (grown.late and self._rounds):
                self._rounds = max(self._rounds, grown.rounds, key=len)
        trial = Trial(
            np.array(grown.held_out_scores),
            lambda at: self._scorer(split, grown.forest(self._rounds[at])),
            late=grown.late,
            splits=list(accumulate(len(added.trees.source) for added in grown.added)),
        )
        grown.held_out_scores = list(trial.scores)  # Views, so that they are held once.
        reached = grown.rounds[-1] == rounds
        later = next(r for r in CHECKPOINTS if r > rounds) if reached else rounds
        if later <= self._params.last_rounds if reached else grown.late:
            trial.further = partial(self._trial, split, validation_metric, later, grown)
        return trial

    def _scorer(self, split: Split, forest: Forest) -> TreeScorer:
        tables = self._target_encoder.saved(split) if self._target_encoder else ()
        dense = sum(self.training.widths) + len(self._derived)
        return TreeScorer(dense, self._keys, forest, tables, self._fitted(split))

    def _fitted(self, split: Split) -> list[Derived]:
        """The derived features, with the tables of a split's training rows."""
        rows = self.training.training_rows(split, _MOST_DRAWN) if self._derived else None
        return [feature.fitted(rows.rows, rows.y, rows.weight) for feature in self._derived if rows]

    def _sample_rows(self, split: Split) -> TreeRows:
        # The statistics come from every row, so that more of them would teach these trees little.
        encoder, statistics = self._target_encoder, []
        rows = self.training.training_rows(split, _MOST_DRAWN if encoder or self._derived else None)
        flips = self._flips(rows, split)
        if encoder:
            statistics = [encoder.of_training(rows, split)]
        rows = with_derived(self._derived, rows)[1]
        if unsplit := self._unsplit_codes():
            codes = rows.rows.codes.copy()
            codes[:, unsplit] = MISSING_CODE
            rows = replace(rows, rows=replace(rows.rows, codes=codes))
        return replace(
            _tree_rows(rows, self._keys, statistics), flips=flips, monotone=self.training.features.monotone
        )

    def _unsplit_codes(self) -> list[int]:
        """The categories that statistics replace. Beside those, even plain trees overfit the widest."""
        features, encoder = self.training.features, self._target_encoder
        sizes = map(len, features.encoding.categories.values()) if features.target_encoder else ()
        widest = [at for at, size in enumerate(sizes) if size > MANY_VALUES]
        return [*widest, *(encoder.replaced_codes if encoder else ())]

    def _grow(self, split: Split, **how: Any) -> Grown:
        training, disk, reach = self.training, self.training.disk, split.reach
        if not (self.from_disk and disk and reach):
            return grow(self._params, self._sample_rows(split), seed=training.seed, **how)
        grown = grow(self._params, self._draws(disk, split, reach), seed=training.seed, **how)
        if self._rounds and not how.get("after"):  # Only the first trial may go further.
            disk.ask(methodcaller("forget", (self.name, reach)))
        return grown

    def _flips(self, rows: LabelledRows, split: Split) -> Flips | None:
        return self.training.noise.flips(rows, split) if self._params.corrected else None

    def _draws(self, disk: Disk, split: Split, reach: Reach) -> Draws:
        training, class_weights = self.training, self.training.data.masses()
        usual = class_weights / training.seen
        coded, size = _code_columns(training.data.rows), len(training.data)
        if not len(self._keys):
            size = max(size, training.memory // (_CELL_BYTES * coded.stop + _ROW_BYTES))
        size = min(size, _MOST_DRAWN)

        def draw(forest: Forest) -> TreeRows:
            seed, shift = (training.seed + len(forest)) % 2**32, float(np.log(usual[1] / usual[0]))
            each = min(size, 2 * size // disk.parts)  # So that a large cluster does not flood this process.
            request = DrawRequest((self.name, reach), reach, forest, self._keys, shift, each, seed)
            drawn = pooled_draw(disk.ask(methodcaller("draw", request)), size)
            rows = training.noise.emphasised(drawn.rows)
            matrix: Matrix = BinnedMatrix(disk.bins, rows.rows.numbers, rows.rows.codes)
            if len(self._keys) or training.noise.misses:
                rows = replace(rows, rows=unbinned(rows.rows, disk.bins))
                matrix = tree_matrix(rows.rows, self._keys) if len(self._keys) else matrix
            flips = self._flips(rows, split)
            return TreeRows(
                matrix, rows.y, rows.weight, coded, drawn.scores, usual, flips, training.features.monotone
            )

        # Trees soon fit a small draw's own noise. A large one lasts longer, and the next costs more.
        rounds = 16 if size < _LARGE_DRAW else 32
        base = float(np.log(class_weights[1] / class_weights[0]))
        return Draws(base, rounds, draw, disk.bins.snap_thresholds)


class TreeFamily(Family):
    name = "trees"
    prior_share = 0.7
    keeps_monotone = portable = takes_derived = True

    def needs(self, task: Task) -> Needs:
        return Needs(again=task.effort >= Effort.NORMAL, codes=task.effort >= Effort.NORMAL)

    def rough_fit(self, rows: LabelledRows, seed: int) -> TreeScorer:
        keys, counts = count_keys(rows.rows)
        sparse = split_keys(keys)[0] == SPARSE
        keys = commonest(keys[sparse], counts[sparse], _ROUGH_SPARSE_COLUMNS)
        grown = grow(params.rough_params(len(rows)), _tree_rows(rows, keys), seed=seed)
        if grown.late:
            raise OutOfTime
        return TreeScorer(_code_columns(rows.rows).stop, keys, grown.forest())

    def propose(self, training: TrainingSet, task: Task) -> list[Candidate]:
        keys, target_encoder = training.key_counts[0], training.features.target_encoder
        keys = keys[split_keys(keys)[0] == SPARSE]
        from_disk = self.needs(task).again and not training.complete
        counts = training.seen if from_disk and training.full else training.data.counts()
        plain = _models_to_try(training, task, counts, len(keys))
        candidates: list[Candidate] = []
        if target_encoder or training.features.derived:
            replaced, tables = (
                (target_encoder.replaced_texts, target_encoder.tables) if target_encoder else ((), {})
            )
            others = keys[~np.isin(split_keys(keys)[2] // HASH_WIDTH, replaced)]
            chosen = _models_to_try(training, task, training.data.counts(), len(others), len(tables))
            # Only plain trees learn from rows on disk. In memory one stays, in case statistics go stale.
            chosen, plain = (chosen[:2], plain) if from_disk else (chosen, plain[:1])
            more: dict[str, Any] = {
                "target_encoder": target_encoder,
                "derived": bool(training.features.derived),
            }
            candidates += [TreeCandidate(training, each, others, **more) for each in chosen]
        candidates += [TreeCandidate(training, each, keys, from_disk=from_disk) for each in plain]
        # One model grown far beats several that are stunted.
        candidates[0].time_share = 2.0 * len(candidates) + 8
        return candidates


def _models_to_try(
    training: TrainingSet, task: Task, counts: Array, sparse: int, tables: int = 0
) -> list[TreeParams]:
    """The tree models to try, for so many rows of each class, sparse columns and tables of statistics."""
    columns = sum(training.widths) + len(STATISTICS) * tables + sparse
    shape = int(counts.sum()), int(counts[1]), columns
    if task.effort is Effort.ROUGH:
        chosen = params.robust_params(*shape)
    elif task.effort is Effort.QUICK:
        chosen = [params.quick_params(*shape)]
    elif task.effort is Effort.NORMAL and task.one_of_many:
        chosen = params.class_params(*shape)
    else:
        chosen = (params.thorough_params if task.effort is Effort.BEST else params.default_params)(*shape)
        chosen += _for_the_measure(chosen, training, task)
        chosen += [] if sparse or training.features.monotone else params.symmetric_params(*shape)
    return _with_corrected(chosen) if training.noise else chosen


def _for_the_measure(usual: list[TreeParams], training: TrainingSet, task: Task) -> list[TreeParams]:
    """Models that train for the measure. With few rows in focus, large trees can tell those apart."""
    twins = (params.large_params(usual[0]), usual[1]) if training.aimed else ()
    aimed = [replace(twin, name=f"focused {twin.name}", objective=training.aimed) for twin in twins]
    if not task.aims:  # Focus pays where trees lack room for all that the rows hold, and not on noisy tables.
        return [replace(aimed[0], in_reserve=True)] if isinstance(training.aimed, Focused) else []
    if task.effort is Effort.BEST and not task.measure.needs_threshold:
        aimed.append(params.pairwise_params(usual[0], partial(derivatives, training.measure)))
    return aimed


def _with_corrected(plain: list[TreeParams]) -> list[TreeParams]:
    """Put twins that correct for flipped labels first. The plain models stay, but for the focused."""
    able = [each for each in plain if not each.symmetric and isinstance(each.objective, Focused | None)]
    corrected = [replace(each, name=corrected_name(each.name), corrected=True) for each in able]
    return corrected + [each for each in plain if not isinstance(each.objective, Focused)]
