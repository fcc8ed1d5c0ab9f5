"""The marginal likelihood of a multilevel regression: of the outcomes, given the features and the groups.

The bridge's proposal for the effects is their Laplace approximation given all else, so that their number matters only
as far as they are not Gaussian. A point is all else: the standard coefficients, each block's spreads, and the noise.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.special import betaln

from hbstan import budgets, priors
from hbstan.arrays import Array, first_rows, spans
from hbstan.mcmc.evidence import Evidence, bridged, no_evidence, with_fixed
from hbstan.mcmc.sampling import Settings
from hbstan.regression.factors import factorised
from hbstan.regression.multilevel.design import INTERCEPT
from hbstan.regression.multilevel.families import PoissonFamily
from hbstan.regression.multilevel.moves import LKJ
from hbstan.regression.multilevel.problem import Block
from hbstan.regression.multilevel.specification import MultilevelDraws, Specification

MOST_ROWS, MOST_CROSSED_EFFECTS = 200_000, 1000  # the latter, outside the largest chain, make a dense factor
_NEWTON_STEPS = 2


def of_multilevel(specification: Specification, draws: MultilevelDraws, settings: Settings) -> Evidence:
    _check_defined(specification)
    joint, rng = _Joint(specification, draws), settings.rng(31)

    def proposed(learnt: Array) -> Array:
        return np.array([joint.log_ratio(point, rng) for point in with_fixed(learnt, joint.is_learnt, joint.points[0])])

    def drawn(rows: Array) -> Array:
        return np.array([joint.log_ratio(joint.points[row], joint.effects[row]) for row in rows])

    if not joint.is_learnt.any():
        no_evidence("it needs a shared coefficient, or a scale that is learnt")
    most = budgets.EVIDENCE_DRAWS.count_for(len(specification.x))
    return bridged(joint.points[:, joint.is_learnt], proposed, settings, most=most, of_draws=drawn)


def _check_defined(specification: Specification) -> None:
    options, family, problem = specification.options, specification.family, specification.problem
    named = options.coef if isinstance(options.coef, dict) else {}
    if specification.signs or any(name in named for name in specification.names[specification.x.shape[1] :]):
        no_evidence("with sign=, or a prior on a cut point, the prior has no known normalising constant")
    needed = specification.names if family.has_units else [INTERCEPT] * isinstance(family, PoissonFamily)
    unstated = [f"coef= for {name!r}" for name in needed if name not in named]
    if family.has_units:
        scales = [
            options.scale.get(term.name) if isinstance(options.scale, dict) else options.scale
            for term in specification.design.varying
        ]
        unstated += ["scale="] * (None in scales) + ["noise="] * (options.noise is None and not specification.has_se)
    if unstated:
        no_evidence(
            f"the default prior is set from these same data. Give {', '.join(unstated)} from what you knew before"
        )
    sizes = sorted(sum(block.levels * len(block.columns) for block in chain) for chain in problem.chains)
    if len(specification.x) > MOST_ROWS or sum(sizes[:-1]) > MOST_CROSSED_EFFECTS:
        no_evidence(
            f"it takes up to {MOST_ROWS:,} rows, and {MOST_CROSSED_EFFECTS:,} effects beside the largest factor's"
        )


class _Joint:
    """In the sampler's units."""

    def __init__(self, specification: Specification, draws: MultilevelDraws) -> None:
        self.specification, self.problem = specification, specification.problem
        prior, kept = specification.coefficient_prior, draws.effect_draws
        parts, effects = [linalg.solve_triangular(prior.root, (draws.coef[kept] - prior.mean).T).T], []
        is_learnt = [True] * len(prior.mean)
        for block in self.problem.blocks:
            from_user = np.linalg.inv(block.to_user * specification.unit)
            parts.append(_spreads(from_user @ draws.root[block.term][kept][:, block.columns][:, :, block.columns]))
            is_learnt += [isinstance(block.prior, priors.Prior)] * parts[-1].shape[1]
            effects.append(
                (from_user @ draws.effects[block.term][:, block.columns]).swapaxes(0, 1).reshape(-1, len(kept))
            )
        parts.append(specification.sampled_noise(draws.noise, len(draws.coef))[kept])
        self.is_learnt = np.array(is_learnt + [isinstance(each, priors.Prior) for each in specification.noise_priors])
        self.points, self.spans = np.hstack(parts), spans([part.shape[1] for part in parts])
        self.effects = np.vstack([np.zeros((0, len(kept))), *effects]).T
        self.typical_effects = self.effects.mean(axis=0)
        self.z = self.problem.z[first_rows(specification.problem_rows, len(specification.x))]

    def log_ratio(self, point: Array, effects: Array | np.random.Generator) -> float:
        """The joint density with the data, over the approximation's density of these effects, or of a draw from it."""
        coef, *spreads, noise = (point[span] for span in self.spans)
        density = -(coef @ coef + len(coef) * math.log(2 * math.pi)) / 2 + self._log_noise_prior(noise)
        whiteners = []
        for block, own in zip(self.problem.blocks, spreads):
            root, log_prior = _root(block, own, self.specification.unit)
            density += log_prior - block.levels * np.log(root.diagonal()).sum()
            whiteners.append(sparse.kron(np.linalg.inv(root), sparse.eye_array(block.levels)))
        if not whiteners:
            return density + self._log_likelihood(coef, self.typical_effects, noise)
        whitener = sparse.block_diag(whiteners, format="csr")
        try:
            mean, square_root, factor = self._laplace(coef, whitener, noise)
        except RuntimeError:  # a proposal so far out that the curvature is singular
            return -math.inf
        if isinstance(effects, np.random.Generator):
            effects = mean + factor.solve(effects.standard_normal(square_root.shape[0]) @ square_root)
        approximate = np.log(np.abs(factor.U.diagonal())).sum() - np.square(square_root @ (effects - mean)).sum()
        return (
            density
            - (np.square(whitener @ effects).sum() + approximate) / 2
            + self._log_likelihood(coef, effects, noise)
        )

    def _laplace(self, coef: Array, whitener: sparse.csr_array, noise: Array) -> tuple[Array, sparse.csr_array, Any]:
        """The effects' mean, a tall square root of their precision, and its factors."""
        problem, mean = self.problem, self.typical_effects
        likelihood = replace(problem.likelihood, noise=noise)
        for _ in range(_NEWTON_STEPS):
            predictor = problem.predictor(coef, mean)
            root = sparse.vstack([problem.z * np.sqrt(likelihood.weights(predictor))[:, None], whitener], format="csr")
            factor = factorised((root.T @ root).tocsc())
            mean = mean - factor.solve(likelihood.loss(predictor)[1] @ problem.z + whitener @ mean @ whitener)
        return mean, root, factor

    def _log_noise_prior(self, noise: Array) -> float:
        logs = noise + [math.log(self.specification.unit), 0]
        pairs = zip(self.specification.noise_priors, logs)
        return sum(float(prior.log_density(log)) for prior, log in pairs if isinstance(prior, priors.PositivePrior))

    def _log_likelihood(self, standard: Array, effects: Array, noise: Array) -> float:
        """With the constant of ordered cut points, of whose equally likely orders the prior keeps one."""
        own, seen = self.specification, self.specification.seen
        coef, cuts = np.split(own.coefficient_prior.mean + own.coefficient_prior.root @ standard, [own.x.shape[1]])
        if (np.diff(cuts) <= 0).any():
            return -math.inf
        predictor = own.x @ coef + own.unit * (self.z @ effects)
        values = own.reported_noise(noise[None]) | {"cut": cuts[:, None]}
        rows = own.family.log_density(seen.y[:, None], seen.size[:, None], predictor[:, None], values)
        return seen.weight @ rows[:, 0] + math.lgamma(len(cuts) + 1)


def _spreads(root: Array) -> Array:
    """From square roots of covariances: the log sds, and the inverse tanh of the partial correlations."""
    root = np.linalg.cholesky(root @ root.swapaxes(1, 2))
    left = np.sqrt(np.cumsum(root[..., ::-1] ** 2, axis=2)[..., ::-1])
    row, column = np.tril_indices(root.shape[1], -1)
    return np.hstack([np.log(left[..., 0]), np.arctanh(root[:, row, column] / left[:, row, column])])


def _root(block: Block, spreads: Array, unit: float) -> tuple[Array, float]:
    """The inverse of `_spreads`, and their log prior. Under LKJ's, partial correlations are independent Betas."""
    size = len(block.columns)
    (log_sd, angle), (row, column) = np.split(spreads, [size]), np.tril_indices(size, -1)
    share, left = np.eye(size), np.ones((size, size))
    share[row, column], left[row, column + 1] = np.tanh(angle), 1 / np.cosh(angle)
    root = np.exp(log_sd)[:, None] * share * np.cumprod(left, axis=1)
    if not isinstance(block.prior, priors.PositivePrior):
        return root, 0
    shape = LKJ + (size - 2 - column) / 2
    correlations = -(2 * shape * np.log(np.cosh(angle)) + betaln(shape, 0.5)).sum()
    return root, block.prior.log_density(log_sd + math.log(unit)).sum() + correlations
