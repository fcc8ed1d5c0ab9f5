"""Ready-made hierarchical Bayesian models, compiled in Stan."""

import importlib
from typing import Any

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

# Imported on first use: scikit-learn and matplotlib each take longer to load than a small fit takes to run.
_HOMES = {
    **{name: f"models.{module}" for name, module in _MODEL_MODULES.items()},
    "load": "models.loading",
    "decide": "analysis.decisions",
    "example": "tables.examples",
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
