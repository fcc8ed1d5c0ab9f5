"""The hierarchical Pitman-Yor language model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan.aliases import Hyperparameter, Label, Seed, Sequences
from hbstan.mcmc.draws import medians
from hbstan.mcmc.sampling import seed_of
from hbstan.models.base import Model, result
from hbstan.paths import PathLike
from hbstan.priors import described
from hbstan.reports import plots
from hbstan.reports.findings import Findings
from hbstan.reports.findings.sequences import of_ngrams
from hbstan.reports.plot_sets import Plots
from hbstan.sequences.arpa import write_arpa
from hbstan.sequences.fit import DEFAULT_CONCENTRATION, DEFAULT_DISCOUNT, NGramFit, NGramOptions, fit_ngrams


class NGramModel(Model[NGramFit]):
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
        Chains, the most sweeps to keep over all chains, and the seed. A large corpus keeps a share of `n_draws`.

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

    _fit_type = NGramFit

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
        options = NGramOptions(self.order, self.min_count, self.vocabulary, **self._hyperparameters())
        return self._keep(fit_ngrams(sequences, options, self._settings()))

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
        return pd.Series(
            self._fit.restaurants.distribution(self._fit.context(context)), self.vocabulary_, name="probability"
        )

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
        logs, lengths = self._fit.log_probabilities(sequences)
        totals = np.add.reduceat(logs, np.cumsum(lengths) - lengths)
        return pd.Series(totals, name="log_probability").rename_axis("sequence")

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
        return float(np.exp(-self._fit.log_probabilities(sequences)[0].mean()))

    @result
    def surprisal(self, sequences: Sequences) -> pd.DataFrame:
        """How unexpected each token is after those before it, in bits: minus the base-2 log of its probability.

        Parameters
        ----------
        sequences
            Lists of tokens.

        Returns
        -------
        DataFrame
            A row for each token and each end, by `sequence` and `position` from 0: the `token` as the model read it,
            so `"<unk>"` if it is outside the vocabulary, and its `surprisal`.

        Examples
        --------
        >>> import hbstan as hb
        >>> model = hb.NGramModel(order=2, random_state=1).fit([["a", "cat"], ["a", "cat"], ["a", "dog"]])
        >>> model.surprisal([["a", "yak"]]).nlargest(1, "surprisal")["token"].item()
        '<unk>'
        """
        return self._fit.surprisal(sequences)

    @result
    def to_arpa(self, path: PathLike) -> Path:
        """Write the model as an ARPA file, from which KenLM and other tools give the same probabilities.

        Parameters
        ----------
        path
            The file to write. A `DataError` names any token that the format cannot hold, such as a space.

        Returns
        -------
        Path
            The file's path.

        Examples
        --------
        >>> import tempfile
        >>> import hbstan as hb
        >>> model = hb.NGramModel(order=2, random_state=1).fit([["a", "cat"], ["a", "cat"], ["a", "dog"]])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.to_arpa(f"{folder}/pets.arpa").read_text().splitlines()[1:3]
        ['ngram 1=6', 'ngram 2=5']
        """
        write_arpa(path, self._fit.restaurants, self.vocabulary_)
        return Path(path)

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
        return self._fit.sample(n, self._fit.context(context), max_length, np.random.default_rng(seed_of(random_state)))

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
            A row per order. Where `settled` is False, the chains have not placed that order's discount or
            concentration to a tenth of its sd, so read them as rough. The predictions are checked by themselves.
        """
        tree, index = self._fit.restaurants.tree, self._fit.orders
        table = pd.DataFrame({"contexts": list(map(len, tree.contexts)), "ngrams": list(map(len, tree.cells))}, index)
        for name, variable in self._fit.variables().items():
            table[[name, f"{name}_lower", f"{name}_upper"]] = medians(variable.values, index, interval)
        return table.assign(settled=self._fit.settled.to_numpy().reshape(2, -1).all(axis=0))

    @property
    def vocabulary_(self) -> pd.Index:
        return self._fit.vocabulary

    def _hyperparameters(self) -> dict[str, Any]:
        return {
            "discount": DEFAULT_DISCOUNT if self.discount is None else self.discount,
            "concentration": DEFAULT_CONCENTRATION if self.concentration is None else self.concentration,
        }

    def _priors(self) -> dict[str, str]:
        return {name: described(value) for name, value in self._hyperparameters().items()}

    def _findings(self) -> Findings:
        [scores] = self._fit.checked.values()
        return of_ngrams(scores.iloc[0], self.predict_proba(), len(self._fit.orders))

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Likeliest first tokens": self.predict_proba().nlargest(15).to_frame(),
            "Orders": self.summary()[["contexts", "ngrams", "settled"]],
            "Population": self.population(),
        }

    def _plots(self) -> Plots:
        tables = {
            name: medians(variable.values, self._fit.orders, 0.95) for name, variable in self._fit.variables().items()
        }
        return {
            "discount": lambda ax: plots.intervals(tables["discount"], "Discount", sort=False, ax=ax),
            "concentration": lambda ax: plots.intervals(
                tables["concentration"], "Concentration", log=True, sort=False, ax=ax
            ),
        }
