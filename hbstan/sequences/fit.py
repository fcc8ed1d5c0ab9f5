"""Fit the n-gram model to sequences of tokens, and answer from the fit."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan import priors
from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError, check_whole, option
from hbstan.mcmc.draws import Variable
from hbstan.mcmc.fit import Fit
from hbstan.mcmc.sampling import Settings
from hbstan.saving.codec import Record
from hbstan.sequences.pitman_yor import fit_restaurants
from hbstan.sequences.restaurants import Restaurants, Tree
from hbstan.sequences.tokens import END, START, UNKNOWN, check_case, flattened, listed, spelt_out, unpadded
from hbstan.sequences.verdict import hyperparameters, settled
from hbstan.tables import labels
from hbstan.tables.schema import Schema

DEFAULT_DISCOUNT, DEFAULT_CONCENTRATION = priors.Beta(1, 1), priors.LogNormal(0, 3)
MOST_TOKENS_TIMES_ORDER = 60_000_000


@dataclass(frozen=True)
class NGramOptions:
    order: Any
    min_count: Any
    vocabulary: Any
    discount: Any
    concentration: Any


@dataclass(frozen=True, kw_only=True, eq=False)
class NGramFit(Fit):
    vocabulary: pd.Index
    restaurants: Restaurants
    left_out: float  # the mean log probability of a training token, given the others

    @property
    def orders(self) -> pd.Index:
        return pd.RangeIndex(1, len(self.restaurants.own) + 1, name="order")

    @property
    def reads_characters(self) -> bool:
        return all(isinstance(token, str) and len(token) == 1 for token in self.vocabulary[2:])

    def _read(self, sequences: Any, are_whole: bool = True) -> tuple[Array, Array]:
        """The n-grams, and each sequence's length."""
        tokens, lengths = flattened(listed(sequences), self.reads_characters)
        codes, seen = labels.required(tokens)
        if START not in self.vocabulary:  # a saved model may have learnt the markers as tokens
            codes, lengths = unpadded(codes, seen, lengths, are_whole)
        found = _in_vocabulary(self.vocabulary, seen)
        unknown = found == self.vocabulary.get_loc(UNKNOWN)
        check_case(seen, np.bincount(codes, minlength=len(seen)), unknown, self.vocabulary)
        return _grams(found[codes], lengths, len(self.orders), len(self.vocabulary)), lengths

    def log_probabilities(self, sequences: Any) -> tuple[Array, Array]:
        """Of every token and every end, and how many of those each sequence has."""
        grams, lengths = self._read(sequences)
        return np.log(self.restaurants.probability(grams)), lengths + 1

    def surprisal(self, sequences: Any) -> pd.DataFrame:
        grams, lengths = self._read(sequences)
        steps = lengths + 1
        position = np.arange(len(grams)) - np.repeat(np.cumsum(steps) - steps, steps)
        index = pd.MultiIndex.from_arrays(
            [np.repeat(np.arange(len(steps)), steps), position], names=["sequence", "position"]
        )
        bits = -np.log2(self.restaurants.probability(grams))
        return pd.DataFrame({"token": self.vocabulary.to_numpy()[grams[:, -1]], "surprisal": bits}, index)

    def context(self, tokens: Any) -> Array:
        return self._read([tokens], are_whole=False)[0][-1, :-1]

    def sample(self, n: int, start: Array, max_length: int, rng: np.random.Generator) -> list[list[Any]]:
        sequences = []
        for _ in range(check_whole("n", n)):
            history = list(start)
            for _ in range(check_whole("max_length", max_length)):
                cumulative = self.restaurants.distribution(
                    np.array(history[len(history) - len(start) :], dtype=int)
                ).cumsum()
                if not (token := np.searchsorted(cumulative, rng.random() * cumulative[-1])):
                    break
                history.append(token)
            sequences.append(self.vocabulary[history[len(start) :]].tolist())
        return sequences

    def variables(self) -> dict[str, Variable]:
        return hyperparameters(self.restaurants)

    @functools.cached_property
    def settled(self) -> pd.Series:
        return settled(self.restaurants, self.settings.chains)

    def population_table(self, interval: float) -> pd.DataFrame:
        table = super().population_table(interval)
        if self.run.diagnostics.ok:  # which must vouch for every number here; a failed fit warns instead
            table.loc[~self.settled.to_numpy()] = np.nan
        return table

    def fitted_to(self) -> str:
        return f"{self.restaurants.tokens:,} tokens, with a vocabulary of {len(self.vocabulary):,}"

    def checks(self) -> dict[str, pd.DataFrame]:
        scores = {"perplexity": np.exp(-self.left_out), "uniform guess": len(self.vocabulary)}
        return {"Approximate leave-one-out": pd.DataFrame([scores], ["training tokens"])}

    def schema(self) -> Schema:
        return Schema("sequences", characters=self.reads_characters)

    def stored(self) -> Record:
        seating = self.restaurants
        data = {
            "vocabulary": self.vocabulary,
            "tokens": seating.tokens,
            "contexts": seating.tree.contexts,
            "ngrams": seating.tree.cells,
        }
        posterior = {name: getattr(seating, name) for name in ("own", "backoff", "discount", "concentration")}
        return super().stored() | {"data": data, "posterior": posterior | {"left_out": self.left_out}}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data, size = record["data"], len(record["data"]["vocabulary"])
        tree = Tree(size + 1, data["contexts"], data["ngrams"])
        posterior = dict(record["posterior"])
        left_out = posterior.pop("left_out")
        return {
            "vocabulary": data["vocabulary"],
            "restaurants": Restaurants(tree, tokens=data["tokens"], vocabulary=size, **posterior),
            "left_out": left_out,
        }


def fit_ngrams(sequences: Any, options: NGramOptions, settings: Settings) -> NGramFit:
    order, sequences = check_whole("order", options.order), listed(sequences)
    tokens, lengths = flattened(sequences, spelt_out(sequences))
    if not len(tokens) or len(tokens) * order > MOST_TOKENS_TIMES_ORDER:
        raise DataError(
            f"There are {len(tokens):,} tokens; order {order} takes from 1 to {MOST_TOKENS_TIMES_ORDER // order:,}."
        )
    codes, seen = labels.required(tokens)
    codes, lengths = unpadded(codes, seen, lengths)
    if not len(codes):
        raise DataError("The sequences hold only start and end markers.")
    kept = seen[
        np.bincount(codes, minlength=len(seen)) >= check_whole(option("min_count", "min_count"), options.min_count)
    ]
    known = dict.fromkeys([END, UNKNOWN, *(kept if options.vocabulary is None else options.vocabulary)])
    known.pop(START, None)
    vocabulary = pd.Index(list(known), dtype=object, name="token", tupleize_cols=False)
    discount = _per_order("discount", options.discount, order, priors.Beta, lambda x: (x >= 0) & (x < 1))
    concentration = _per_order(
        "concentration", options.concentration, order, priors.PositivePrior, lambda x: (x > 0) & (x < np.inf)
    )
    grams = _grams(_in_vocabulary(vocabulary, seen)[codes], lengths, order, len(vocabulary))
    restaurants, run, left_out = fit_restaurants(grams, vocabulary, discount, concentration, settings)
    return NGramFit(run=run, settings=settings, vocabulary=vocabulary, restaurants=restaurants, left_out=left_out)


def _per_order(name: str, value: Any, order: int, family: type, allowed: Callable[[Array], Array]) -> Any:
    if isinstance(value, family) and not isinstance(value, priors.Pareto):
        return value
    values, default = np.asarray(value), DEFAULT_DISCOUNT if name == "discount" else DEFAULT_CONCENTRATION
    if values.dtype.kind not in "iuf" or values.shape not in ((), (order,)) or not allowed(values).all():
        raise OptionError(f"{name} takes a prior such as {default!r}, or one or {order} valid values, not {value!r}.")
    return np.broadcast_to(values.astype(float), order)


def _in_vocabulary(vocabulary: pd.Index, tokens: pd.Index) -> Array:
    found = vocabulary.get_indexer(tokens.astype(object))
    return np.where(found < 0, vocabulary.get_loc(UNKNOWN), found)


def _grams(codes: Array, lengths: Array, order: int, start_marker: int) -> Array:
    """A row for every token and every end: its context, padded with start markers, then itself."""
    padding, starts = order - 1, np.cumsum(lengths) - lengths
    stream = np.insert(codes, starts + lengths, 0)
    stream = np.insert(stream, np.repeat(starts + np.arange(len(lengths)), padding), start_marker)
    windows = np.lib.stride_tricks.sliding_window_view(stream.astype(np.int64), order)
    return windows[windows[:, -1] != start_marker]
