"""The hierarchical Pitman-Yor language model."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan import priors
from hbstan.aliases import Hyperparameter, Label, Seed, Sequences
from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError, check_whole
from hbstan.inference.pitman_yor import Restaurants, fit_restaurants
from hbstan.models.base import Model, Plots, described, fitting, result
from hbstan.posterior.draws import Variable, medians
from hbstan.posterior.sampling import seed_of
from hbstan.reports import plots
from hbstan.tables import labels
from hbstan.tables.sequences import END, START, UNKNOWN, check_case, flattened, listed, spelt_out, unpadded

DEFAULT_DISCOUNT, DEFAULT_CONCENTRATION = priors.Beta(1, 1), priors.LogNormal(0, 3)
MOST_TOKENS_TIMES_ORDER = 60_000_000


class NGramModel(Model):
    """Predicts each token from the `order - 1` before it (Teh 2006). Tokens can be words, clicks or bases.

    Each context's distribution is a Pitman-Yor draw around that of its shorter suffix. Every sequence ends with
    `"</s>"`, and any token outside the vocabulary is `"<unk>"`.

    Parameters
    ----------
    order
        3 is a trigram model.
    discount
        For each order: a `Beta` prior, `Beta(1, 1)` by default, or fixed values. 0 is the hierarchical Dirichlet.
    concentration
        For each order: a prior, `LogNormal(0, 3)` by default, or fixed values.
    min_count
        Rarer tokens become `"<unk>"` in training, which teaches the model where unknown tokens occur.
    vocabulary
        Instead, the tokens to keep.
    n_chains, n_draws, random_state
        Chains, the most sweeps to keep over all chains, and the seed.

    Attributes
    ----------
    vocabulary_
        The tokens that it predicts, starting with `"</s>"` and `"<unk>"`.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> model = hb.NGramModel(order=2, random_state=1).fit([["a", "cat"], ["a", "cat"], ["a", "dog"]])
    >>> model.predict_proba(["a"]).idxmax()
    'cat'
    """

    order: int
    discount: Any
    concentration: Any
    min_count: int
    vocabulary: Any
    vocabulary_: pd.Index
    restaurants_: Restaurants

    def __init__(
        self,
        *,
        order: int = 3,
        discount: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        min_count: int = 1,
        vocabulary: Iterable[Label] | None = None,
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.order = order
        self.discount = discount
        self.concentration = concentration
        self.min_count = min_count
        self.vocabulary = vocabulary
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    @fitting
    def fit(self, sequences: Sequences) -> Self:
        """Fit to sequences of tokens. A string of bases, such as `"GATTACA"`, is a sequence of characters.

        Parameters
        ----------
        sequences
            Lists of tokens.

        Returns
        -------
        self
            This model, fitted.
        """
        settings, order = self._start(), check_whole("order", self.order)
        sequences = listed(sequences)
        tokens, lengths = flattened(sequences, spelt_out(sequences))
        if not len(tokens) or len(tokens) * order > MOST_TOKENS_TIMES_ORDER:
            raise DataError(
                f"There are {len(tokens):,} tokens; order {order} takes from 1 to {MOST_TOKENS_TIMES_ORDER // order:,}."
            )
        codes, seen = labels.required(tokens)
        codes, lengths = unpadded(codes, seen, lengths)
        if not len(codes):
            raise DataError("The sequences hold only start and end markers.")
        kept = seen[np.bincount(codes, minlength=len(seen)) >= check_whole("min_count", self.min_count)]
        known = dict.fromkeys([END, UNKNOWN, *(kept if self.vocabulary is None else self.vocabulary)])
        known.pop(START, None)
        self.vocabulary_ = pd.Index(list(known), dtype=object, name="token", tupleize_cols=False)
        discount = self._per_order(
            "discount", DEFAULT_DISCOUNT, priors.Beta, lambda values: (values >= 0) & (values < 1)
        )
        concentration = self._per_order(
            "concentration",
            DEFAULT_CONCENTRATION,
            priors.PositivePrior,
            lambda values: (values > 0) & (values < np.inf),
        )
        grams = self._grams(self._in_vocabulary(seen)[codes], lengths)
        self.restaurants_, self.run_ = fit_restaurants(grams, len(self.vocabulary_), discount, concentration, settings)
        return self

    def _per_order(self, name: str, default: priors.Prior, family: type, allowed: Any) -> Any:
        value = default if getattr(self, name) is None else getattr(self, name)
        if isinstance(value, family) and not isinstance(value, priors.Pareto):
            return value
        values = np.asarray(value)
        if values.dtype.kind not in "iuf" or values.shape not in ((), (self.order,)) or not allowed(values).all():
            raise OptionError(
                f"{name} takes a prior such as {default!r}, or one or {self.order} valid values, not {value!r}."
            )
        return np.broadcast_to(values.astype(float), self.order)

    def _reads_characters(self) -> bool:
        return all(isinstance(token, str) and len(token) == 1 for token in self.vocabulary_[2:])

    def _in_vocabulary(self, tokens: pd.Index) -> Array:
        found = self.vocabulary_.get_indexer(tokens.astype(object))
        return np.where(found < 0, self.vocabulary_.get_loc(UNKNOWN), found)

    def _read(self, sequences: Any, are_whole: bool = True) -> tuple[Array, Array]:
        """The tokens' places in the vocabulary, and each sequence's length."""
        tokens, lengths = flattened(listed(sequences), self._reads_characters())
        codes, seen = labels.required(tokens)
        if START not in self.vocabulary_:  # a saved model may have learnt the markers as tokens
            codes, lengths = unpadded(codes, seen, lengths, are_whole)
        found = self._in_vocabulary(seen)
        unknown = found == self.vocabulary_.get_loc(UNKNOWN)
        check_case(seen, np.bincount(codes, minlength=len(seen)), unknown, self.vocabulary_)
        return found[codes], lengths

    def _grams(self, codes: Array, lengths: Array) -> Array:
        """A row for every token and every end: its context, padded with start markers, then itself."""
        padding, starts = self.order - 1, np.cumsum(lengths) - lengths
        stream = np.insert(codes, starts + lengths, 0)
        stream = np.insert(stream, np.repeat(starts + np.arange(len(lengths)), padding), len(self.vocabulary_))
        windows = np.lib.stride_tricks.sliding_window_view(stream.astype(np.int64), self.order)
        return windows[windows[:, -1] != len(self.vocabulary_)]

    def _log_probabilities(self, sequences: Any) -> tuple[Array, Array]:
        codes, lengths = self._read(sequences)
        return np.log(self.restaurants_.probability(self._grams(codes, lengths))), lengths + 1

    @result
    def predict_proba(self, context: Iterable[Label] = ()) -> pd.Series:
        """The probability of every token coming next in a sequence that so far is `context`.

        Parameters
        ----------
        context
            The tokens so far.

        Returns
        -------
        Series
            By token; it sums to 1.
        """
        last = self._grams(*self._read([context], are_whole=False))[-1, :-1]
        return pd.Series(self.restaurants_.distribution(last), self.vocabulary_, name="probability")

    @result
    def log_probability(self, sequences: Sequences) -> pd.Series:
        """The log probability of each whole sequence, its end included.

        Parameters
        ----------
        sequences
            Lists of tokens.

        Returns
        -------
        Series
            One value per sequence.
        """
        logs, lengths = self._log_probabilities(sequences)
        return pd.Series(np.add.reduceat(logs, np.cumsum(lengths) - lengths), name="log_probability").rename_axis(
            "sequence"
        )

    @result
    def perplexity(self, sequences: Sequences) -> float:
        """Per token, counting each sequence's end as one.

        Parameters
        ----------
        sequences
            Lists of tokens.

        Returns
        -------
        float
            The size of vocabulary over which a uniform guess would do as well.
        """
        return float(np.exp(-self._log_probabilities(sequences)[0].mean()))

    @result
    def sample(
        self, n: int = 1, *, context: Iterable[Label] = (), max_length: int = 100, random_state: Seed | None = None
    ) -> list[list[Any]]:
        """Generate `n` continuations of `context`, each up to its end or to `max_length` tokens.

        Parameters
        ----------
        n
            How many to generate.
        context
            The tokens so far.
        max_length
            The most tokens in each.
        random_state
            The seed.

        Returns
        -------
        list
            Lists of tokens, without the context or the end.
        """
        rng = np.random.default_rng(seed_of(random_state))
        start = self._grams(*self._read([context], are_whole=False))[-1, :-1]
        sequences = []
        for _ in range(check_whole("n", n)):
            history = list(start)
            for _ in range(check_whole("max_length", max_length)):
                cumulative = self.restaurants_.distribution(
                    np.array(history[len(history) - len(start) :], dtype=int)
                ).cumsum()
                if not (token := np.searchsorted(cumulative, rng.random() * cumulative[-1])):
                    break
                history.append(token)
            sequences.append(self.vocabulary_[history[len(start) :]].tolist())
        return sequences

    @result
    def summary(self, *, interval: float = 0.95) -> pd.DataFrame:
        """For each order: its `contexts` and `ngrams`, and its median discount and concentration with intervals.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per order.
        """
        tree, index = self.restaurants_.tree, self._orders()
        table = pd.DataFrame({"contexts": list(map(len, tree.contexts)), "ngrams": list(map(len, tree.cells))}, index)
        for name, variable in self._variables().items():
            table[[name, f"{name}_lower", f"{name}_upper"]] = medians(variable.values, index, interval)
        return table

    def _orders(self) -> pd.Index:
        return pd.RangeIndex(1, self.order + 1, name="order")

    def _variables(self) -> dict[str, Variable]:
        return {
            name: Variable(getattr(self.restaurants_, name), {"order": self._orders()})
            for name in ("discount", "concentration")
        }

    def _priors(self) -> dict[str, str]:
        return {
            "discount": described(DEFAULT_DISCOUNT if self.discount is None else self.discount),
            "concentration": described(DEFAULT_CONCENTRATION if self.concentration is None else self.concentration),
        }

    def _fitted_to(self) -> str:
        return f"{self.restaurants_.tokens:,} tokens, with a vocabulary of {len(self.vocabulary_):,}"

    def _findings(self) -> dict[str, pd.DataFrame]:
        return {
            "Orders": self.summary()[["contexts", "ngrams"]],
            "Population": self.population(),
            "Likeliest first tokens": self.predict_proba().nlargest(15).to_frame(),
        }

    def _checks(self) -> dict[str, pd.DataFrame]:
        scores = {"perplexity": np.exp(-self.run_.stats["lp"].mean()), "uniform guess": len(self.vocabulary_)}
        return {"Approximate leave-one-out": pd.DataFrame([scores], ["training tokens"])}

    def _plots(self) -> Plots:
        tables = {name: medians(variable.values, self._orders(), 0.95) for name, variable in self._variables().items()}
        return {
            "discount": lambda ax: plots.intervals(tables["discount"], "Discount", ax=ax),
            "concentration": lambda ax: plots.intervals(tables["concentration"], "Concentration", log=True, ax=ax),
        }
