"""Fit naive Bayes and its temperature, and answer from the fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax, rel_entr, softmax

from hbstan import budgets
from hbstan.arrays import Array, blocks, evenly, quantiles
from hbstan.classification.fit import ClassifierFit
from hbstan.classification.held_out import HeldOut, learn_temperature
from hbstan.errors import OptionError, check_between, check_whole
from hbstan.mcmc.draws import Variable, tails
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.features.rows import TableOptions, TrainingRows
from hbstan.pooling.features.tables import FeatureTables
from hbstan.saving.codec import Record
from hbstan.tables import labels
from hbstan.tables.chunks import remembering
from hbstan.tables.schema import Schema


@dataclass(frozen=True, kw_only=True, eq=False)
class NaiveBayesFit(ClassifierFit):
    tables: FeatureTables
    class_pseudocounts: float
    temperature: float

    @property
    def class_count(self) -> Array:
        return self.tables.class_tally.counts.toarray()[:, 0]

    def _terms(self, frame: pd.DataFrame, tables: list[Array]) -> Iterator[Array]:
        return (table.take(codes, axis=0) for codes, table in zip(self.tables.codes(frame), log_tables(tables)))

    def log_proba(self, frame: pd.DataFrame, plug_in: bool = False) -> Array:
        tables = (
            self.tables.by_feature(self.tables.distributions.estimates("ml")) if plug_in else self.tables.probabilities
        )
        total = np.zeros((len(frame), len(self.classes)))
        for term in self._terms(frame, tables):
            total += term
        return log_softmax(np.log(self.class_prior.clip(1e-300)) + total / self.temperature, axis=1)

    def bounds(self, frame: pd.DataFrame, interval: float) -> Array:
        if self.tables.estimate != "posterior":
            raise OptionError('Intervals need estimate="posterior".')
        distributions, rng = self.tables.distributions, self.settings.rng(1)
        size = budgets.NAIVE_BAYES_INTERVALS.count_for(np.prod(distributions.counts.shape))
        draws = np.resize(evenly(len(self.tables.hyperparameters), size), size)
        drawn = np.stack(
            [distributions.taken(np.array([row])).draw(rng, draws) for row in range(len(distributions))], axis=1
        )
        tables, codes = log_tables(self.tables.by_feature(drawn)), list(self.tables.codes(frame))
        log_prior = np.log(rng.dirichlet(self.class_count + self.class_pseudocounts, size).clip(1e-300)).T
        bounds = np.empty((2, len(frame), len(self.classes)))
        for block in blocks(len(frame), log_prior.size):
            total = sum(table[each[block]] for table, each in zip(tables, codes))
            bounds[:, block] = quantiles(softmax(log_prior + total / self.temperature, axis=1), tails(interval))
        return bounds

    def contributions(self, X: Any) -> pd.DataFrame:
        frame = self.rows(X)
        terms = [np.tile(np.log(self.class_prior.clip(1e-300)), (len(frame), 1))]
        terms += [term / self.temperature for term in self._terms(frame, self.tables.probabilities)]
        columns = pd.MultiIndex.from_product(
            [["(class prior)", *self.features], self.class_index], names=["feature", "class"]
        )
        return pd.DataFrame(
            np.hstack([term - term.mean(axis=1, keepdims=True) for term in terms]), frame.index, columns
        )

    def sample(self, n: int, label: Any, rng: np.random.Generator) -> pd.DataFrame:
        classes = rng.choice(len(self.classes), check_whole("n", n), p=self.class_prior)
        if label is not None:
            classes[:] = labels.position_of(self.class_index, label, "class")
        return self.tables.rows_from(classes, rng).set_axis(self.class_index[classes])

    def summary(self, interval: float) -> pd.DataFrame:
        bits = [
            self.class_prior @ rel_entr(table, self.class_prior @ table).sum(axis=1) / np.log(2)
            for table in self.tables.probabilities
        ]
        return self.tables.feature_summary(interval).assign(information=bits)

    def label_features(self) -> tuple[dict[Any, pd.Index], float]:
        return self.tables.label_features()

    def variables(self) -> dict[str, Variable]:
        return self.tables.variables()

    def fitted_to(self) -> str:
        return self.tables.fitted_to()

    def schema(self) -> Schema:
        return self.tables.columns.schema("classes", self.tables.levels)

    def stored(self) -> Record:
        record = super().stored() | self.tables.stored()
        record["data"]["class_pseudocounts"], record["posterior"]["temperature"] = (
            self.class_pseudocounts,
            self.temperature,
        )
        return record

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        return super()._fields_from(record) | {
            "tables": FeatureTables.restored(record),
            "class_pseudocounts": record["data"]["class_pseudocounts"],
            "temperature": record["posterior"]["temperature"],
        }


@dataclass(frozen=True, kw_only=True)
class NaiveBayesOptions(TableOptions):
    class_pseudocounts: Any
    temperature: Any


def fit_naive_bayes(
    rows: TrainingRows, options: NaiveBayesOptions, settings: Settings, before: NaiveBayesFit | None, classes: Any
) -> NaiveBayesFit:
    """To these rows and those `before`, whose temperature is kept."""
    pseudocounts = options.class_pseudocounts and check_between("class_pseudocounts", options.class_pseudocounts)
    temperature = 1.0 if before is None else before.temperature
    if options.temperature != "learn":
        temperature = check_between('temperature, unless it is "learn",', options.temperature)
    data, again = remembering(rows.data, int(budgets.NAIVE_BAYES_HELD_OUT_ROWS.most))
    tables, run = FeatureTables.learnt(
        replace(rows, data=data), options, settings, before.tables if before else None, classes
    )
    smoothed, classes = tables.class_tally.counts.toarray()[:, 0] + pseudocounts, tables.class_tally.groups.to_numpy()
    log_prior, log_likelihood, label, weight = _left_out(replace(rows, data=again()), tables, smoothed)
    if options.temperature == "learn" and options.estimate == "posterior" and before is None and len(label):
        temperature = learn_temperature(log_prior, log_likelihood, label, weight)
    held_out = HeldOut() if before is None else before.held_out
    if len(label):
        probability = softmax(log_prior + log_likelihood / temperature, axis=1)
        truth = (label[:, None] == np.arange(len(classes))) * weight[:, None]
        held_out = HeldOut.of(probability, truth, pd.Index(classes, name="class"), "leave-one-out")
    return NaiveBayesFit(
        run=run,
        settings=settings,
        features=tables.features,
        classes=classes,
        class_prior=smoothed / smoothed.sum(),
        held_out=held_out,
        training_data=rows.to_keep() if before is None else None,
        tables=tables,
        class_pseudocounts=pseudocounts,
        temperature=temperature,
    )


def _left_out(rows: TrainingRows, tables: FeatureTables, smoothed: Array) -> tuple[Array, Array, Array, Array]:
    """For a sample of rows, each left out in turn: the classes' log priors and log likelihoods, its class and weight.

    Leaving a row out only takes one count from its own class, so its prediction has a closed form.
    """
    distributions, known = tables.distributions, tables.class_tally
    unit = min(1.0, distributions.counts.data.min(initial=1))
    fewer = distributions.thinned(budgets.SHARE_MEANS.count_for(len(distributions)))
    own_tables = log_tables(tables.by_feature(fewer.means(unit)))
    other_tables = log_tables(
        tables.probabilities if tables.estimate == "posterior" else tables.by_feature(fewer.means())
    )
    most = budgets.NAIVE_BAYES_HELD_OUT_ROWS.count_for(len(tables.features) * len(smoothed))
    share = 1.0 if isinstance(rows.data, pd.DataFrame) else most / known.counts.sum()

    def held_out(frame: pd.DataFrame, classes: tuple[Array, pd.Index], weight: Array) -> Array:
        wanted = min(most, int(np.ceil(share * weight.sum()))) if share < 1 else most
        chosen = np.sort(np.random.default_rng(0).choice(len(frame), min(wanted, len(frame)), replace=False))
        label = labels.find(known.groups, classes[1])[classes[0][chosen]]
        log_likelihood, own = np.zeros((len(chosen), len(smoothed))), np.zeros(len(chosen))
        for codes, table, own_table in zip(tables.codes(frame.iloc[chosen]), other_tables, own_tables):
            log_likelihood += table.take(codes, axis=0)
            own += own_table[codes, label]
        log_likelihood[np.arange(len(chosen)), label] = own
        return np.column_stack([label, weight[chosen], log_likelihood])

    results = rows.reduce(held_out, np.vstack)
    label = results[:, 0].astype(int)
    log_prior = np.log((smoothed - unit * (label[:, None] == np.arange(len(smoothed)))).clip(1e-300))
    return log_prior, results[:, 2:], label, results[:, 1]


def log_tables(tables: list[Array]) -> list[Array]:
    """With levels first, and a last level of zeros, which the code -1 finds."""
    return [np.concatenate([np.log(table.T.clip(1e-300)), np.zeros((1, *table.T.shape[1:]))]) for table in tables]
