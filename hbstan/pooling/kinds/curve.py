"""What a learner predicts before each trial. Given one kind and the categories, it learns each feature apart."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.errors import ConvergenceWarning, DataError, OptionError, option, warn
from hbstan.mcmc.diagnostics import MORE_DRAWS
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.hyperprior import Hyperprior, Layout
from hbstan.pooling.dirichlet.options import check_declared
from hbstan.pooling.kinds.objects import attended, refuse_measurements
from hbstan.pooling.kinds.options import KindOptions
from hbstan.pooling.kinds.particles import Particles
from hbstan.tables import counts, frames, labels
from hbstan.tables.objects import Objects

MOST_CELLS = 2_000_000  # trials x features x categories
_LARGEST_ERROR = 0.025
_MORE_PARTICLES = (1, 4, 16)  # times those asked for, until the error is small enough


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
    choice = _Test(*test, levels) if any(each is not None for each in test) else None
    columns = {"probability": categories, "coherence": features, "candidate": choice and choice.index}
    for times in _MORE_PARTICLES:
        answers = _answers(prior, category, shown, choice, replace(settings, draws=settings.draws * times))
        table = _table(answers, columns, category, frame.index)
        error = table["error"].max()
        has_room = 4 * times * settings.total * prior.layout.levels <= budgets.CURVE_PARTICLE_CELLS
        if error <= _LARGEST_ERROR or not (settings.can_pass() and has_room):
            break
    if error > _LARGEST_ERROR:
        warn(f"DO NOT RELY ON THIS CURVE: its Monte Carlo error reaches {error:.2g}. {MORE_DRAWS}", ConvergenceWarning)
    return table


def _answers(
    prior: Hyperprior, category: Array, shown: Array, choice: _Test | None, settings: Settings
) -> dict[str, Array]:
    """Each as (trials, populations, columns)."""
    features, categories = range(prior.layout.tables), category.max() + 1
    learners = [Particles(prior.taken(np.array([each])), categories, settings, each) for each in features]
    answers = defaultdict(list)
    for own, levels in zip(category, shown):
        answers["probability"].append(_category_chances(learners, levels))
        answers["coherence"].append(np.column_stack([learner.coherence() for learner in learners]))
        if choice:
            answers["candidate"].append(choice.chances(learners))
        for feature in np.flatnonzero(levels >= 0):
            learners[feature].learn(own, levels[feature])
    return {name: np.array(each) for name, each in answers.items()}


def _category_chances(learners: list[Particles], shown: Array) -> Array:
    logs = np.zeros((learners[0].shape[0], len(learners[0].counts)))
    for feature in np.flatnonzero(shown >= 0):
        logs += np.log(learners[feature].chances(shown[feature]))
    return softmax(logs, axis=1)


def _table(answers: dict[str, Array], columns: dict[str, Any], category: Array, index: pd.Index) -> pd.DataFrame:
    means = {name: pd.DataFrame(each.mean(axis=1), index, columns[name]) for name, each in answers.items()}
    correct = means["probability"].to_numpy()[np.arange(len(index)), category]
    every = np.concatenate(list(answers.values()), axis=2)
    error = every.std(axis=1, ddof=1).max(axis=1) / np.sqrt(every.shape[1])
    parts = {"correct": pd.DataFrame({"": correct}, index), **means, "error": pd.DataFrame({"": error}, index)}
    return pd.concat(parts, axis=1)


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

    def chances(self, learners: list[Particles]) -> Array:
        each = [
            learners[feature].new_chances(self.exemplar[feature], self.candidates[:, feature])
            for feature in self.features
        ]
        return softmax(np.log(each).sum(axis=0), axis=1)
