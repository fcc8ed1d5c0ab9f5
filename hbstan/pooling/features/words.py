"""Fit multinomial naive Bayes to word counts, and answer from the fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax, softmax

from hbstan import budgets
from hbstan.arrays import Array, blocks, evenly, log_gamma_draws, quantiles
from hbstan.classification.documents import Documents, Vocabulary, document_frame
from hbstan.classification.fit import ClassifierFit
from hbstan.classification.held_out import are_repeats, learn_temperature, tempered
from hbstan.classification.samples import check_some_weight, class_codes, roles, row_weights
from hbstan.errors import DataError
from hbstan.mcmc.draws import Variable, tails
from hbstan.mcmc.sampling import Settings
from hbstan.pooling.dirichlet.distributions import Distributions
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import Layout
from hbstan.pooling.family import LARGEST_SHAPE, updated
from hbstan.pooling.features.naive_bayes import NaiveBayesOptions
from hbstan.saving.codec import Record, record_of
from hbstan.tables import labels
from hbstan.tables.schema import Schema

MOST_TABLE_CELLS = 200_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class WordsFit(ClassifierFit):
    vocabulary: Vocabulary
    used: Array  # the positions of the words that training saw; the others are passed over
    counts: sparse.csr_array  # (classes, used words)
    class_count: Array
    hyperparameters: Hyperparameters
    class_pseudocounts: float
    temperature: float
    takes_missing_numbers = False

    @cached_property
    def _distributions(self) -> Distributions:
        return Distributions.of_one_kind(Layout(np.array([len(self.used)])), self.counts, self.hyperparameters)

    @cached_property
    def probabilities(self) -> Array:
        return self._distributions.estimates("posterior")

    @cached_property
    def log_table(self) -> Array:
        """(used words, classes)."""
        return np.ascontiguousarray(np.log(self.probabilities.T.clip(1e-300)))

    def rows(self, X: Any) -> Any:
        return Documents.of(X, self.vocabulary).taken(self.used)

    def log_proba(self, frame: Any, plug_in: bool = False) -> Array:
        table = np.log(self._distributions.estimates("ml").T.clip(1e-300)) if plug_in else self.log_table
        return log_softmax(np.log(self.class_prior.clip(1e-300)) + frame.counts @ table / self.temperature, axis=1)

    def bounds(self, frame: Any, interval: float) -> Array:
        classes, size = len(self.classes), budgets.WORD_INTERVAL_DRAWS
        values = self.hyperparameters.taken(np.resize(evenly(len(self.hyperparameters), size), size))
        bounds, rng = np.empty((2, len(frame), classes)), self.settings.rng(1)
        log_prior = np.log(rng.dirichlet(self.class_count + self.class_pseudocounts, size).clip(1e-300))
        for block in blocks(len(frame), classes * size, budgets.DESIGN_CELLS):
            words = np.unique(frame.counts[block].indices)
            documents, counts = frame.counts[block][:, words], self.counts[:, words].toarray()
            # Words that none of these documents has are lumped together.
            counts = np.column_stack([counts, self.counts.sum(axis=1) - counts.sum(axis=1)])
            logits = np.empty((documents.shape[0], classes, size))
            for draw in range(size):
                base = np.exp(values.log_base[draw, words])
                prior = np.append(base, 1 - base.sum()) * min(values.concentration[draw, 0], LARGEST_SHAPE)
                table = log_softmax(log_gamma_draws(counts + prior, rng).clip(-700), axis=1)[:, :-1]
                logits[..., draw] = log_prior[draw] + documents @ table.T / self.temperature
            bounds[:, block] = quantiles(softmax(logits, axis=1), tails(interval))
        return bounds

    def summary(self, top: int) -> pd.DataFrame:
        """By each word's part in how far a class's distribution is from the average one."""
        average = self.class_prior @ self.probabilities
        ratio = self.probabilities / average
        word = np.argsort(-self.probabilities * np.log(ratio.clip(1e-300)), axis=1, kind="stable")[:, :top]
        cells = np.arange(len(word)).repeat(word.shape[1]), word.ravel()
        index = pd.MultiIndex.from_arrays([self.class_index[cells[0]], self.vocabulary.names[self.used[cells[1]]]])
        return pd.DataFrame(
            {"count": self.counts[cells], "mean": self.probabilities[cells], "ratio": ratio[cells]}, index
        )

    def variables(self) -> dict[str, Variable]:
        words = {"word": self.vocabulary.names[self.used]}
        return self.population() | {"base": Variable(self.hyperparameters.base, words)}

    def population(self) -> dict[str, Variable]:
        return {"concentration": Variable(self.hyperparameters.concentration[:, 0])}

    def fitted_to(self) -> str:
        return f"{self.class_count.sum():,.0f} documents, with {len(self.used):,} different words"

    def schema(self) -> Schema:
        return self.vocabulary.schema()

    def stored(self) -> Record:
        data = {
            **record_of(self.vocabulary),
            "used": self.used,
            "counts": self.counts,
            "class_counts": self.class_count,
            "class_pseudocounts": self.class_pseudocounts,
        }
        posterior = record_of(self.hyperparameters) | {"temperature": self.temperature}
        return super().stored() | {"data": data, "posterior": posterior}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data = record["data"]
        return super()._fields_from(record) | {
            "vocabulary": Vocabulary(data["features"], data["words"]),
            "used": data["used"],
            "counts": data["counts"],
            "class_count": data["class_counts"],
            "class_pseudocounts": data["class_pseudocounts"],
            "hyperparameters": Hyperparameters.restored(record["posterior"]),
            "temperature": record["posterior"]["temperature"],
        }


def fit_words(X: Any, y: Any, sample_weight: Any, options: NaiveBayesOptions, settings: Settings) -> WordsFit:
    (pseudocounts, temperature), frame = options.checked(), None if sparse.issparse(X) else document_frame(X)
    documents = Documents.of(X if frame is None else frame.drop(columns=roles(y, sample_weight), errors="ignore"))
    frame = pd.DataFrame(index=documents.index) if frame is None else frame
    (label, classes), weight = class_codes(y, frame), row_weights(sample_weight, frame)
    check_some_weight(weight.sum())
    order = labels.sort_order(classes)
    order = order[np.bincount(label, weight)[order] > 0]
    matrix, label, weight = (
        documents.counts[weight > 0],
        pd.Index(order).get_indexer(label[weight > 0]),
        weight[weight > 0],
    )
    used = np.unique(matrix.indices)
    if not len(used) or len(used) * len(order) > MOST_TABLE_CELLS:
        raise DataError(
            f"There are {len(used):,} words and {len(order):,} classes. It takes at least one word, and at most "
            f"{MOST_TABLE_CELLS:,} words x classes."
        )
    matrix, class_count = matrix[:, used], np.bincount(label, weight)
    counts = sparse.csr_array((weight, (label, np.arange(len(label))))) @ matrix
    values, run = options.learn(counts, ["words"], [documents.vocabulary.names[used]], settings)
    fit = WordsFit(
        run=run,
        settings=settings,
        features=documents.vocabulary.features,
        classes=classes[order].to_numpy(),
        class_prior=(class_count + pseudocounts) / (class_count + pseudocounts).sum(),
        vocabulary=documents.vocabulary,
        used=used,
        counts=counts,
        class_count=class_count,
        hyperparameters=values,
        class_pseudocounts=pseudocounts,
        temperature=1.0,
    )
    rows = np.sort(settings.rng(4).permutation(len(label))[: budgets.NAIVE_BAYES_HELD_OUT_ROWS.count_for(len(order))])
    removed = np.ones(len(rows)) if are_repeats(weight) else weight[rows]
    logs = _left_out(fit, matrix[rows], label[rows], removed)
    temperature = temperature or learn_temperature(*logs, label[rows], weight[rows])
    return replace(
        fit, temperature=temperature, held_out=tempered(*logs, label[rows], weight[rows], temperature, fit.class_index)
    )


def _left_out(fit: WordsFit, documents: sparse.csr_array, label: Array, removed: Array) -> tuple[Array, Array]:
    """The classes' log priors and log likelihoods for each document, with so much of its weight taken out."""
    cells, values = documents.tocoo(), fit.hyperparameters
    taken, length = removed[cells.row] * cells.data, removed * documents.sum(axis=1)
    # A word that no other document has would have been unknown.
    known = np.where(fit.counts.sum(axis=0)[cells.col] > taken * (1 + 1e-9), cells.data, 0)
    log_likelihood = sparse.csr_array((known, cells.coords), documents.shape) @ fit.log_table
    count = (fit.counts.toarray()[label[cells.row], cells.col] - taken).clip(0)
    total = (fit.counts.sum(axis=1)[label] - length).clip(0)[cells.row]
    own = updated(values.base.mean(axis=0)[cells.col], np.median(values.concentration, axis=0), count, total)[0]
    log_likelihood[np.arange(len(label)), label] = np.bincount(cells.row, known * np.log(own.clip(1e-300)), len(label))
    is_own = label[:, None] == np.arange(len(fit.classes))
    return np.log((fit.class_count + fit.class_pseudocounts - removed[:, None] * is_own).clip(1e-300)), log_likelihood
