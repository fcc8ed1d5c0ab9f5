"""Read a saved model of any class."""

import importlib
from typing import Any

from hbstan import priors
from hbstan.models import MODULES
from hbstan.paths import PathLike
from hbstan.saving import codec, format_1
from hbstan.saving.codec import Named


def load(path: PathLike) -> Any:
    """Read a model written by `save`. It predicts and reports without CmdStan.

    Parameters
    ----------
    path
        The file to read. A damaged, foreign or newer one raises `FormatError`.

    Returns
    -------
    model
        Fitted, and of the class that was saved.
    """
    with codec.reading(path) as (version, saved):
        model = _model(format_1.upgraded(saved) if version == 1 else saved)
    model.diagnostics().warn_if_failed()
    return model


def _model(saved: Named) -> Any:
    """Options that the file lacks take their defaults."""
    model_type = getattr(importlib.import_module(f"hbstan.models.{MODULES[saved.name]}"), saved.name)
    model = model_type(**{name: _option(value) for name, value in saved.fields["options"].items()})
    model._fitted = model_type._restored_fit(saved.fields)
    return model


def _option(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _option(each) for name, each in value.items()}
    if not isinstance(value, Named):
        return value
    if value.name in MODULES:
        return _model(value)
    prior_type = getattr(priors, value.name)
    if not issubclass(prior_type, priors.Prior):
        raise ValueError(f"{value.name} is not a prior")
    return prior_type(**{name: _option(each) for name, each in value.fields.items()})
