"""Categorical naive Bayes, with its smoothing and its temperature learnt."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import log_softmax, rel_entr, softmax

from hbstan import budgets
from hbstan.aliases import Hyperparameter, Label, Labels, PerLabel, PerRow, Seed, Table, Tables
from hbstan.analysis.distributions import Distributions
from hbstan.analysis.held_out import HeldOut, learn_temperature
from hbstan.arrays import Array, blocks, evenly, quantiles
from hbstan.errors import OptionError, check_between, check_choice, check_whole
from hbstan.inference import plain
from hbstan.models.base import Plots, fitting, result
from hbstan.models.classifier import Classifier
from hbstan.models.feature_tables import FeatureTables
from hbstan.posterior.draws import tails
from hbstan.posterior.sampling import seed_of
from hbstan.tables import labels
from hbstan.tables.chunks import remembering


class NaiveBayes(Classifier, FeatureTables):
    """Naive Bayes on a table as it is: text, categories, booleans, integers, missing values.

    Each class's distribution over a feature's levels is drawn from that feature's Dirichlet(concentration x base).
    A missing value, or a level that training did not see, leaves its feature out for that row.

    Parameters
    ----------
    base, concentration
        Priors or fixed values, for each feature separately; as for `DirichletMultinomial`.
    pseudocounts
        Instead, fixed smoothing: 1 is add-one. Nothing is then sampled.
    class_pseudocounts
        Added to each class's count.
    temperature
        Divides the log likelihood. `"learn"` fits it to leave-one-out predictions; 1 is the pure model.
    estimate
        `"posterior"`, or for comparison `"map"` or `"ml"` tables, for which no temperature is learnt.
    levels
        `{feature: possible values}`, for features with values that training may lack.
    bins
        How many quantile bins a column of measurements is cut into. None keeps every value as a level.
    method
        `"nuts"`, `"empirical_bayes"`, or `"auto"`: NUTS, except that very many levels get the posterior mode.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    classes_
        The classes, in the order of `predict_proba`'s columns.
    class_prior_
        Their proportions in training.
    features_, n_features_in_
        The features' names, and their number.
    held_out_
        The `scores`, `reliability` and `confusion` of held-out predictions.
    class_count_
        Each class's weight in training.
    temperature_
        What the log likelihood is divided by.
    feature_log_prob_
        For each feature, classes x levels of log probabilities.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> votes = hb.example("house_votes")
    >>> model = hb.NaiveBayes(random_state=1).fit(votes, "party")
    >>> model.predict(votes.head(3)).tolist()
    ['republican', 'republican', 'republican']
    """

    class_pseudocounts: float
    temperature: Any
    estimate: str
    temperature_: float

    def __init__(
        self,
        *,
        base: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        pseudocounts: PerLabel | None = None,
        class_pseudocounts: float = 1.0,
        temperature: float | str = "learn",
        estimate: str = "posterior",
        levels: dict[Any, Any] | None = None,
        bins: int | None = 10,
        method: str = "auto",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.base = base
        self.concentration = concentration
        self.pseudocounts = pseudocounts
        self.class_pseudocounts = class_pseudocounts
        self.temperature = temperature
        self.estimate = estimate
        self.levels = levels
        self.bins = bins
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    @fitting
    def fit(self, X: Tables, y: PerRow, sample_weight: PerRow | None = None) -> Self:
        """Fit to a table, an array, a Dask DataFrame or an iterator of tables.

        Parameters
        ----------
        X
            Rows x features.
        y
            Each row's class, or the name of that column of `X`.
        sample_weight
            How many rows each stands for, or the name of that column of `X`.

        Returns
        -------
        self
            This model, fitted.
        """
        return self._fit(X, y, sample_weight, first=True)

    @fitting
    def partial_fit(
        self, X: Tables, y: PerRow, classes: Labels | None = None, sample_weight: PerRow | None = None
    ) -> Self:
        """Add rows and learn the smoothing again, keeping the temperature.

        Bins are cut again only if the new rows are spread unlike the old. New classes and levels are taken as they
        come.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.
        y
            Each row's class, or the name of that column of `X`.
        classes
            Classes to give a column to, even if they have not come yet.
        sample_weight
            How many rows each stands for, or the name of that column of `X`.

        Returns
        -------
        self
            This model, fitted.
        """
        return self._fit(X, y, sample_weight, not self._is_fitted(), classes)

    def _fit(self, X: Any, y: Any, sample_weight: Any, first: bool, classes: Any = None) -> Self:
        check_choice("estimate", self.estimate, ("posterior", "map", "ml"))
        data, y, sample_weight = self._open(X, y, sample_weight, first)
        data, again = remembering(data, int(budgets.NAIVE_BAYES_HELD_OUT_ROWS.most))
        self._count(data, y, sample_weight, first, classes)
        self.classes_ = self.class_tally_.groups.to_numpy()
        self.class_count_ = self.class_tally_.counts.toarray()[:, 0]
        smoothed = self.class_count_ + (
            self.class_pseudocounts and check_between("class_pseudocounts", self.class_pseudocounts)
        )
        self.class_prior_ = smoothed / smoothed.sum()
        self._calibrate(self._learn_tables(self.estimate), again(), y, sample_weight, first)
        self.training_data_ = None
        if first and isinstance(data, pd.DataFrame):
            self._keep_rows(data, y, sample_weight)
        return self

    def _calibrate(self, distributions: Distributions, data: Any, y: Any, sample_weight: Any, first: bool) -> None:
        """Leaving a row out only takes one count from its own class, so its prediction has a closed form."""
        if self.temperature != "learn":
            self.temperature_ = check_between('temperature, unless it is "learn",', self.temperature)
        unit = min(1.0, distributions.counts.data.min(initial=1))
        without = self._by_feature(distributions.thinned(budgets.SHARE_MEANS.count_for(len(distributions))).means(unit))
        own_tables = _log_tables(without)
        tables = _log_tables(self._by_feature(distributions.estimates("posterior")))
        most = budgets.NAIVE_BAYES_HELD_OUT_ROWS.count_for(self.n_features_in_ * len(self.classes_))
        share = 1.0 if isinstance(data, pd.DataFrame) else most / self.class_count_.sum()

        def held_out(frame: pd.DataFrame, classes: tuple[Array, pd.Index], weight: Array) -> Array:
            wanted = min(most, int(np.ceil(share * weight.sum()))) if share < 1 else most
            rows = np.sort(np.random.default_rng(0).choice(len(frame), min(wanted, len(frame)), replace=False))
            label = labels.find(self._classes(), classes[1])[classes[0][rows]]
            log_likelihood, own = np.zeros((len(rows), len(self.classes_))), np.zeros(len(rows))
            for codes, table, own_table in zip(self._codes(frame.iloc[rows]), tables, own_tables):
                log_likelihood += table.take(codes, axis=0)
                own += own_table[codes, label]
            log_likelihood[np.arange(len(rows)), label] = own
            return np.column_stack([label, weight[rows], log_likelihood])

        rows = self._reduce(data, y, sample_weight, held_out, np.vstack)
        label, weight, log_likelihood = rows[:, 0].astype(int), rows[:, 1], rows[:, 2:]
        truth = label[:, None] == np.arange(len(self.classes_))
        log_prior = np.log((self.class_count_ + self.class_pseudocounts - unit * truth).clip(1e-300))
        if self.temperature == "learn" and first:
            learns = self.estimate == "posterior" and len(rows)
            self.temperature_ = learn_temperature(log_prior, log_likelihood, label, weight) if learns else 1.0
        if len(rows):
            probability = softmax(log_prior + log_likelihood / self.temperature_, axis=1)
            self.held_out_ = HeldOut.of(probability, truth * weight[:, None], self._classes(), "leave-one-out")

    @property
    def feature_log_prob_(self) -> list[Array]:
        """For each feature, classes x levels of log probabilities, as in scikit-learn's `CategoricalNB`."""
        return [table[:-1].T for table in _log_tables(self.tables_)]

    def _terms(self, frame: pd.DataFrame, tables: list[Array]) -> Iterator[Array]:
        return (table.take(codes, axis=0) for codes, table in zip(self._codes(frame), _log_tables(tables)))

    def _log_proba(self, frame: pd.DataFrame, plug_in: bool = False) -> Array:
        tables = self._by_feature(self._distributions().estimates("ml")) if plug_in else self.tables_
        total = np.zeros((len(frame), len(self.classes_)))
        for term in self._terms(frame, tables):
            total += term
        return log_softmax(np.log(self.class_prior_.clip(1e-300)) + total / self.temperature_, axis=1)

    def _bounds(self, frame: pd.DataFrame, interval: float) -> Array:
        if self.estimate != "posterior":
            raise OptionError('Intervals need estimate="posterior".')
        distributions, rng = self._distributions(), self._settings().rng(1)
        size = budgets.NAIVE_BAYES_INTERVALS.count_for(np.prod(distributions.counts.shape))
        draws = np.resize(evenly(len(self.hyperparameters_), size), size)
        drawn = np.stack(
            [distributions.taken(np.array([row])).draw(rng, draws) for row in range(len(distributions))], axis=1
        )
        tables, codes = _log_tables(self._by_feature(drawn)), list(self._codes(frame))
        log_prior = np.log(rng.dirichlet(self.class_count_ + self.class_pseudocounts, size).clip(1e-300)).T
        bounds = np.empty((2, len(frame), len(self.classes_)))
        for block in blocks(len(frame), log_prior.size):
            total = sum(table[each[block]] for table, each in zip(tables, codes))
            bounds[:, block] = quantiles(softmax(log_prior + total / self.temperature_, axis=1), tails(interval))
        return bounds

    @result
    def contributions(self, X: Table) -> pd.DataFrame:
        """Each feature's evidence for each class, with columns (feature, class), after `(class prior)`.

        Terms are centred over the classes, and the softmax of their sum is `predict_proba`.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.

        Returns
        -------
        DataFrame
            A row per row of `X`.
        """
        frame = self._rows(X)
        terms = [np.tile(np.log(self.class_prior_.clip(1e-300)), (len(frame), 1))]
        terms += [term / self.temperature_ for term in self._terms(frame, self.tables_)]
        columns = pd.MultiIndex.from_product(
            [["(class prior)", *self.features_], self._classes()], names=["feature", "class"]
        )
        return pd.DataFrame(
            np.hstack([term - term.mean(axis=1, keepdims=True) for term in terms]), frame.index, columns
        )

    @result
    def sample(self, n: int = 1, *, label: Label | None = None, random_state: Seed | None = None) -> pd.DataFrame:
        """Generate `n` rows from the class `label`, or from random classes. The index holds each row's class.

        Parameters
        ----------
        n
            How many to generate.
        label
            The class of them all.
        random_state
            The seed.

        Returns
        -------
        DataFrame
            Rows x features. A binned feature's values are its bins.
        """
        rng = np.random.default_rng(seed_of(random_state))
        classes = rng.choice(len(self.classes_), check_whole("n", n), p=self.class_prior_)
        if label is not None:
            classes[:] = labels.position_of(self._classes(), label, "class")
        return self._rows_from(classes, rng).set_axis(self._classes()[classes])

    @result
    def summary(self, *, interval: float = 0.95) -> pd.DataFrame:
        """For each feature: its `levels`, whether it is `binned`, its `concentration`, and its `information`.

        `information` is how many bits the feature alone gives about the class.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per feature.
        """
        bits = [
            self.class_prior_ @ rel_entr(table, self.class_prior_ @ table).sum(axis=1) / np.log(2)
            for table in self.tables_
        ]
        return self._feature_summary(interval).assign(information=bits)

    def _plain_program(self) -> plain.PlainProgram:
        prior = self._hyperprior(self._levels())
        return plain.naive_bayes(self._distributions().counts, prior, self.class_count_, self.class_pseudocounts)

    def _priors(self) -> dict[str, str]:
        tables = {"tables": "maximum likelihood"} if self.estimate == "ml" else super()._priors()
        return tables | {"temperature": f"{self.temperature_:.3g}" if self._is_fitted() else str(self.temperature)}

    def _plots(self) -> Plots:
        return super()._plots() | self._held_out_plots()


def _log_tables(tables: list[Array]) -> list[Array]:
    """With levels first, and a last level of zeros, which the code -1 finds."""
    return [np.concatenate([np.log(table.T.clip(1e-300)), np.zeros((1, *table.T.shape[1:]))]) for table in tables]
