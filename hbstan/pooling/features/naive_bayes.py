"""Fit naive Bayes and its temperature, and answer from the fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax, rel_entr, softmax

from hbstan import budgets
from hbstan.arrays import Array, blocks, distinct, evenly, quantiles
from hbstan.classification.fit import ClassifierFit
from hbstan.classification.held_out import HeldOut, are_repeats, learn_temperature, tempered
from hbstan.errors import OptionError, check_between, check_whole
from hbstan.mcmc.draws import Variable, tails
from hbstan.mcmc.evidence import Evidence, no_evidence
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.evidence import of_tables
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.dirichlet.likelihood import GroupLikelihood
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.family import updated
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

    def evidence(self, prior: CountPrior) -> Evidence:
        """Of the rows' classes and binned features together, with no temperature."""
        if not self.class_pseudocounts:
            no_evidence("class_pseudocounts=0 is an improper prior")
        tables, classes = self.tables, Layout.of([self.class_index])
        even = (
            np.full((1, classes.levels), -np.log(classes.levels)),
            np.log([[self.class_pseudocounts * classes.levels]]),
        )
        of_classes = GroupLikelihood(sparse.csr_array([self.class_count]), classes)(*even).item()
        matrix = tables.distributions.counts
        return of_tables(matrix, prior.over(tables.levels), tables.hyperparameters, self.settings) + Evidence(
            of_classes
        )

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

    def checked(self) -> tuple[float, float | None]:
        """The class pseudocounts, and the temperature unless it is to be learnt."""
        pseudocounts = self.class_pseudocounts and check_between("class_pseudocounts", self.class_pseudocounts)
        if self.temperature == "learn":
            return pseudocounts, None
        return pseudocounts, check_between('temperature, unless it is "learn",', self.temperature)


def fit_naive_bayes(
    rows: TrainingRows, options: NaiveBayesOptions, settings: Settings, before: NaiveBayesFit | None, classes: Any
) -> NaiveBayesFit:
    """To these rows and those `before`, whose temperature is kept."""
    pseudocounts, given = options.checked()
    temperature = given or (1.0 if before is None else before.temperature)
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
        held_out = tempered(log_prior, log_likelihood, label, weight, temperature, pd.Index(classes, name="class"))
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

    Leaving a row out only takes counts from its own class, so its prediction has a closed form.
    """
    distributions, known = tables.distributions, tables.class_tally
    fewer = distributions.thinned(budgets.SHARE_MEANS.count_for(len(distributions)))
    own_tables = log_tables(tables.by_feature(fewer.means(1)))
    other_tables = log_tables(
        tables.probabilities if tables.estimate == "posterior" else tables.by_feature(fewer.means())
    )
    most = budgets.NAIVE_BAYES_HELD_OUT_ROWS.count_for(len(tables.features) * len(smoothed))
    share = 1.0 if isinstance(rows.data, pd.DataFrame) else most / known.counts.sum()

    def held_out(frame: pd.DataFrame, classes: tuple[Array, pd.Index], weight: Array) -> Array:
        wanted = min(most, int(np.ceil(share * weight.sum()))) if share < 1 else most
        chosen = np.sort(np.random.default_rng(0).choice(len(frame), min(wanted, len(frame)), replace=False))
        label, codes = labels.find(known.groups, classes[1])[classes[0][chosen]], list(tables.codes(frame.iloc[chosen]))
        log_likelihood = sum(table.take(each, axis=0) for each, table in zip(codes, other_tables))
        if are_repeats(weight) or _are_cells(codes, weight[chosen]):
            removed, own = np.ones(len(chosen)), sum(table[each, label] for each, table in zip(codes, own_tables))
        else:
            removed, own = weight[chosen], _without_rows(tables, codes, label, weight[chosen])
        return np.column_stack([label, weight[chosen], removed, own, log_likelihood])

    results = rows.reduce(held_out, np.vstack)
    (label, weight, removed, own), log_likelihood = results[:, :4].T, results[:, 4:]
    is_own = label[:, None] == np.arange(len(smoothed))
    log_prior = np.log((smoothed - removed[:, None] * is_own).clip(1e-300))
    return log_prior, np.where(is_own, own[:, None], log_likelihood), label.astype(int), weight


def _are_cells(codes: list[Array], weight: Array) -> bool:
    """Whether these are the counts of a cross-tabulation, where most rows' features recur under another class."""
    if not len(weight) or (weight % 1).any():
        return False
    position = distinct(*codes)[1]
    return bool(np.mean(np.bincount(position)[position] > 1) > 0.5)


def _without_rows(tables: FeatureTables, codes: list[Array], label: Array, weight: Array) -> Array:
    """Each row's log likelihood in its own class, with the whole of its weight taken out."""
    values, result = tables.hyperparameters.thinned(budgets.SCREENING_DRAWS), np.zeros(len(label))
    for each, tally, base, concentration in zip(
        codes, tables.tallies, tables.by_feature(values.base), values.concentration.T
    ):
        counts, seen = tally.counts.toarray(), each >= 0
        count, total = (
            np.maximum(sums - weight, 0)[seen, None] for sums in (counts[label, each], counts.sum(axis=1)[label])
        )
        result[seen] += np.log(updated(base.T[each[seen]], concentration, count, total)[0].mean(axis=1).clip(1e-300))
    return result


def log_tables(tables: list[Array]) -> list[Array]:
    """With levels first, and a last level of zeros, which the code -1 finds."""
    return [np.concatenate([np.log(table.T.clip(1e-300)), np.zeros((1, *table.T.shape[1:]))]) for table in tables]
