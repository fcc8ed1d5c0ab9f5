"""Set models of the same data side by side."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from scipy.special import softmax

from hbstan.errors import DataError, OptionError
from hbstan.mcmc.checks import compare_elpd
from hbstan.models.base import Model


def compare(models: Mapping[Any, Model[Any]]) -> pd.DataFrame:
    """Compare fitted models of the same data by leave-one-out and, where it is defined, by evidence.

    Parameters
    ----------
    models
        Two or more, by name. Models of groups leave out a group at a time, and others a row.

    Returns
    -------
    DataFrame
        Best first by `elpd`, with its `difference` from the best, `difference_se`, and how many units' scores are
        `unreliable`. Then `log_evidence` and `evidence_se`, or else why there is none in `no_evidence`. If every model
        has evidence, `probability` is each one's posterior probability from even odds.
    """
    if (
        not isinstance(models, Mapping)
        or len(models) < 2
        or not all(isinstance(each, Model) for each in models.values())
    ):
        raise OptionError("compare takes two or more fitted models, as {name: model}.")
    outcomes = {name: model._fit.outcomes() for name, model in models.items()}
    first, units = next(iter(outcomes.items()))
    for name, own in outcomes.items():
        models[name].diagnostics().warn_if_failed()
        if len(own) != len(units) or not own.index.isin(units.index).all() or (own[units.index] != units).any():
            raise DataError(
                f"{first!r} and {name!r} were fitted to different data, so their scores cannot be compared. "
                "Fit both to the same outcomes of the same groups, or of the same rows in the same order."
            )
    scores = pd.concat(
        {name: model._left_out().set_axis(outcomes[name].index) for name, model in models.items()}, axis=1
    )
    table = compare_elpd(scores.xs("elpd", axis=1, level=-1))
    table["unreliable"] = (~scores.xs("reliable", axis=1, level=-1)).sum()
    table = table.join(pd.DataFrame([_evidence_of(models[name]) for name in table.index], table.index))
    if "no_evidence" not in table:
        table["probability"] = softmax(table["log_evidence"].to_numpy())
    return table


def _evidence_of(model: Model[Any]) -> dict[str, Any]:
    try:
        estimate, se = model.log_evidence()
    except OptionError as reason:
        return {"log_evidence": float("nan"), "evidence_se": float("nan"), "no_evidence": str(reason)}
    return {"log_evidence": estimate, "evidence_se": se}
