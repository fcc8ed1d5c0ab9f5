"""Set models of the same data side by side."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from scipy.special import softmax

from hbstan.errors import DataError, OptionError
from hbstan.mcmc.checks import compare_elpd
from hbstan.models.base import Model
from hbstan.models.grammar import Grammar

_SAME_OUTCOMES = "Fit both to the same outcomes of the same groups, or of the same rows in the same order."
_SAME_SENTENCES = "Fit both to the same sentences, and either both or neither with types=True."


def compare(models: Mapping[Any, Model[Any]]) -> pd.DataFrame:
    """Compare fitted models of the same data by leave-one-out and, where it is defined, by evidence.

    Parameters
    ----------
    models
        Two or more, by name. Models of groups leave out a group at a time, grammars a sentence, and others a row.

    Returns
    -------
    DataFrame
        Best first by `elpd`, with its `difference` from the best, `difference_se`, and how many units' scores are
        `unreliable`. Then `log_evidence` and `evidence_se`, or else why there is none in `no_evidence`. If every model
        has evidence, `probability` is each one's posterior probability from even odds.
        Grammars start from their own `log_prior` instead, and are ranked by `log_posterior`, its sum with the evidence.
    """
    if (
        not isinstance(models, Mapping)
        or len(models) < 2
        or not all(isinstance(each, Model) for each in models.values())
    ):
        raise OptionError("compare takes two or more fitted models, as {name: model}.")
    grammars = {name: model for name, model in models.items() if isinstance(model, Grammar)}
    outcomes = {name: model._fit.outcomes() for name, model in models.items()}
    first, units = next(iter(outcomes.items()))
    for name, own in outcomes.items():
        models[name].diagnostics().warn_if_failed()
        if len(own) != len(units) or not own.index.isin(units.index).all() or (own[units.index] != units).any():
            raise DataError(
                f"{first!r} and {name!r} were fitted to different data, so their scores cannot be compared. "
                + (_SAME_SENTENCES if len(grammars) == len(models) else _SAME_OUTCOMES)
            )
    scores = pd.concat(
        {name: model._left_out().set_axis(outcomes[name].index) for name, model in models.items()}, axis=1
    )
    table = compare_elpd(scores.xs("elpd", axis=1, level=-1))
    table["unreliable"] = (~scores.xs("reliable", axis=1, level=-1)).sum()
    table = table.join(pd.DataFrame([_evidence_of(models[name]) for name in table.index], table.index))
    if grammars:
        table = _with_priors(table, grammars)
    if "no_evidence" not in table:
        table["probability"] = softmax(table["log_posterior" if grammars else "log_evidence"].to_numpy())
    return table


def _with_priors(table: pd.DataFrame, grammars: dict[Any, Grammar]) -> pd.DataFrame:
    """Ranked by their posterior, as leave-one-out flatters rules that were written after seeing the corpus."""
    n_terminals = len({token for grammar in grammars.values() for token in grammar.terminals_})
    table["log_prior"] = [grammars[name].log_prior(n_terminals=n_terminals) for name in table.index]
    table["log_posterior"] = table["log_prior"] + table["log_evidence"]
    return table.sort_values("log_posterior", ascending=False, kind="stable")


def _evidence_of(model: Model[Any]) -> dict[str, Any]:
    try:
        estimate, se = model.log_evidence()
    except OptionError as reason:
        return {"log_evidence": float("nan"), "evidence_se": float("nan"), "no_evidence": str(reason)}
    return {"log_evidence": estimate, "evidence_se": se}
