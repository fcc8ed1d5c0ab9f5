"""The directions in which `multilevel.stan` moves, and the rest of its data."""

from typing import Any

import numpy as np

from hbstan import priors
from hbstan.arrays import Array
from hbstan.regression.factors import factorised
from hbstan.regression.likelihoods import Gaussian, NegativeBinomial, StudentT
from hbstan.regression.multilevel.approximation import Approximation, State
from hbstan.regression.multilevel.exchanges import FEW_LEVELS, exchanges
from hbstan.regression.multilevel.problem import Block, Problem, parents

LKJ = 1.0


def model_data(problem: Problem) -> dict[str, Any]:
    """All that does not depend on the approximation."""
    likelihood, is_count = problem.likelihood, isinstance(problem.likelihood, NegativeBinomial)
    count, position = np.unique(likelihood.y[: len(problem.x) * is_count], return_inverse=True)
    own = [columns for columns in problem.block_columns for _ in range(columns.start, columns.stop)]
    scale_priors = [priors.stan_prior(block.prior) for block, _ in problem.columns]
    noise_priors = [priors.stan_prior(prior) for prior in problem.noise_priors]
    exchange_coef, exchange_effects = exchanges(problem)
    return {
        "N": len(problem.x),
        "family": likelihood.code,
        "y": likelihood.y,
        "n": likelihood.n,
        "base": problem.base,
        "weight": likelihood.n.sum(),
        "V": len(count),
        "count": count,
        "count_weight": np.bincount(position, likelihood.n[: len(position)]),
        "C": len(own),
        "M": problem.starts[-1],
        "start": problem.starts + 1,
        "first": [columns.start + 1 for columns in own],
        "last": [columns.stop for columns in own],
        "level": np.array([block.codes + 1 for block, _ in problem.columns]),
        "unit": np.array(_units(problem)) + 1,
        "P": problem.x.shape[1],
        "K": exchange_coef.shape[1],
        "exchange_coef": exchange_coef,
        "exchange_effects": exchange_effects,
        "G": len(problem.gap),
        "gap": problem.gap,
        "gap_base": problem.gap_base,
        "gap_count": problem.gap_count,
        "scale_family": [code for code, _ in scale_priors],
        "scale_prior": [parameters for _, parameters in scale_priors],
        "noise_family": [code for code, _ in noise_priors],
        "noise_prior": [parameters for _, parameters in noise_priors],
        "log_unit": np.log(problem.unit),
        "lkj": LKJ,
    }


def move_data(approximation: Approximation, typical: State) -> dict[str, Any]:
    problem, directions = approximation.problem, _directions(approximation)
    values = [problem.z @ direction for direction in directions]
    information = [
        np.bincount(block.codes, approximation.weights * value**2, block.levels)
        for (block, _), value in zip(problem.columns, values)
    ]
    variance = np.exp(2 * typical.noise[0]) if isinstance(problem.likelihood, Gaussian | StudentT) else 1
    return {
        "direction": np.array(directions),
        "value": np.array(values),
        "information": np.concatenate([[], *information]) * variance,
        "weak": [
            int(_is_weak(block, each * (row @ row)))
            for (block, _), each, row in zip(problem.columns, information, typical.root)
        ],
        # Any more would make proposals narrower than the posterior of an sd near zero, whose tail then mixes slowly.
        "root_precision": 0.125 / (typical.root**2).sum(axis=1),
        "following": approximation.following,
        "x": approximation.moved_x,
        # Stan refuses a matrix that is over 1e-8 from symmetric, as rounding leaves a large one.
        "x_information": (approximation.x_information + approximation.x_information.T) * (variance / 2),
    }


def _is_weak(block: Block, relative_information: Array) -> bool:
    """Given the effects, a scale forgets its last value at about the mean square of their determined shares."""
    determined = relative_information / (1 + relative_information)
    return len(block.columns) > 1 or block.levels <= FEW_LEVELS or bool((determined**2).mean() < 0.35)


def _directions(approximation: Approximation) -> list[Array]:
    """For each column: its own effects move by 1, and the later ones of its chain to their conditional means."""
    problem, directions = approximation.problem, []
    for columns, span, precision in zip(problem.chain_columns, approximation.chains, approximation.chain_precision):
        for column in range(columns.start, columns.stop):
            direction = np.zeros(problem.starts[-1])
            direction[problem.effects_of(slice(column, column + 1))] = 1
            later = slice(problem.starts[column + 1] - span.start, None)
            if column + 1 < columns.stop:
                direction[span][later] = -factorised(precision[later, later]).solve(
                    (precision @ direction[span])[later]
                )
            directions.append(direction)
    return directions


def _units(problem: Problem) -> list[Array]:
    """For each column, the level of it that each effect follows."""
    units = []
    for columns in problem.chain_columns:
        for column in range(columns.start, columns.stop):
            units.append(np.zeros(problem.starts[-1], dtype=int))
            nested = [parents(block, problem.columns[column][0]) for block, _ in problem.columns[column : columns.stop]]
            units[-1][problem.effects_of(slice(column, columns.stop))] = np.concatenate(nested)
    return units
