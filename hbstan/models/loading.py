"""Read a saved model of any class."""

import importlib
from typing import Any

from hbstan import archive
from hbstan.errors import FormatError
from hbstan.models import MODULES
from hbstan.models.base import Model
from hbstan.paths import PathLike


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
    model = archive.read(
        path, lambda name: name in MODULES and importlib.import_module(f"hbstan.models.{MODULES[name]}")
    )
    if not isinstance(model, Model) or not model._is_fitted():
        raise FormatError(f"{path} does not hold a fitted hbstan model.")
    model._warn_if_failed()
    return model
