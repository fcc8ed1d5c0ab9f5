"""Ready-made hierarchical Bayesian models, compiled in Stan."""

import importlib
from typing import Any

from hbstan.errors import (
    ConvergenceWarning,
    DataError,
    EngineError,
    FormatError,
    HbstanError,
    NotFittedError,
    OptionError,
)

__version__ = "0.1.0.dev0"

# Imported on first use: scikit-learn and matplotlib each take longer to load than a small fit takes to run.
_HOMES = {
    "HierarchicalBeta": "models.hierarchical_beta",
    "DirichletMultinomial": "models.dirichlet_multinomial",
    "Overhypothesis": "models.overhypothesis",
    "NaiveBayes": "models.naive_bayes",
    "ProductOfCategoricals": "models.product_of_categoricals",
    "TabularClassifier": "models.tabular_classifier",
    "SoftmaxRegression": "models.softmax_regression",
    "NeuralClassifier": "models.neural_classifier",
    "NGramModel": "models.ngram",
    "NestedRegression": "models.nested_regression",
    "load": "models.base",
    "decide": "analysis.decisions",
    "example": "tables.examples",
}
_MODULES = {"priors": "priors", "plots": "reports.plots"}

__all__ = [
    "ConvergenceWarning",
    "DataError",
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
