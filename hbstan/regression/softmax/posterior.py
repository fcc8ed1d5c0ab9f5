"""The posterior of a softmax regression, by whitened NUTS, by the Laplace approximation, or at its mode."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array, blocks, evenly
from hbstan.errors import DataError
from hbstan.mcmc import sampling
from hbstan.mcmc.draws import Run, thinned
from hbstan.priors import PositivePrior
from hbstan.regression.likelihoods import Softmax
from hbstan.regression.softmax.laplace import at_mode, laplace
from hbstan.regression.softmax.mode import Mode
from hbstan.regression.softmax.problem import Problem
from hbstan.regression.softmax.whitening import CoefficientMap

MOST_DENSE_COEFFICIENTS = 15_000
MOST_CROSS_TERMS = 200_000_000
# Separable classes under a wide prior make a cliff in the density, at which even small steps can diverge.
_FOR_SEPARABLE_CLASSES = sampling.Attempt(1000, 0.9997, depth=12)
Names = tuple[Sequence[str], Sequence[str], Sequence[Any]]


@dataclass(frozen=True)
class SoftmaxDraws:
    coef: Array  # (draws, 1 + columns, classes); the intercept is first
    effects: Array  # (draws, levels, classes)
    scale: Array  # (draws, 1 + blocks)

    def thinned(self, most: int) -> "SoftmaxDraws":
        order = np.arange(len(self.coef))
        coef, effects = (thinned(each, order, most, stretch=False) for each in (self.coef, self.effects))
        return SoftmaxDraws(coef, effects, self.scale[evenly(len(order), most)])


def working_type(rows: int, columns: int) -> Any:
    """Large designs are held in single precision, which halves the time of every product."""
    return np.float32 if rows * columns > budgets.SINGLE_PRECISION_DESIGN else float


class _Reduction:
    """Centre the design and keep the directions that it spans. In the others the posterior is the prior."""

    def __init__(self, design: Array, weight: Array) -> None:
        self.centre = (weight / weight.sum()).astype(design.dtype) @ design
        rows = list(blocks(len(design), design.shape[1], budgets.PRODUCT_CELLS))
        if design.shape[1] > len(design):
            _, singular, axes = np.linalg.svd((design - self.centre).astype(float), full_matrices=False)
            values, axes = singular**2, axes.T
        else:
            centred = (design[block] - self.centre for block in rows)
            values, axes = np.linalg.eigh(sum((part.T @ part).astype(float) for part in centred))
        self.axes = axes[:, values > 1e-12 * values.max(initial=0) + 1e-20]
        self.x = np.ones((len(design), 1 + self.axes.shape[1]), design.dtype)
        turn = self.axes.astype(design.dtype)
        for block in rows:
            self.x[block, 1:] = (design[block] - self.centre) @ turn

    def restored(self, dense: Array, scale: Array, rng: np.random.Generator) -> Array:
        """(draws, 1 + columns, ...) from (draws, 1 + directions, ...)."""
        draws, _, width = dense.shape
        slopes = self.axes @ dense[:, 1:].swapaxes(0, 1).reshape(-1, draws * width)
        if draws > 1 and self.axes.shape[0] > self.axes.shape[1]:
            noise = rng.standard_normal(slopes.shape) * np.repeat(scale, width)
            slopes += noise - self.axes @ (self.axes.T @ noise)
        intercept = dense[:, 0].ravel() - self.centre @ slopes
        return np.vstack([intercept, slopes]).reshape(-1, draws, width).swapaxes(0, 1)


def fit_softmax(
    design: Array,
    counts: Array,
    indexed: tuple[Array, Array, list[int]],
    scale: PositivePrior | float,
    method: str,
    settings: sampling.Settings,
    names: Names,
    stretch: Array | None = None,
    is_reported: bool = True,
) -> tuple[SoftmaxDraws, SoftmaxDraws, Run]:
    """The draws, a few draws for held-out checks (even of a mode), and how they were made.

    `indexed` is each block's levels and values, and the blocks' sizes. `names` label the rows of the coefficients
    and effects, the scales, and the classes. The first columns of the design were multiplied by any `stretch`.
    """
    # An order of classes that ignores their names, so that renaming them changes nothing. The commonest is last.
    order = np.lexsort((np.sqrt(np.arange(len(counts))) @ counts, counts.sum(axis=0)))
    _check_size(min(design.shape) + 1, sum(indexed[2]), len(order) - 1)
    reduction = _Reduction(design, counts.sum(axis=1))
    problem = Problem(reduction.x, Softmax(counts[:, order]), *indexed)
    mode = Mode.of(problem, scale)
    stored = (1 + design.shape[1] + sum(indexed[2])) * len(order)
    basis = problem.likelihood.basis[np.argsort(order)].T

    def labelled(coef: Array, log_scale: Array = mode.log_scale) -> SoftmaxDraws:
        scales = np.exp(np.broadcast_to(log_scale, (len(coef), len(mode.log_scale))))
        dense = reduction.restored(coef[:, : problem.dense], scales[:, 0], settings.rng(9))
        if stretch is not None:
            dense[:, 1 : 1 + len(stretch)] = stretch @ dense[:, 1 : 1 + len(stretch)]
        kind = np.float32 if len(coef) * stored > budgets.STORED_COEFFICIENTS / 4 and stretch is None else float
        dense, effects = (
            np.tensordot(each, basis, 1).astype(kind, copy=False) for each in (dense, coef[:, problem.dense :])
        )
        return SoftmaxDraws(dense, effects, scales)

    if method == "map":
        coef, run = at_mode(mode, settings)
        return labelled(mode.coef[None]), labelled(coef), run
    cost = max(
        _gradient_cost(problem) / budgets.SOFTMAX_NUTS_MULTIPLY_ADDS,
        stored * settings.total / (5 * budgets.STORED_COEFFICIENTS),
    )

    def attempts() -> Iterator[tuple[SoftmaxDraws, Run]]:
        if method == "laplace" or (method == "auto" and cost > 1):
            size = min(settings.total, max(budgets.STORED_COEFFICIENTS // stored, budgets.PREDICTIVE_DRAWS))
            coef, run = laplace(mode, size, settings, is_reported)
            yield labelled(coef), run
        if method == "nuts" or (method == "auto" and cost <= budgets.SOFTMAX_NUTS_IF_NEEDED):
            yield _sample(mode, scale, labelled, settings, names)

    draws, run = sampling.first_to_pass(attempts())
    return draws, draws, run


def _sample(
    mode: Mode,
    scale: PositivePrior | float,
    labelled: Callable[[Array, Array], SoftmaxDraws],
    settings: sampling.Settings,
    names: Names,
) -> tuple[SoftmaxDraws, Run]:
    whitening, learnt = CoefficientMap(mode, scale), np.flatnonzero(mode.log_scale_sd)
    every = [f"coef[{row}, {label}]" for row in names[0] for label in names[2]]
    watched = evenly(len(every), budgets.MONITORED_COEFFICIENTS)

    def monitor(output: sampling.Output) -> tuple[Sequence[str], Array]:
        drawn = labelled(whitening.coef(output), output["log_scale"])
        values = np.concatenate([drawn.coef, drawn.effects], axis=1).reshape(settings.total, -1)[:, watched]
        labels = [*(every[i] for i in watched), *(f"scale[{names[1][int(i)]}]" for i in learnt)]
        return labels, np.hstack([values, drawn.scale[:, learnt]])

    # With few rows per coefficient, the posterior is far from Gaussian and needs a metric of its own.
    gaussian = mode.problem.likelihood.total.sum() > 20 * mode.coef.size and mode.log_scale_sd.max() < 0.2
    first = sampling.Attempt(75, 0.8, "unit_e") if gaussian else sampling.Attempt(250, 0.85)
    start = sampling.near_origin(len(learnt) + mode.coef.size)
    output, run = sampling.sample(
        "softmax", whitening.stan_data(), start, monitor, settings, (first, *sampling.CAREFUL, _FOR_SEPARABLE_CLASSES)
    )
    return labelled(whitening.coef(output), output["log_scale"]), run


def _check_size(columns: int, levels: int, contrasts: int) -> None:
    if columns * contrasts > MOST_DENSE_COEFFICIENTS or columns * levels * contrasts**2 > MOST_CROSS_TERMS:
        raise DataError(
            f"{columns:,} columns and {levels:,} levels are too many for {contrasts + 1} classes. The limits are "
            f"{MOST_DENSE_COEFFICIENTS:,} dense coefficients, and {MOST_CROSS_TERMS:,} for dense times indexed ones. "
            "Leave out identifiers, or use NaiveBayes."
        )


def _gradient_cost(problem: Problem) -> float:
    contrasts = problem.likelihood.basis.shape[1]
    likelihood = len(problem.x) * contrasts * (problem.dense + 30 * (1 + len(problem.block_sizes)))
    return likelihood + 6 * problem.dense * len(problem.scale_of) * contrasts**2
