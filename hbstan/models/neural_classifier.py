"""A classifier with one hidden layer, for one label or many."""

from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan.aliases import Labels, PerLabel, PerRow, Seed, Table, Tables
from hbstan.arrays import Array
from hbstan.classification.encoded import EncodedRows
from hbstan.errors import OptionError
from hbstan.mcmc.draws import means
from hbstan.models.base import result
from hbstan.models.classifier import Classifier
from hbstan.networks.density import HYPERPRIORS
from hbstan.networks.fit import UNSUITABLE_START, NetworkFit, fit_network
from hbstan.priors import HalfNormal, described
from hbstan.reports import plot_sets
from hbstan.reports.findings import Findings
from hbstan.reports.findings.classifiers import of_classifier, strongest_inputs
from hbstan.reports.plot_sets import Plots
from hbstan.tables import frames


class NeuralClassifier(Classifier[NetworkFit]):
    """One tanh hidden layer beside a linear part, under a softmax or, for many labels, independent sigmoids.

    The scale of each part and the relevance of each feature are learnt, so it shrinks to a linear model, or to the base
    rate, where the data ask for no more.

    Parameters
    ----------
    hidden
        The number of hidden units.
    scale
        The prior sd of a hidden unit's input. By default it is learnt.
    start_from
        A fitted `NeuralClassifier`, for either task on the same features, whose hidden layer starts this fit.
    categorical
        Numeric columns that hold labels.
    method
        `"auto"` or `"ensemble"`: eight networks that each explore part of the posterior, checked on held-out rows.
        `"nuts"` samples it exactly, for small data. `"last_layer"` is quickest, but its intervals are too narrow.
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
    many_labels_
        Whether `y` had a 0/1 column per label.
    scale_
        The scale that was used, or its posterior median.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> model = hb.NeuralClassifier(hidden=4, random_state=1).fit(corners * 10, [0, 1, 1, 0] * 10)
    >>> model.predict(corners).tolist()
    [0, 1, 1, 0]
    """

    _fit_type = NetworkFit

    def __init__(
        self,
        *,
        hidden: int = 16,
        scale: float | None = None,
        start_from: NeuralClassifier | None = None,
        categorical: Labels | None = None,
        method: str = "auto",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.hidden = hidden
        self.scale = scale
        self.start_from = start_from
        self.categorical = categorical
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """Cloning would otherwise unfit `start_from`."""
        return type(self)(**self._options())

    def fit(self, X: Table, y: PerRow, sample_weight: PerRow | None = None) -> Self:
        """Fit to a table or an array. Duplicate rows are merged.

        Parameters
        ----------
        X
            Rows x features.
        y
            Labels, the name of a column of `X`, or a table with a 0/1 column per label.
        sample_weight
            How many rows each stands for, or the name of that column of `X`.

        Returns
        -------
        self
            This model, fitted.
        """
        other = self.start_from
        if other is not None and (not isinstance(other, NeuralClassifier) or other._fitted is None):
            raise OptionError(UNSUITABLE_START)
        rows = EncodedRows.of(X, y, sample_weight, frames.names_of(self.categorical), tables_hold_labels=True)
        start = None if other is None else other._fit
        return self._keep(fit_network(rows, self.hidden, self.scale, start, self.method, self._settings()))

    @result
    def predict(self, X: Tables, *, class_prior: PerLabel | None = None) -> Array:
        """The most probable class of each row or, with many labels, rows x labels of 0 and 1.

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.
        class_prior
            The classes' proportions in deployment, where they differ from training's.

        Returns
        -------
        ndarray
            One label per row, or rows x labels.
        """
        if not self.many_labels_:
            return super().predict(X, class_prior=class_prior)
        return (self.predict_proba(X, class_prior=class_prior) > 0.5).astype(int)

    @result
    def summary(self, *, interval: float = 0.95) -> pd.DataFrame:
        """Each input's `strength`: the root mean square of its standardised weights into the hidden layer.

        Single weights mean nothing, as hidden units can swap places and signs.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per input: `strength`, `sd`, `lower` and `upper`.
        """
        inputs = pd.Index(self._fit.inputs.names(), name="input")
        return means(self._fit.strengths(), inputs, interval).rename(columns={"mean": "strength"})

    @result
    def draws(self, X: Table) -> pd.DataFrame:
        """Posterior draws of each row's probabilities, as draws x (row, class).

        Parameters
        ----------
        X
            Rows x features. Named columns are matched by name.

        Returns
        -------
        DataFrame
            A row per draw.
        """
        return self._fit.probability_draws(X)

    @property
    def many_labels_(self) -> bool:
        return self._fit.many_labels

    @property
    def scale_(self) -> float:
        return float(np.median(self._fit.scales[:, 0]))

    def _priors(self) -> dict[str, str]:
        if self.method == "last_layer":
            scale = getattr(self, "scale_", self.scale) or "scale"
            return {
                "hidden weights": f"Normal(0, {scale} / sqrt(inputs))",
                "output weights": f"Normal(0, 3 * {scale} / sqrt({self.hidden}))",
            }
        scales = {name: described(HalfNormal(sd)) for name, sd in HYPERPRIORS.items()}
        return {
            "hidden weights": "Normal(0, scale * relevance)",
            "direct weights": "Normal(0, direct scale * direct relevance)",
            "output weights": f"Normal(0, output scale / sqrt({self.hidden}))",
            **scales,
            **({} if self.scale is None else {"scale": described(self.scale)}),
        }

    def _findings(self) -> Findings:
        return of_classifier(self._fit, strongest_inputs(self.summary()))

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"Strength of each input": self.summary().sort_values("strength", ascending=False)}

    def _plots(self) -> Plots:
        return plot_sets.of_held_out(self._fit)
