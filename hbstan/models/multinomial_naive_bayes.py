"""Naive Bayes for word counts, with its smoothing and its temperature learnt."""

from typing import Any, Self

import pandas as pd

from hbstan.aliases import Hyperparameter, PerRow, Seed, Table
from hbstan.errors import check_whole
from hbstan.models.base import result
from hbstan.models.classifier import Classifier
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.features.naive_bayes import NaiveBayesOptions
from hbstan.pooling.features.words import WordsFit, fit_words
from hbstan.reports import plot_sets
from hbstan.reports.findings import Findings
from hbstan.reports.findings.classifiers import of_classifier, telling_words
from hbstan.reports.plot_sets import Plots


class MultinomialNaiveBayes(Classifier[WordsFit]):
    """Classify documents by their words, from a sparse matrix of counts or from the text itself.

    Each class's distribution over words is drawn from Dirichlet(concentration x base). A word that training did not
    see is passed over.

    Parameters
    ----------
    base, concentration
        Priors or fixed values; as for `DirichletMultinomial`.
    pseudocounts
        Instead, fixed smoothing: 1 is add-one.
    class_pseudocounts
        Added to each class's count.
    temperature
        Divides the log likelihood. `"learn"` fits it to documents left out in turn; 1 is the pure model.
    method
        `"nuts"`, `"empirical_bayes"`, or `"auto"`: sampling or, for a large vocabulary, a checked approximation.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    classes_
        The classes, in the order of `predict_proba`'s columns.
    class_prior_
        Their proportions in training.
    features_, n_features_in_
        The columns that it was given, and their number.
    held_out_
        The `scores`, `reliability` and `confusion` of held-out predictions.
    temperature_
        What the log likelihood is divided by.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> texts = ["cheap pills now", "win cash now", "lunch at noon", "minutes of the meeting"] * 5
    >>> model = hb.MultinomialNaiveBayes(random_state=1).fit(texts, ["spam", "spam", "work", "work"] * 5)
    >>> model.predict(["cash for pills"]).tolist()
    ['spam']
    """

    _fit_type = WordsFit

    def __init__(
        self,
        *,
        base: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        pseudocounts: float | None = None,
        class_pseudocounts: float = 1.0,
        temperature: float | str = "learn",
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
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(self, X: Table, y: PerRow, sample_weight: PerRow | None = None) -> Self:
        """Fit to word counts, which stay sparse, or to texts.

        Parameters
        ----------
        X
            Documents x words of counts; or a list of texts, or a table whose columns are all text.
        y
            Each document's class, or the name of that column of `X`.
        sample_weight
            How many documents each stands for, or the name of that column of `X`.

        Returns
        -------
        self
            This model, fitted.
        """
        learnt: dict[str, Any] = {"class_pseudocounts": self.class_pseudocounts, "temperature": self.temperature}
        options = NaiveBayesOptions(self._count_prior(), None, None, self.method, **learnt)
        return self._keep(fit_words(X, y, sample_weight, options, self._settings()))

    @result
    def summary(self, *, top: int = 10) -> pd.DataFrame:
        """The words that most set each class apart.

        Parameters
        ----------
        top
            How many for each class.

        Returns
        -------
        DataFrame
            By class and word: its `count`, its `mean` probability there, and that one's `ratio` to the average.
        """
        return self._fit.summary(check_whole("top", top))

    @property
    def temperature_(self) -> float:
        return self._fit.temperature

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.classifier_tags.poor_score = True  # on measurements, that is
        return tags

    def _count_prior(self) -> CountPrior:
        return CountPrior(self.base, self.concentration, self.pseudocounts)

    def _priors(self) -> dict[str, str]:
        temperature = str(self.temperature) if self._fitted is None else f"{self.temperature_:.3g}"
        return self._count_prior().in_words() | {"temperature": temperature}

    def _findings(self) -> Findings:
        return of_classifier(self._fit, telling_words(self.summary()))

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"Telling words": self.summary(), "Population": self.population()}

    def _plots(self) -> Plots:
        return plot_sets.of_held_out(self._fit)
