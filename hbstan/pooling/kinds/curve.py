"""What a learner predicts before each trial. Given one kind and the categories, it learns each feature apart."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from hbstan.arrays import Array
from hbstan.errors import ConvergenceWarning, DataError, OptionError, option, warn
from hbstan.mcmc.diagnostics import MORE_DRAWS
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.dirichlet.options import check_declared
from hbstan.pooling.kinds.objects import attended, refuse_measurements
from hbstan.pooling.kinds.options import KindOptions
from hbstan.pooling.kinds.particles import Particles
from hbstan.tables import counts, frames, labels
from hbstan.tables.objects import Objects

MOST_CELLS = 2_000_000  # trials x features x categories
_LARGEST_ERROR = 0.025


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
    prior = options.prior.over(levels)
    learners = [
        Particles(prior.taken(np.array([each])), len(categories), settings, each) for each in range(len(levels))
    ]
    columns = {"probability": categories, "coherence": features}
    questions = {"coherence": _coherence}
    if any(each is not None for each in test):
        choice = _Test(*test, levels)
        columns["candidate"], questions["candidate"] = choice.index, choice.chances

    answers: dict[str, list[Array]] = {name: [] for name in columns}
    for own, shown in zip(category, _codes(frame, levels)):
        answers["probability"].append(_category_chances(learners, shown))
        for name, question in questions.items():
            answers[name].append(question(learners))
        for feature in np.flatnonzero(shown >= 0):
            learners[feature].learn(own, shown[feature])
    return _table({name: np.array(each) for name, each in answers.items()}, columns, category, frame.index)


def _category_chances(learners: list[Particles], shown: Array) -> Array:
    logs = np.zeros((learners[0].shape[0], len(learners[0].counts)))
    for feature in np.flatnonzero(shown >= 0):
        logs += np.log(learners[feature].chances(shown[feature]))
    return softmax(logs, axis=1)


def _coherence(learners: list[Particles]) -> Array:
    return np.column_stack([learner.coherence() for learner in learners])


def _table(answers: dict[str, Array], columns: dict[str, Any], category: Array, index: pd.Index) -> pd.DataFrame:
    """From (trials, populations, columns) of each answer."""
    means = {name: pd.DataFrame(each.mean(axis=1), index, columns[name]) for name, each in answers.items()}
    correct = means["probability"].to_numpy()[np.arange(len(index)), category]
    every = np.concatenate(list(answers.values()), axis=2)
    error = every.std(axis=1, ddof=1).max(axis=1) / np.sqrt(every.shape[1])
    if error.max() > _LARGEST_ERROR:
        problem = f"DO NOT RELY ON THIS CURVE: its Monte Carlo error reaches {error.max():.2g}. {MORE_DRAWS}"
        warn(problem, ConvergenceWarning)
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
