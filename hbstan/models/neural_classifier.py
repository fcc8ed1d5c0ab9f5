"""A classifier with one hidden layer, for one label or many."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from hbstan import budgets
from hbstan.aliases import Labels, PerLabel, PerRow, Seed, Table, Tables
from hbstan.analysis.held_out import HeldOut
from hbstan.arrays import Array, blocks, evenly
from hbstan.errors import DataError, OptionError, check_between, check_choice, check_whole
from hbstan.inference.last_layer import fit_last_layer
from hbstan.inference.network import Network, Task, sample_network
from hbstan.models.base import Plots, fitting, result
from hbstan.models.logit_classifier import LogitClassifier, row_blocks
from hbstan.posterior.draws import Variable, means
from hbstan.tables import frames

NUTS_SCALE = 1.5
MOST_WEIGHTS = 200_000


class NeuralClassifier(LogitClassifier):
    """One tanh hidden layer under a softmax, or under independent sigmoids when `y` has a 0/1 column per label.

    Parameters
    ----------
    hidden
        The number of hidden units.
    scale
        The prior sd of a hidden unit's input. By default 1.5 for NUTS, and chosen on held-out rows otherwise.
    start_from
        A fitted `NeuralClassifier`, for either task on the same features, whose hidden layer starts this fit.
    categorical
        Numeric columns that hold labels.
    method
        `"nuts"` samples every weight. `"last_layer"` fits the hidden layer at its mode, under the posterior of a
        `SoftmaxRegression`. `"auto"` chooses by size.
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
        The scale that was used.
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

    hidden: int
    scale: float | None
    start_from: Any
    method: str
    draws_: Network

    def __init__(
        self,
        *,
        hidden: int = 16,
        scale: float | None = None,
        start_from: "NeuralClassifier | None" = None,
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

    @fitting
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
        check_choice("method", self.method, ("auto", "nuts", "last_layer"))
        settings, scale = self._start(), None if self.scale is None else check_between("scale", self.scale)
        frame, counts, total = self._read(X, y, sample_weight, [])
        hidden = check_whole("hidden", self.hidden)
        weights = hidden * (self.encoding_.width() + counts.shape[1])
        if weights > MOST_WEIGHTS:
            raise self.encoding_.too_large(
                f"The network would have {weights:,} weights; the limit is {MOST_WEIGHTS:,}."
            )
        task = Task(self.encoding_.design(frame), counts, total, self.many_labels_, hidden)
        cost = len(frame) * (weights + 40 * task.hidden)
        small = cost <= budgets.NETWORK_NUTS_MULTIPLY_ADDS and weights <= budgets.NETWORK_NUTS_WEIGHTS
        if self.method == "nuts" or (self.method == "auto" and small):
            self.scale_ = scale or NUTS_SCALE
            self.draws_, self.run_ = sample_network(task, self.scale_, self._first_layer(), settings)
            rows = evenly(len(frame), budgets.MANY_LABELS_HELD_OUT_ROWS)
            self.held_out_ = (
                self._left_out_labels(task.taken(rows))
                if self.many_labels_
                else self._left_out(frame, counts, self.draws_.thinned(budgets.INTERVAL_DRAWS))
            )
        else:
            self.draws_, self.run_, self.scale_, (rows, chance) = fit_last_layer(
                task, scale, self._first_layer(), settings
            )
            self.held_out_ = self._scored(chance, task.taken(rows), "a held-out tenth")
        self.predictive_ = self.draws_.thinned(
            budgets.PREDICTIVE_DRAWS if len(self.draws_.input) == 1 else 4 * budgets.PREDICTIVE_DRAWS
        )
        probe = task.taken(evenly(len(frame), 10)).probabilities(self.draws_)
        self.probes_ = probe.transpose(2, 0, 1)
        return self

    def _target(self, y: Any, frame: pd.DataFrame) -> tuple[Array, pd.Index]:
        target, classes = super()._target(y, frame)
        self.many_labels_ = target.dtype != bool
        for name, column in zip(classes, target.T if self.many_labels_ else ()):
            if (column > 1).any():
                frames.refuse(
                    pd.Series(column, frame.index, name=name),
                    column > 1,
                    "is not 0 or 1, as each of many labels must be.",
                )
        return target, classes

    def _row_sizes(self, target: Array) -> Array:
        return np.ones(len(target))

    def _used_classes(self, counts: Array, target: Array) -> Array:
        if not self.many_labels_:
            return super()._used_classes(counts, target)
        if (np.ptp(target, axis=0) == 0).any():
            raise DataError(f"Column {np.argmin(np.ptp(target, axis=0)) + 1} of y never varies. Leave that label out.")
        return np.ones(counts.shape[1], dtype=bool)

    def _first_layer(self) -> Array | None:
        """The other model's hidden layer, for this one's standardisation."""
        other = self.start_from
        if other is None:
            return None
        if (
            not isinstance(other, NeuralClassifier)
            or not other._is_fitted()
            or (other.encoding_.terms(), other.hidden) != (self.encoding_.terms(), self.hidden)
        ):
            raise OptionError("start_from needs a fitted NeuralClassifier with the same features, levels and hidden=.")
        layer, ours, theirs = other.draws_.input[-1].copy(), self.encoding_, other.encoding_
        numeric = slice(1, 1 + len(ours.numeric))
        layer[numeric] /= theirs.spread[:, None]
        layer[0] += (ours.centre - theirs.centre) @ layer[numeric]
        layer[numeric] *= np.nan_to_num(ours.spread, posinf=0)[:, None]
        return layer

    def _logits(self, frame: pd.DataFrame, draws: Network, dtype: Any) -> Iterator[Array]:
        draws = Network(draws.input.astype(dtype), draws.output.astype(dtype))
        width = max(len(draws.input) * self.hidden, len(draws.output) * len(self.classes_))
        for piece in row_blocks(frame, draws.input.shape[1]):
            design = self.encoding_.design(piece, dtype=dtype)
            yield from (draws.logits(design[rows]) for rows in blocks(len(design), width, budgets.NETWORK_LOGIT_CELLS))

    def _link(self, logits: Array) -> Array:
        return expit(logits) if self.many_labels_ else super()._link(logits)

    def _mean_link(self, logits: Array) -> Array:
        return expit(logits).mean(axis=2) if self.many_labels_ else super()._mean_link(logits)

    def _plug_in(self) -> Network:
        if len(self.draws_.input) > 1:
            raise OptionError('Sampled weights have no meaningful mean. For a plug-in, use method="last_layer".')
        return Network(self.draws_.input, self.draws_.output.mean(axis=0, keepdims=True))

    def _log_proba(self, frame: pd.DataFrame, plug_in: bool = False) -> Array:
        return (
            np.log(self._mean_probability(frame, plug_in)) if self.many_labels_ else super()._log_proba(frame, plug_in)
        )

    def _predicted(self, X: Any, class_prior: Any = None, plug_in: bool = False) -> pd.DataFrame:
        if self.many_labels_ and class_prior is not None:
            raise OptionError("class_prior applies to one label per row, not to many.")
        return super()._predicted(X, class_prior, plug_in)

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

    def _decided(self, probabilities: pd.DataFrame, costs: Any, all_actions: bool) -> pd.DataFrame:
        if self.many_labels_:
            raise OptionError("With many labels, pass each label's yes and no probabilities to hbstan.decide.")
        return super()._decided(probabilities, costs, all_actions)

    def _pointwise(self, probability: Array, target: Array) -> Array:
        present = super()._pointwise(probability, target)
        return present + super()._pointwise(1 - probability, 1 - target) if self.many_labels_ else present

    def _left_out_labels(self, task: Task) -> HeldOut:
        probability = task.probabilities(self.draws_.thinned(budgets.INTERVAL_DRAWS))
        weight = self._loo_weights(self._pointwise(probability, task.counts / task.total[:, None]).T)
        return self._scored(np.einsum("nks,ns->nk", probability, weight), task, "approximate leave-one-out")

    def _scored(self, chance: Array, task: Task, method: str) -> HeldOut:
        if not self.many_labels_:
            return HeldOut.of(chance, task.counts, self._classes(), method)
        return HeldOut.of_labels(chance, task.counts, task.total, method)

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
        return means(self._strengths(), pd.Index(self.encoding_.terms(), name="input"), interval).rename(
            columns={"mean": "strength"}
        )

    def _strengths(self) -> Array:
        return np.sqrt((self.draws_.input[:, 1:] ** 2).mean(axis=2))

    def _variables(self) -> dict[str, Variable]:
        probes = {"probe": np.arange(1, 1 + self.probes_.shape[1]), "class": self._classes()}
        return {
            "prediction": Variable(self.probes_, probes),
            "strength": Variable(self._strengths(), {"input": self.encoding_.terms()}),
        }

    def _population(self) -> dict[str, Variable]:
        return {"scale": Variable(np.array([self.scale_]))}

    def _priors(self) -> dict[str, str]:
        scale = getattr(self, "scale_", self.scale) or "scale"
        return {
            "hidden weights": f"Normal(0, {scale} / sqrt(inputs))",
            "output weights": f"Normal(0, 3 * {scale} / sqrt({self.hidden}))",
        }

    def _findings(self) -> dict[str, pd.DataFrame]:
        return {"Strength of each input": self.summary().sort_values("strength", ascending=False)}

    def _plots(self) -> Plots:
        return self._held_out_plots()
