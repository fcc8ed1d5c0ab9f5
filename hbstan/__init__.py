"""Ready-made hierarchical Bayesian models, compiled in Stan."""

import importlib
from typing import TYPE_CHECKING, Any

from hbstan.errors import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    EngineError,
    FormatError,
    HbstanError,
    NotFittedError,
    OptionError,
)
from hbstan.models import MODULES as _MODEL_MODULES
from hbstan.version import __version__ as __version__

if TYPE_CHECKING:
    from hbstan import priors as priors
    from hbstan.classification.decisions import decide as decide
    from hbstan.comparing import compare as compare
    from hbstan.loading import load as load
    from hbstan.models.choice_rule import ChoiceRule as ChoiceRule
    from hbstan.models.dirichlet_multinomial import DirichletMultinomial as DirichletMultinomial
    from hbstan.models.grammar import Grammar as Grammar
    from hbstan.models.hierarchical_beta import HierarchicalBeta as HierarchicalBeta
    from hbstan.models.hierarchical_normal import HierarchicalNormal as HierarchicalNormal
    from hbstan.models.hierarchical_poisson import HierarchicalPoisson as HierarchicalPoisson
    from hbstan.models.image_classifier import ImageClassifier as ImageClassifier
    from hbstan.models.multilevel_regression import MultilevelRegression as MultilevelRegression
    from hbstan.models.multinomial_naive_bayes import MultinomialNaiveBayes as MultinomialNaiveBayes
    from hbstan.models.naive_bayes import NaiveBayes as NaiveBayes
    from hbstan.models.nested_regression import NestedRegression as NestedRegression
    from hbstan.models.neural_classifier import NeuralClassifier as NeuralClassifier
    from hbstan.models.ngram import NGramModel as NGramModel
    from hbstan.models.overhypothesis import Overhypothesis as Overhypothesis
    from hbstan.models.product_of_categoricals import ProductOfCategoricals as ProductOfCategoricals
    from hbstan.models.softmax_regression import SoftmaxRegression as SoftmaxRegression
    from hbstan.models.tabular_classifier import TabularClassifier as TabularClassifier
    from hbstan.reports import plots as plots
    from hbstan.tables.examples import example as example
    from hbstan.tables.lifts import log_lifts as log_lifts

# Imported on first use: scikit-learn and matplotlib each take longer to load than a small fit takes to run.
_HOMES = {
    **{name: f"models.{module}" for name, module in _MODEL_MODULES.items()},
    "load": "loading",
    "compare": "comparing",
    "decide": "classification.decisions",
    "example": "tables.examples",
    "log_lifts": "tables.lifts",
}
_MODULES = {"priors": "priors", "plots": "reports.plots"}

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "EngineError",
    "FormatError",
    "HbstanError",
    "NotFittedError",
    "OptionError",
    *_HOMES,
    *_MODULES,
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"hbstan.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"hbstan.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'hbstan' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
