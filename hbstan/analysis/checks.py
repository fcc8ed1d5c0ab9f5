"""Posterior predictive checks and model comparison."""

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from hbstan import budgets
from hbstan.analysis.rates import GroupRates
from hbstan.arrays import Array, evenly
from hbstan.posterior.importance import left_out


def predictive_table(observed: dict[str, Array], replicated: dict[str, Array]) -> pd.DataFrame:
    """Each observed statistic beside the central 95% of its replicates, with a mid-p upper tail."""
    rows = {}
    for name, values in replicated.items():
        seen = np.ravel(observed[name])
        above = np.mean(values > seen) + np.mean(values == seen) / 2
        rows[name] = [seen.mean(), *np.quantile(values, [0.025, 0.975]), above]
    table = pd.DataFrame.from_dict(rows, "index", columns=["observed", "lower", "upper", "p_value"])
    return table.rename_axis("statistic")


def check_rates(rates: GroupRates, seed: int) -> pd.DataFrame:
    """Replicates use new groups from the population, so they test its shape and not only the binomial."""
    rows = np.flatnonzero(rates.trials > 0)
    if not len(rows):
        return predictive_table({}, {})
    rates = rates.taken(rows[evenly(len(rows), budgets.CHECKED_GROUPS)])
    rng = np.random.default_rng(seed)
    fresh = rates.unobserved().at(np.resize(evenly(rates.n_draws, budgets.REPLICATES), budgets.REPLICATES))
    replicates = rng.binomial(rates.trials.astype(np.int64), expit(fresh.logit_draws(rng)))

    def statistics(successes: Array) -> dict[str, Array]:
        raw = successes / rates.trials
        return {
            "overall rate": successes.sum(axis=-1) / rates.trials.sum(),
            "sd of raw rates": raw.std(axis=-1),
            "lowest raw rate": raw.min(axis=-1),
            "highest raw rate": raw.max(axis=-1),
            "share with no successes": (successes == 0).mean(axis=-1),
        }

    return predictive_table(statistics(rates.successes), statistics(replicates))


def compare_elpd(pointwise: pd.DataFrame) -> pd.DataFrame:
    """Models, best first, from a column each of held-out log densities."""
    differences = pointwise.sub(pointwise[pointwise.sum().idxmax()], axis=0)
    error = differences.std(ddof=0) * np.sqrt(len(pointwise))
    table = pd.DataFrame({"elpd": pointwise.sum(), "difference": differences.sum(), "difference_se": error})
    return table.sort_values("elpd", ascending=False).rename_axis("model")


def loo_totals(log_likelihood: Array) -> pd.DataFrame:
    """Leave-one-out by importance sampling, from (groups, draws)."""
    weights = left_out(log_likelihood)
    return loo_row(logsumexp(log_likelihood + weights.log_weight, axis=1), weights.reliable)


def loo_row(elpd: Array, reliable: Array) -> pd.DataFrame:
    columns = {"groups": len(elpd), "elpd": elpd.sum(), "elpd per group": elpd.mean(), "unreliable": (~reliable).sum()}
    return pd.DataFrame([columns], ["left out in turn"])


def check_residuals(products: Array, coef: Array, sigma: Array, seed: int) -> pd.DataFrame:
    """Whether one noise level suits all groups, from their [x y]' [x y] and (groups, draws, terms) of coefficients."""
    rows, draws = evenly(len(products), budgets.CHECKED_GROUPS), evenly(len(sigma), budgets.REPLICATES)
    line = np.concatenate([coef[rows][:, draws], np.full((len(rows), len(draws), 1), -1)], axis=2)
    size = products[rows, :1, 0]
    squares = ((line @ products[rows]) * line).sum(axis=2).clip(0) / sigma[draws] ** 2

    def statistics(squares: Array) -> dict[str, Array]:
        noise = np.sqrt(squares / size)
        return {"noise of the noisiest group": noise.max(axis=0), "sd of groups' noise": noise.std(axis=0)}

    return predictive_table(statistics(squares), statistics(np.random.default_rng(seed).chisquare(size, squares.shape)))
