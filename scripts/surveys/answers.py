"""The exact posterior of a fitted model, from densities that share no code with hbstan.

Groups' own values are integrated out, and the rest is found by importance sampling. hbstan's draws only place the
proposal, which is wider and has long tails. A reported limit is then judged by the probability that lies below it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from hbstan.arrays import Array, evenly
from hbstan.errors import OptionError

LIMITS = {"lower": 0.025, "median": 0.5, "upper": 0.975}
TOLERATED_GAP = 0.1  # posterior sds, or for a classifier nats a row
FEWEST_EFFECTIVE_DRAWS = 100
CHECKED_GROUPS = 50
NODES, CHECKING_NODES = 15, 60
LARGEST_QUADRATURE_ERROR = 0.05  # the sd of that in the log density, which bounds a gap's


class Gap(NamedTuple):
    """Between hbstan and the independent answer, with its standard error."""

    size: float
    error: float
    where: str

    @property
    def excess(self) -> float:
        """What chance does not explain. Some gaps among thousands are three errors by chance."""
        return self.size - 3 * self.error


@dataclass(frozen=True)
class Weighted:
    points: Array
    weights: Array

    @staticmethod
    def around(draws: Array, log_density: Callable[[Array], Array], size: int) -> Weighted:
        proposal = stats.multivariate_t(draws.mean(axis=0), np.cov(draws.T), df=4)
        points = proposal.rvs(size, random_state=np.random.default_rng(0))
        with np.errstate(all="ignore"):
            logs = np.concatenate([log_density(some) for some in np.array_split(points, 40)]) - proposal.logpdf(points)
        is_finite = np.isfinite(logs)
        return Weighted(points[is_finite], special.softmax(logs[is_finite]))

    def worst_gap(self, model: Any, below: dict[tuple[Any, str], Array]) -> Gap | None:
        """`below` has the probability under each reported limit, at each point. A gap is in a Gaussian's sds."""
        effective = 1 / (self.weights**2).sum()
        if effective < FEWEST_EFFECTIVE_DRAWS:
            return None
        ours = min(model.diagnostics().effective_draws, model.diagnostics().table["ess_tail"].min())
        gaps = []
        for (name, limit), chances in below.items():
            level, found = LIMITS[limit], float(self.weights @ chances)
            variance = level * (1 - level) / ours + self.weights**2 @ (chances - found) ** 2
            size = abs(special.ndtri(np.clip(found, 1e-4, 1 - 1e-4)) - special.ndtri(level))
            slope = size / abs(found - level)  # so that the gap is as many errors on either scale
            gaps.append(Gap(float(size), float(variance**0.5 * slope), f"{name}, {limit}"))
        return max(gaps, key=lambda gap: gap.excess)


def _draws(model: Any, name: str) -> Array:
    values = model.to_arviz().posterior[name].to_numpy()
    return values.reshape(values.shape[0] * values.shape[1], -1)


def _log_half_t(log_value: Array, df: float, scale: float) -> Array:
    """The density of the log."""
    return stats.t.logpdf(np.exp(log_value), df, 0, scale) + log_value


def _under_limits(table: pd.DataFrame, values: dict[str, Array]) -> dict[tuple[Any, str], Array]:
    limits = [limit for limit in LIMITS if limit in table]
    return {(name, limit): each < table.at[name, limit] for name, each in values.items() for limit in limits}


def _under_groups_limits(summary: pd.DataFrame, law: Callable[[int], Any]) -> dict[tuple[Any, str], Array]:
    return {
        (summary.index[row], limit): law(row).cdf(summary[limit].iloc[row])
        for row in evenly(len(summary), CHECKED_GROUPS)
        for limit in ("lower", "upper")
        if not _is_lost_in_rounding(summary[limit].iloc[row])
    }


def _is_lost_in_rounding(limit: float) -> bool:
    return abs(limit) < 1e-300 or abs(limit - 1) < 1e-12


def _log_dirichlet_multinomial(counts: Array, shapes: Array) -> Array:
    """Without the constant, for shapes of (points, levels). Beta functions keep their precision at huge shapes."""

    def log_rising(shape: Array, column: Array) -> Array:
        count, repeats = np.unique(column[column > 0], return_counts=True)
        return -special.betaln(shape[:, None], count) @ repeats

    by_level = sum(log_rising(shape, column) for shape, column in zip(shapes.T, counts.T))
    return by_level - log_rising(shapes.sum(axis=1), counts.sum(axis=1))


def _dirichlet_posterior(
    counts: Array, base: Array, concentration: Array, log_base_prior: Callable[[Array], Array]
) -> tuple[Weighted, Array]:
    """Over the levels' logits against the last, and the log of the spread. Each point's shapes come with it."""

    def log_base_and_shapes(points: Array) -> tuple[Array, Array]:
        log_base = special.log_softmax(np.pad(points[:, :-1], [(0, 0), (0, 1)]), axis=1)
        variance = (np.exp(log_base) * -np.expm1(log_base)).mean(axis=1, keepdims=True)
        return log_base, np.exp(log_base - 2 * points[:, -1:]) / variance

    def log_density(points: Array) -> Array:
        log_base, shapes = log_base_and_shapes(points)
        return log_base_prior(log_base) + _log_half_t(points[:, -1], 3, 1) + _log_dirichlet_multinomial(counts, shapes)

    log_spread = -0.5 * np.log(concentration[:, 0] * (base * (1 - base)).mean(axis=1))
    posterior = Weighted.around(np.column_stack([np.log(base[:, :-1] / base[:, -1:]), log_spread]), log_density, 10_000)
    return posterior, log_base_and_shapes(posterior.points)[1]


def of_rates(model: Any) -> Gap | None:
    summary, base = model.summary(), _draws(model, "base")
    counts = np.column_stack([summary["successes"], summary["trials"] - summary["successes"]])
    posterior, shapes = _dirichlet_posterior(
        counts,
        np.hstack([base, 1 - base]),
        _draws(model, "concentration"),
        lambda log_base: stats.t.logpdf(log_base[:, 0] - log_base[:, 1], 3, 0, 5),
    )
    concentration = shapes.sum(axis=1)
    below = _under_limits(model.population(), {"base": shapes[:, 0] / concentration, "concentration": concentration})
    groups = _under_groups_limits(summary, lambda row: stats.beta(*(shapes + counts[row]).T))
    return posterior.worst_gap(model, below | groups)


def of_counts(model: Any) -> Gap | None:
    summary, base = model.summary(), _draws(model, "base")
    counts = summary["count"].to_numpy().reshape(-1, base.shape[1])
    posterior, shapes = _dirichlet_posterior(
        counts, base, _draws(model, "concentration"), lambda log_base: log_base.sum(axis=1)
    )

    def law(row: int) -> Any:
        group, level = divmod(row, base.shape[1])
        updated = shapes + counts[group]
        return stats.beta(updated[:, level], np.delete(updated, level, axis=1).sum(axis=1))

    below = _under_limits(model.population(), {"concentration": shapes.sum(axis=1)})
    return posterior.worst_gap(model, below | _under_groups_limits(summary, law))


def of_events(model: Any) -> Gap | None:
    summary = model.summary()
    events, exposure = summary["events"].to_numpy(), summary["exposure"].to_numpy()
    typical = max((events.sum() + 0.5) / exposure.sum(), np.mean(events / exposure))

    def log_density(points: Array) -> Array:
        shape, expected = np.exp(-2 * points[:, 1:]), np.exp(points[:, :1]) * exposure
        likelihood = -special.betaln(shape, events + 1) - np.log(shape + events)
        likelihood += -shape * np.log1p(expected / shape) - events * np.log1p(shape / expected)
        return likelihood.sum(axis=1) + _log_half_t(points[:, 0], 3, 5 * typical) + _log_half_t(points[:, 1], 3, 1)

    base = _draws(model, "base")
    drawn = np.log(np.hstack([base, (base * _draws(model, "concentration")) ** -0.5]))
    posterior = Weighted.around(drawn, log_density, 10_000)
    base, spread = np.exp(posterior.points.T)
    shape = spread**-2
    below = _under_limits(model.population(), {"base": base, "spread": spread})
    groups = _under_groups_limits(
        summary, lambda row: stats.gamma(shape + events[row], scale=1 / (shape / base + exposure[row]))
    )
    return posterior.worst_gap(model, below | groups)


def of_means(model: Any) -> Gap | None:
    """Given the standard errors that hbstan found from the rows."""
    data, summary = model.to_stan().data, model.summary()
    estimate, se = summary["raw"].to_numpy(), summary["se"].to_numpy()

    def log_density(points: Array) -> Array:
        likelihood = stats.norm.logpdf(estimate, points[:, :1], np.hypot(se, np.exp(points[:, 1:]))).sum(axis=1)
        prior = stats.t.logpdf(points[:, 0] * unit, 3, data["base_location"], data["base_scale"])
        return likelihood + prior + _log_half_t(points[:, 1] + np.log(unit), 3, data["spread_scale"])

    unit = data["spread_scale"]  # keeps the proposal's covariance well scaled
    estimate, se = estimate / unit, se / unit
    drawn = np.hstack([_draws(model, "base") / unit, np.log(_draws(model, "scale") / unit)])
    posterior = Weighted.around(drawn, log_density, 10_000)
    base, scale = posterior.points[:, 0], np.exp(posterior.points[:, 1])

    def law(row: int) -> Any:
        own = scale**2 / (scale**2 + se[row] ** 2)
        return stats.norm((base + own * (estimate[row] - base)) * unit, se[row] * np.sqrt(own) * unit)

    below = _under_limits(model.population(), {"base": base * unit, "scale": scale * unit})
    return posterior.worst_gap(model, below | _under_groups_limits(summary, law))


def of_regression(model: Any) -> Gap | None:
    """With one varying intercept, for the families whose likelihood has one peak in it."""
    try:
        data = model.to_stan().data
    except OptionError:  # counts beyond Stan's integers
        return None
    if data["z"].shape[1] > 1 or model.family == "student":
        return None
    coef, summary, population = _draws(model, "coef"), model.summary(), model.population()
    noise = {"normal": ["sigma"], "negative_binomial": ["shape"]}.get(model.family, [])
    drawn = np.hstack([coef, *(np.log(_draws(model, name)) for name in ["sd", *noise])])
    centre, root = drawn.mean(axis=0), np.linalg.qr((drawn - drawn.mean(axis=0)) / len(drawn) ** 0.5, mode="r")

    def log_density(whitened: Array, nodes: int = NODES) -> Array:
        own, log_sd, log_noise = np.hsplit(centre + whitened @ root, [coef.shape[1], coef.shape[1] + 1])
        standard = np.linalg.solve(data["prior_root"], (own - data["prior_mean"]).T)
        prior = -0.5 * (standard**2).sum(axis=0) + _log_half_t(log_sd[:, 0], *data["scale_prior"][0])
        prior += _log_half_t(log_noise * (1 if model.family == "normal" else -0.5), *data["noise_prior"]).sum(axis=1)
        sd, noise = np.exp(log_sd[:, 0]), np.exp(log_noise.sum(axis=1))
        return prior + _log_marginal(model.family, data, own, sd, noise, nodes)

    whitened = np.linalg.solve(root.T, (drawn - centre).T).T
    some = whitened[evenly(len(whitened), 20)]
    with np.errstate(all="ignore"):
        if not (log_density(some) - log_density(some, CHECKING_NODES)).std() < LARGEST_QUADRATURE_ERROR:
            return None

    def gap_from(size: int) -> Gap | None:
        posterior = Weighted.around(whitened, log_density, size)
        own, logs = np.hsplit(centre + posterior.points @ root, [coef.shape[1]])
        below = _under_limits(summary, dict(zip(summary.index, own.T)))
        below |= _under_limits(population, dict(zip(population.index, np.exp(logs.T))))
        return posterior.worst_gap(model, below)

    # A quick answer can miss a tail, so a disagreement is looked at again.
    gap = gap_from(size := int(np.clip(1e6 / data["N"], 400, 4000)))
    return gap_from(10 * size) if gap and gap.excess > TOLERATED_GAP / 4 else gap


def _log_marginal(family: str, data: dict[str, Any], coef: Array, sd: Array, noise: Array, nodes: int) -> Array:
    """By Gauss-Hermite quadrature about each group's peak, which Newton's method finds from differences."""
    order = np.argsort(data["level"][0])
    group, y = data["level"][0][order] - 1, data["y"][order, None]
    starts, shared = np.searchsorted(group, np.arange(group[-1] + 1)), data["x"][order] @ coef[:, : data["P"]].T
    cuts = np.pad(coef[:, data["P"] :].T, [(1, 1), (0, 0)], constant_values=[(-np.inf, np.inf), (0, 0)])

    def log_integrand(effect: Array) -> Array:
        rows = _log_likelihood(family, y, shared + effect[group], noise, cuts)
        return np.add.reduceat(rows, starts) - 0.5 * (effect / sd) ** 2 - np.log(sd)

    peak = np.zeros((len(starts), len(sd)))
    width, here = peak + np.minimum(sd, noise) / 10, log_integrand(peak)
    reach = np.full_like(peak, np.inf if family == "normal" else 2)
    for _ in range(40):
        step = width / 10
        low, high = log_integrand(peak - step), log_integrand(peak + step)
        width = np.fmin(step / np.sqrt(2 * here - low - high), sd)
        move = np.clip(width**2 * (high - low) / (2 * step), -reach, reach)
        if not (np.abs(move) > width / 4).any():
            break
        there = log_integrand(peak + move)
        reach = np.where(there >= here, reach, np.abs(move) / 2)
        peak, here = np.where(there >= here, peak + move, peak), np.fmax(here, there)
    total = sum(
        weight * np.exp(log_integrand(peak + node * width) - here + node**2 / 2)
        for node, weight in zip(*np.polynomial.hermite_e.hermegauss(nodes))
    )
    return (here + np.log(total * width)).sum(axis=0) + _log_noise_terms(family, y, noise)


def _log_likelihood(family: str, y: Array, eta: Array, noise: Array, cuts: Array) -> Array:
    """The terms that depend on the predictor."""
    match family:
        case "normal":
            return -0.5 * ((y - eta) / noise) ** 2
        case "binomial":
            return special.log_expit((2 * y - 1) * eta)
        case "poisson":
            log_y = np.log(y.clip(1))
            return y * (eta - log_y + 1) - np.exp(eta)
        case "negative_binomial":
            logit = eta - np.log(noise)
            return y * special.log_expit(logit) + noise * special.log_expit(-logit)
        case _:
            low, high = cuts[y[:, 0].astype(int)], cuts[y[:, 0].astype(int) + 1]
            return special.log_expit(high - eta) + special.log_expit(eta - low) + np.log(-np.expm1(low - high))


def _log_noise_terms(family: str, y: Array, noise: Array) -> Array | float:
    if family == "negative_binomial":
        return (-special.betaln(noise, y + 1) - np.log(noise + y)).sum(axis=0)
    return -len(y) * np.log(noise) if family == "normal" else 0
