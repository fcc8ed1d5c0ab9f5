"""What a learner predicts before each trial, by sequential Monte Carlo (Chopin 2002).

Given one kind and the categories, features are independent. Each has its own particles, which every trial reweights.
When few are left in effect they are resampled, and moved by Metropolis. Several populations show the error.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from hbstan.arrays import Array
from hbstan.errors import ConvergenceWarning, DataError, OptionError, option, warn
from hbstan.mcmc.diagnostics import MORE_DRAWS
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Hyperprior, Layout
from hbstan.pooling.dirichlet.options import check_declared
from hbstan.pooling.family import LARGEST_SHAPE
from hbstan.pooling.kinds.gibbs import redraw
from hbstan.pooling.kinds.objects import attended, refuse_measurements
from hbstan.pooling.kinds.options import KindOptions
from hbstan.pooling.kinds.pools import Pools
from hbstan.tables import counts, frames, labels
from hbstan.tables.objects import Objects

MOST_CELLS = 2_000_000  # trials x features x categories
_LEAST_SHARE = 0.5  # of the particles in effect
_MOVES = 2
_LARGEST_ERROR = 0.025


class _Particles:
    """For one feature. Weights are (populations, particles), and each population's sum to one."""

    def __init__(self, prior: Hyperprior, categories: int, settings: Settings, stream: int) -> None:
        self.prior, self.rng = prior, settings.rng(50, stream)
        self.shape = max(settings.chains, 2), 1 if prior.is_fixed else settings.draws
        self.counts = np.zeros((categories, prior.layout.levels))
        self._hold(Hyperparameters(*prior.draws(self.shape[0] * self.shape[1], self.rng)))

    def _hold(self, values: Hyperparameters) -> None:
        self.values, self.weight = values, np.full(self.shape, 1 / self.shape[1])
        self.concentration = values.concentration.clip(1e-100, LARGEST_SHAPE).reshape(self.shape)
        self.shapes = values.base.T.reshape(-1, *self.shape) * self.concentration

    def chances(self, level: int) -> Array:
        """(populations, categories) that the category's next object has this level."""
        sizes, position = np.unique(self.counts.sum(axis=1), return_inverse=True)
        weight = self.weight / (self.concentration + sizes[:, None, None])
        return (weight * self.shapes[level]).sum(axis=2).T[:, position] + weight.sum(axis=2).T[
            :, position
        ] * self.counts[:, level]

    def new_chances(self, exemplar: Array, levels: Array) -> Array:
        """(populations, levels) for the next object of a new category with these counts."""
        weight = self.weight.copy()
        for before, level in enumerate(np.repeat(np.arange(len(exemplar)), exemplar.astype(int))):
            earlier = before - exemplar[:level].sum()
            weight *= (self.shapes[level] + earlier) / (self.concentration + before)
            weight /= weight.sum(axis=1, keepdims=True)
        weight /= self.concentration + exemplar.sum()
        return (weight * (self.shapes[levels] + exemplar[levels, None, None])).sum(axis=2).T

    def coherence(self) -> Array:
        return (self.weight / (1 + self.concentration)).sum(axis=1)

    def learn(self, category: int, level: int) -> None:
        own = self.counts[category]
        self.weight *= (self.shapes[level] + own[level]) / (self.concentration + own.sum())
        self.weight /= self.weight.sum(axis=1, keepdims=True)
        own[level] += 1
        if (self.weight**2).sum(axis=1).mean() * self.shape[1] > 1 / _LEAST_SHARE:
            self._renew()

    def _renew(self) -> None:
        populations, size = self.shape
        points = (np.arange(size) + self.rng.random((populations, 1))) / size
        kept = [np.searchsorted(weight.cumsum(), own).clip(max=size - 1) for weight, own in zip(self.weight, points)]
        values = self.values.taken(np.concatenate(kept) + np.arange(populations).repeat(size) * size)
        seen = self.counts[self.counts.any(axis=1)]
        pooled = Pools(sparse.csr_array(seen), self.prior.layout).pooled(np.ones((1, len(seen)))).repeated(len(values))
        for _ in range(_MOVES):
            values, _ = redraw(pooled, self.prior, values, self.rng)
        self._hold(values)


def learning_curve(
    data: Any, group: Any, features: Any, test: tuple[Any, Any], options: KindOptions, settings: Settings
) -> pd.DataFrame:
    """`test` is the candidates and the exemplar, or None twice."""
    if options.kinds != 1 or options.method != "nuts" or len(frames.names_of(group)) != 1:
        raise OptionError(
            f"A learning curve needs one kind, the default {option('method')} and one column of categories. "
            "For any other learner, call partial_fit trial by trial."
        )
    frame = frames.as_frame(data)
    category, categories = labels.required(frames.column(frame, frames.names_of(group)[0]))
    offered = frames.names_of(features) or [name for name in frame if name != categories.name]
    options, features = options.for_features(offered), attended(offered, options, settings)
    options.prior.check_features()
    if not 0 < len(frame) * len(features) * len(categories) <= MOST_CELLS:
        raise DataError(
            f"A learning curve takes from 1 to {MOST_CELLS:,} trials x features x categories, "
            f"not {len(frame):,} x {len(features):,} x {len(categories):,}."
        )
    levels = _levels(frame, category, features, check_declared(options.levels, offered))
    prior, shown = options.prior.over(levels), _codes(frame, levels)
    learners = [
        _Particles(prior.taken(np.array([each])), len(categories), settings, each) for each in range(len(levels))
    ]
    test_of = _Test(*test, levels) if any(each is not None for each in test) else None

    trials: dict[str, list[Array]] = {"probability": [], "coherence": [], "candidate": []}
    for own, row in zip(category, shown):
        seen = [(learner, level) for learner, level in zip(learners, row) if level >= 0]
        logs = sum(
            (np.log(each.chances(level)) for each, level in seen), np.zeros((learners[0].shape[0], len(categories)))
        )
        trials["probability"].append(softmax(logs, axis=1))
        trials["coherence"].append(np.column_stack([each.coherence() for each in learners]))
        if test_of:
            trials["candidate"].append(test_of.chances(learners))
        for learner, level in seen:
            learner.learn(own, level)
    columns = {"probability": categories, "coherence": features, "candidate": test_of and test_of.index}
    drawn = {name: np.array(rows) for name, rows in trials.items() if rows}
    table = {name: pd.DataFrame(each.mean(axis=1), frame.index, columns[name]) for name, each in drawn.items()}
    correct = pd.DataFrame({"": table["probability"].to_numpy()[np.arange(len(frame)), category]}, frame.index)
    error = np.max([(each.std(axis=1, ddof=1) / np.sqrt(each.shape[1])).max(axis=1) for each in drawn.values()], axis=0)
    if error.max() > _LARGEST_ERROR:
        warn(
            f"DO NOT RELY ON THIS CURVE: its Monte Carlo error reaches {error.max():.2g}. {MORE_DRAWS}",
            ConvergenceWarning,
        )
    return pd.concat({"correct": correct, **table, "error": pd.DataFrame({"": error}, frame.index)}, axis=1)


def _levels(frame: pd.DataFrame, category: Array, features: list[Any], declared: dict[Any, Any]) -> list[pd.Index]:
    objects = Objects(
        counts.count_features(frame, (category, pd.RangeIndex(category.max() + 1)), features), None, None, []
    )
    refuse_measurements(objects, features, declared)
    return [tally.levels for tally in objects.over(features, declared).labelled]


def _codes(frame: pd.DataFrame, levels: list[pd.Index]) -> Array:
    """(rows, features), with -1 where a value is missing."""
    features = [each.name for each in levels]
    rows = np.arange(len(frame)), pd.RangeIndex(len(frame))
    cells = counts.aligned(
        counts.count_features(frame.reindex(columns=features), rows, features), features, levels
    ).tocoo()
    layout, codes = Layout.of(levels), np.full((len(frame), len(levels)), -1)
    table = layout.table[cells.col]
    codes[cells.row, table] = cells.col - layout.starts[table]
    return codes


class _Test:
    """Which candidate belongs with the exemplar of a new category, as in `choose`."""

    def __init__(self, candidates: Any, exemplar: Any, levels: list[pd.Index]) -> None:
        if candidates is None or exemplar is None:
            raise OptionError("A test needs both candidates= and exemplar=.")
        candidates, exemplar = frames.as_rows(candidates), frames.as_rows(exemplar)
        self.index, self.candidates = candidates.index, _codes(candidates, levels)
        self.exemplar = [
            np.bincount(codes[codes >= 0], minlength=len(own)) for codes, own in zip(_codes(exemplar, levels).T, levels)
        ]
        self.features = np.flatnonzero((self.candidates >= 0).all(axis=0))
        if not len(self.features) or not any(each.any() for each in self.exemplar):
            raise DataError(
                f"The candidates and the exemplar need some of the columns {[each.name for each in levels]}."
            )

    def chances(self, learners: list[_Particles]) -> Array:
        each = [
            learners[feature].new_chances(self.exemplar[feature], self.candidates[:, feature])
            for feature in self.features
        ]
        return softmax(np.log(each).sum(axis=0), axis=1)
