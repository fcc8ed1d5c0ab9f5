"""Multinomial logistic regression with a full posterior."""

from typing import Any, Self

import pandas as pd

from hbstan.aliases import Label, Labels, PerRow, Seed, Table
from hbstan.arrays import Array
from hbstan.classification.encoded import EncodedRows
from hbstan.engine.plain import PlainProgram
from hbstan.errors import OptionError
from hbstan.mcmc.evidence import Evidence
from hbstan.models.base import result
from hbstan.models.classifier import Classifier
from hbstan.priors import PositivePrior, described
from hbstan.regression.softmax.evidence import of_softmax
from hbstan.regression.softmax.fit import DEFAULT_SCALE, SoftmaxFit, fit_softmax_regression
from hbstan.regression.softmax.problem import INTERCEPT_SCALE
from hbstan.regression.softmax.words import SparseSoftmaxFit, fit_sparse_softmax, stays_sparse
from hbstan.reports import plot_sets
from hbstan.reports.findings import Findings
from hbstan.reports.findings.classifiers import of_classifier, telling_terms
from hbstan.reports.plot_sets import Plots
from hbstan.saving.codec import Record
from hbstan.tables import frames


class SoftmaxRegression(Classifier[SoftmaxFit]):
    """Softmax regression on numbers and categories, or on words. Two classes are logistic regression.

    Coefficients sum to zero over the classes. An unseen level has an effect drawn from the prior; a missing
    category is a level; a missing number is its column's mean, with an indicator.

    Parameters
    ----------
    scale
        The prior sd of each standardised feature's coefficients: a number, or a prior. By default it is
        `HalfNormal(2.5)`, narrowed beyond four features. A categorical column of more than 10 levels learns its own.
    varying
        `{group column: numeric features}` whose slopes vary by group around the shared slopes; True for all.
    categorical
        Numeric columns that hold labels, such as district numbers.
    method
        `"hmc"` or `"nuts"`, which sample; `"laplace"` or `"variational"`, which are checked Gaussians; `"map"`; or
        `"auto"`, which samples unless the data are large.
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
    coef_, intercept_
        Posterior means, shaped as scikit-learn's are.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> diets = hb.example("alligators")
    >>> model = hb.SoftmaxRegression(random_state=1)
    >>> _ = model.fit(diets[["lake", "size"]], diets["food"], sample_weight=diets["count"])
    >>> model.predict({"lake": "George", "size": "large"}).tolist()
    ['fish']
    """

    _fit_type = SoftmaxFit

    def __init__(
        self,
        *,
        scale: PositivePrior | float | None = None,
        varying: dict[Any, Any] | None = None,
        categorical: Labels | None = None,
        method: str = "auto",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.scale = scale
        self.varying = varying
        self.categorical = categorical
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(self, X: Table, y: PerRow, sample_weight: PerRow | None = None) -> Self:
        """Fit to a table, an array, a sparse matrix or texts. Duplicate rows are merged.

        Parameters
        ----------
        X
            Rows x features, or a list or a Series of texts. Over 1,000 sparse columns stay sparse.
        y
            Labels, the name of a column of `X`, or a table with a column per class of counts or of soft labels.
        sample_weight
            How many rows each stands for, or the name of that column of `X`.

        Returns
        -------
        self
            This model, fitted.
        """
        if not isinstance(self.varying, dict | None):
            raise OptionError(f"varying takes {{group column: features}}, not {self.varying!r}.")
        varying = self.varying or {}
        categorical = [*frames.names_of(self.categorical), *varying]
        if stays_sparse(X, self.method, names_columns=bool(categorical)):
            return self._keep(fit_sparse_softmax(X, y, sample_weight, self.scale, self.method, self._settings()))
        rows = EncodedRows.of(X, y, sample_weight, categorical, tables_hold_labels=False)
        return self._keep(fit_softmax_regression(rows, varying, self.scale, self.method, self._settings()))

    @result
    def summary(
        self, *, baseline: Label | None = None, reference: dict[Any, Label] | str | None = None, interval: float = 0.95
    ) -> pd.DataFrame:
        """Each term's coefficient for each class: `mean`, `sd`, `lower` and `upper`.

        With a `baseline` class they are log odds against it, and `odds_ratio` (a median) and its interval are added.
        Two classes read as a logistic regression, with the first as the baseline.

        Parameters
        ----------
        baseline
            The class to compare the others with.
        reference
            `{column: level}` to compare its other levels with; with a baseline, the first by default. `"average"`
            centres the levels, and the classes too unless there is a `baseline`.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per term and class.
        """
        return self._fit.summary(baseline, reference, interval)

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
    def coef_(self) -> Array:
        """Posterior means, as classes x terms. Two classes give one row: the second's log odds."""
        return self._fit.mean_coefficients()[:, 1:]

    @property
    def intercept_(self) -> Array:
        """Posterior means, shaped like `coef_`."""
        return self._fit.mean_coefficients()[:, 0]

    @classmethod
    def _restored_fit(cls, record: Record) -> SoftmaxFit:
        return (SparseSoftmaxFit if "used" in record["data"] else SoftmaxFit).restored(record)

    def _scale(self) -> PositivePrior | float:
        return DEFAULT_SCALE if self.scale is None else self.scale

    def _evidence(self) -> Evidence:
        return of_softmax(self._fit, self._scale())

    def _plain_program(self) -> PlainProgram:
        return self._fit.plain_program(self._scale())

    def _priors(self) -> dict[str, str]:
        narrowing = 1 if self._fitted is None else self._fit.narrowing
        return {
            "coef": "Normal(0, scale), standardised",
            "scale": described(self._scale()) + f", divided by {narrowing:.3g} for shared terms" * bool(narrowing > 1),
            "intercept": f"Normal(0, {INTERCEPT_SCALE:g})",
        }

    def _findings(self) -> Findings:
        summary = self.summary()
        reasons = telling_terms(summary, self._fit.design.shared)
        return of_classifier(self._fit, reasons, "coefficients" if reasons else "confusion")

    def _tables(self) -> dict[str, pd.DataFrame]:
        title = (
            f"Log odds of {self.classes_[1]}" if len(self.classes_) == 2 else "Coefficients, centred over the classes"
        )
        return {title: self._reported_coefficients(), "Prior scales": self.population()}

    def _reported_coefficients(self) -> pd.DataFrame:
        """Two classes read as a logistic regression, with no rows for the reference levels."""
        table = self.summary()
        return table[table["mean"] != 0].droplevel("class") if len(self.classes_) == 2 else table

    def _plots(self) -> Plots:
        def slopes() -> pd.DataFrame:
            table = self._reported_coefficients()
            return table[table.index.get_level_values("term") != "intercept"]

        label = f"Effect on the log odds of {self.classes_[1]}" if len(self.classes_) == 2 else "Coefficient"
        return plot_sets.of_coefficients(slopes, self._fit.encoding, label) | plot_sets.of_held_out(self._fit)
