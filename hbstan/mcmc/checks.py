"""Posterior predictive checks and model comparison."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from hbstan.arrays import Array
from hbstan.mcmc.importance import left_out


def predictive_table(observed: dict[str, Array], replicated: dict[str, Array]) -> pd.DataFrame:
    """Each observed statistic beside the central 95% of its replicates, with a mid-p upper tail."""
    rows = {}
    for name, values in replicated.items():
        seen = np.ravel(observed[name])
        above = np.mean(values > seen) + np.mean(values == seen) / 2
        rows[name] = [seen.mean(), *np.quantile(values, [0.025, 0.975]), above]
    table = pd.DataFrame.from_dict(rows, "index", columns=["observed", "lower", "upper", "p_value"])
    return table.rename_axis("statistic")


def compare_elpd(pointwise: pd.DataFrame) -> pd.DataFrame:
    """Models, best first, from a column each of held-out log densities."""
    differences = pointwise.sub(pointwise[pointwise.sum().idxmax()], axis=0)
    error = differences.std(ddof=0) * np.sqrt(len(pointwise))
    table = pd.DataFrame({"elpd": pointwise.sum(), "difference": differences.sum(), "difference_se": error})
    return table.sort_values("elpd", ascending=False).rename_axis("model")


def left_out_scores(log_likelihood: Array) -> tuple[Array, Array]:
    """By importance sampling, from (units, draws): each unit's left-out log density, and whether that is reliable."""
    weights = left_out(log_likelihood)
    return logsumexp(log_likelihood + weights.log_weight, axis=1), weights.reliable


def misfits(tables: Iterable[pd.DataFrame]) -> list[str]:
    """The statistics of any predictive tables that the replicates hardly ever reach."""
    tables = [table for table in tables if "p_value" in table]
    return [str(name) for table in tables for name in table.index[(table["p_value"] - 0.5).abs() > 0.495]]
