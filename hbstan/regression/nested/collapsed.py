"""Nested linear regression: Stan samples the scales, and the Gaussian effects are recovered from them exactly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from hbstan.arrays import Array, blocks
from hbstan.mcmc import sampling
from hbstan.mcmc.draws import Run
from hbstan.priors import PositivePrior, stan_prior

COEF_SCALE = 10.0


@dataclass(frozen=True)
class Hierarchy:
    """Standardised data, reduced to each innermost group's [x y]' [x y]. Siblings are adjacent."""

    products: Array
    parents: list[Array]  # for each tier, outermost first, each group's position in the tier above
    varying: int  # how many of the first coefficients vary

    def child_starts(self, tier: int) -> Array:
        return np.searchsorted(self.parents[tier], np.arange(self.parents[tier][-1] + 2))


@dataclass(frozen=True)
class NestedDraws:
    sigma: Array
    root: Array  # (draws, tiers, varying, varying): square roots of the effects' covariances
    coef: Array

    def taken(self, draws: Any) -> NestedDraws:
        return NestedDraws(self.sigma[draws], self.root[draws], self.coef[draws])


def stan_data(hierarchy: Hierarchy, prior: PositivePrior, limit: Array) -> dict[str, Any]:
    groups, tiers = len(hierarchy.products), range(len(hierarchy.parents))[::-1]
    starts = [hierarchy.child_starts(tier) + 1 for tier in tiers]
    family, parameters = stan_prior(prior)
    return {
        "P": hierarchy.products.shape[1] - 1,
        "Q": hierarchy.varying,
        "D": len(tiers),
        "groups": [*(len(hierarchy.parents[tier]) for tier in tiers), 1],
        "child_start": np.array([np.pad(each, (0, groups + 1 - len(each)), "edge") for each in starts]),
        "products": hierarchy.products[:, *np.triu_indices(hierarchy.products.shape[1])],
        "N": hierarchy.products[:, 0, 0].sum(),
        "family": family,
        "family_parameters": parameters,
        "coef_scale": COEF_SCALE,
        "limit": limit,
    }


def fit_nested(
    hierarchy: Hierarchy,
    prior: PositivePrior,
    limit: Array,
    settings: sampling.Settings,
    names: Sequence[str],
) -> tuple[NestedDraws, Run]:
    """`limit @ coef` must be positive, unless `limit` is zero. `names` label each tier's scales."""
    tiers, size = len(hierarchy.parents), hierarchy.varying
    widths = np.sqrt([len(parents) for parents in hierarchy.parents[::-1]])[:, None]

    def monitor(output: sampling.Output) -> tuple[Sequence[str], Array]:
        scales = output["z_scale"].reshape(-1, size, tiers).swapaxes(1, 2)[:, ::-1].reshape(settings.total, -1)
        correlations = output.get("z_correlation", scales[:, :0])
        every = ["sigma", *names, *(f"correlation[{position + 1}]" for position in range(correlations.shape[1]))]
        return every, np.column_stack([output["log_sigma"], scales, correlations])

    def start(rng: np.random.Generator) -> dict[str, Any]:
        return {
            "log_sigma": rng.normal(-1, 0.3),
            "z_scale": rng.normal(-1, 0.3, (tiers, size)) * widths,
            "z_correlation": np.zeros((tiers, size * (size - 1) // 2)),
        }

    data, attempts = stan_data(hierarchy, prior, limit), (sampling.Attempt(250, 0.85), *sampling.CAREFUL)
    output, run = sampling.sample("nested_regression", data, start, monitor, settings, attempts)
    root = output["root"].reshape(-1, size, size, tiers).transpose(0, 3, 2, 1)[:, ::-1]
    draws = NestedDraws(np.exp(output["log_sigma"]), root.copy(), output["log_sigma"])
    return replace(draws, coef=_overall(*_overall_moments(hierarchy, draws), limit, settings.rng(9))), run


def _overall_moments(hierarchy: Hierarchy, draws: NestedDraws) -> tuple[Array, Array]:
    """The mean and covariance of the overall coefficients at each draw of the scales, whatever their signs."""
    tops = [
        _upward(hierarchy, draws.taken(block))[0][..., 0, :]
        for block in blocks(len(draws.sigma), hierarchy.products.size)
    ]
    top = np.concatenate(tops, axis=-1).transpose(2, 0, 1)
    covariance = np.linalg.inv(top[:, :-1, :-1] + np.eye(top.shape[1] - 1) / COEF_SCALE**2)
    return (covariance @ top[:, :-1, -1:])[..., 0], covariance


def residual_share(hierarchy: Hierarchy) -> tuple[float, int]:
    """What is left of the response's squares once every innermost group has its own line, and of the rows' number."""
    products, size = hierarchy.products, hierarchy.varying
    inverse = np.linalg.pinv(products[:, :size, :size], rcond=1e-11, hermitian=True)
    left = (products[:, size:, size:] - products[:, size:, :size] @ inverse @ products[:, :size, size:]).sum(axis=0)
    rows, used = products[:, 0, 0].sum(), np.einsum("gij,gji->", inverse, products[:, :size, :size])
    values, axes = np.linalg.eigh(left[:-1, :-1])
    kept = values > 1e-11 * rows
    squares = left[-1, -1] - ((left[-1, :-1] @ axes[:, kept]) ** 2 / values[kept]).sum()
    return squares / products[:, -1, -1].sum(), round(rows - used - kept.sum())


def _upward(hierarchy: Hierarchy, draws: NestedDraws) -> tuple[Array, list[list[tuple[Array, Array]]]]:
    """The Stan program's eliminations, on arrays of (..., groups, draws), keeping what is needed to undo them."""
    products, size = hierarchy.products.transpose(1, 2, 0)[..., None] / draws.sigma**2, hierarchy.varying
    steps: list[list[tuple[Array, Array]]] = []
    for tier in range(len(hierarchy.parents))[::-1]:
        steps.insert(0, [])
        for direction in draws.root[:, tier].T:
            pull = np.einsum("migs,is->mgs", products[:, :size], direction)
            precision = 1 + np.einsum("igs,is->gs", pull[:size], direction)
            gain = pull / precision
            products -= pull[:, None] * gain
            steps[0].append((gain, precision))
        products = np.add.reduceat(products, hierarchy.child_starts(tier)[:-1], axis=2)
    return products, steps


def _overall(mean: Array, covariance: Array, limit: Array, rng: np.random.Generator) -> Array:
    coef = mean + (np.linalg.cholesky(covariance) @ rng.standard_normal((*mean.shape, 1)))[..., 0]
    if limit.any():  # draw the limited combination from its truncated normal, and move the coefficients along with it
        centre, sd = mean @ limit, np.sqrt(covariance @ limit @ limit)
        standard = ndtri_exp(log_ndtr(centre / sd) - rng.standard_exponential(len(sd)))
        coef += covariance @ limit * ((centre - sd * standard - coef @ limit) / sd**2)[:, None]
    return coef


def group_coefficients(hierarchy: Hierarchy, draws: NestedDraws, seed: int) -> Iterator[list[Array]]:
    """For each block of draws, every tier's coefficients as (coefficients, groups, draws); the root first."""
    rng = np.random.default_rng([seed, 1])
    for block in blocks(len(draws.sigma), hierarchy.products.size):
        some = draws.taken(block)
        tiers = [some.coef.T[:, None]]
        for tier, steps in enumerate(_upward(hierarchy, some)[1]):
            coef = tiers[-1][:, hierarchy.parents[tier]]
            for (gain, precision), direction in zip(steps[::-1], some.root[:, tier].T[::-1]):
                amount = (
                    gain[-1]
                    - (gain[:-1] * coef).sum(axis=0)
                    + rng.standard_normal(precision.shape) / np.sqrt(precision)
                )
                coef[: hierarchy.varying] += direction[:, None] * amount
            tiers.append(coef)
        yield tiers
