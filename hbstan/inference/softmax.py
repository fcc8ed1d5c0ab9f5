"""The posterior of a softmax regression, by whitened NUTS, by the Laplace approximation, or at its mode."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.special import logsumexp, softmax

from hbstan.archive import saved
from hbstan.arrays import Array, evenly
from hbstan.errors import DataError
from hbstan.inference.softmax_mode import INTERCEPT_SCALE, Curvature, Problem, find_mode, polish
from hbstan.inference.whitening import sparse_data
from hbstan.posterior import sampling
from hbstan.posterior.diagnostics import Diagnostics
from hbstan.posterior.draws import Run, thinned
from hbstan.priors import PositivePrior

MOST_DENSE_COEFFICIENTS = 15_000
MOST_CROSS_TERMS = 200_000_000
_MOST_STORED = 10_000_000
_SINGLE_PRECISION_FROM = 5_000_000
# "auto" samples while a gradient takes about this many multiply-adds, which is a few minutes in all.
_NUTS_BUDGET = 16_000_000
# How far a Laplace draw's log posterior may fall short of the Gaussian's, per coefficient.
_LARGEST_SHORTFALL = 0.5


@saved
@dataclass(frozen=True)
class SoftmaxDraws:
    coef: Array  # (draws, 1 + columns, classes); the intercept is first
    effects: Array  # (draws, levels, classes)
    scale: Array  # (draws, 1 + blocks)

    def thinned(self, most: int) -> "SoftmaxDraws":
        order = np.arange(len(self.coef))
        return SoftmaxDraws(
            *(thinned(each, order, most, False) for each in (self.coef, self.effects)),
            self.scale[evenly(len(order), most)],
        )


def working_type(rows: int, columns: int) -> Any:
    """Large designs are held in single precision, which halves the time of every product."""
    return np.float32 if rows * columns > _SINGLE_PRECISION_FROM else float


class _Reduction:
    """Centre the design and keep the directions that it spans. In the others the posterior is the prior."""

    def __init__(self, design: Array, weight: Array) -> None:
        self.centre = (weight / weight.sum()).astype(design.dtype) @ design
        centred = design - self.centre
        if design.shape[1] > len(design):
            _, singular, axes = np.linalg.svd(centred.astype(float), full_matrices=False)
            values, axes = singular**2, axes.T
        else:
            values, axes = np.linalg.eigh((centred.T @ centred).astype(float))
        self.axes = axes[:, values > 1e-12 * values.max(initial=0) + 1e-20]
        self.x = np.ones((len(design), 1 + self.axes.shape[1]), design.dtype)
        self.x[:, 1:] = centred @ self.axes.astype(design.dtype)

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
    names: tuple[Sequence[str], Sequence[str], Sequence[Any]],
) -> tuple[SoftmaxDraws, SoftmaxDraws, Run]:
    """The draws, a few draws for held-out checks (even of a mode), and how they were made.

    `indexed` is each block's levels and values, and the blocks' sizes. `names` label the rows of the coefficients
    and effects, the scales, and the classes.
    """
    # An order of classes that ignores their names, so that renaming them changes nothing. The commonest is last.
    order = np.lexsort((np.sqrt(np.arange(len(counts))) @ counts, counts.sum(axis=0)))
    _check_size(min(design.shape) + 1, sum(indexed[2]), len(order) - 1)
    reduction = _Reduction(design, counts.sum(axis=1))
    problem = Problem(reduction.x, counts[:, order], *indexed)
    mode, log_scale, log_scale_sd = find_mode(problem, scale)
    curvature = Curvature(problem, mode, problem.prior_precision(log_scale))
    mode, distance = polish(problem, mode, problem.prior_precision(log_scale), curvature)
    stored = (1 + design.shape[1] + sum(indexed[2])) * len(order)
    basis = problem.basis[np.argsort(order)].T

    def labelled(coef: Array, log_scales: Array) -> SoftmaxDraws:
        scales = np.exp(np.broadcast_to(log_scales, (len(coef), len(log_scale))))
        dense = reduction.restored(coef[:, : problem.dense], scales[:, 0], settings.rng(9))
        kind = np.float32 if len(coef) * stored > _MOST_STORED / 4 else float
        parts = (
            (each.reshape(-1, len(basis)) @ basis).reshape(*each.shape[:2], len(order))
            for each in (dense, coef[:, problem.dense :])
        )
        return SoftmaxDraws(*(part.astype(kind, copy=False) for part in parts), scales)

    affordable = _gradient_cost(problem) <= _NUTS_BUDGET and stored * settings.total <= 5 * _MOST_STORED
    if method != "nuts" and not (method == "auto" and affordable):
        size = min(settings.total, max(_MOST_STORED // stored, 256)) if method != "map" else 256
        noise, run = _laplace(
            problem,
            mode,
            log_scale,
            curvature,
            distance,
            size,
            method,
            settings,
            isinstance(scale, PositivePrior),
        )
        draws = labelled(mode + noise, log_scale)
        return labelled(mode[None], log_scale) if method == "map" else draws, draws, run

    whitening = _Whitening(problem, mode, log_scale, log_scale_sd, curvature, scale)
    every = [f"coef[{row}, {label}]" for row in names[0] for label in names[2]]
    watched = evenly(len(every), 600)
    learnt = np.flatnonzero(log_scale_sd)

    def monitor(output: sampling.Output) -> tuple[Sequence[str], Array]:
        drawn = labelled(whitening.coef(output), output["log_scale"])
        values = np.concatenate([drawn.coef, drawn.effects], axis=1).reshape(settings.total, -1)[:, watched]
        return [*(every[i] for i in watched), *(f"scale[{names[1][i]}]" for i in learnt)], np.hstack(
            [values, drawn.scale[:, learnt]]
        )

    # With few rows per coefficient, the posterior is far from Gaussian and needs a metric of its own.
    gaussian = counts.sum() > 20 * mode.size and log_scale_sd.max() < 0.2
    attempts = (
        sampling.Attempt(75, 0.8, "unit_e") if gaussian else sampling.Attempt(250, 0.85),
        *sampling.CAREFUL,
    )
    start = sampling.near_origin(len(learnt) + mode.size)
    output, run = sampling.sample("softmax", whitening.stan_data(), start, monitor, settings, attempts)
    draws = labelled(whitening.coef(output), output["log_scale"])
    return draws, draws, run


def _check_size(columns: int, levels: int, contrasts: int) -> None:
    if columns * contrasts > MOST_DENSE_COEFFICIENTS or columns * levels * contrasts**2 > MOST_CROSS_TERMS:
        raise DataError(
            f"{columns:,} columns and {levels:,} indexed levels are too many for {contrasts + 1} classes. The limits are "
            f"{MOST_DENSE_COEFFICIENTS:,} dense coefficients, and {MOST_CROSS_TERMS:,} for dense times indexed ones. "
            "Leave out identifiers, or use NaiveBayes."
        )


def _gradient_cost(problem: Problem) -> float:
    contrasts = problem.basis.shape[1]
    likelihood = len(problem.x) * contrasts * (problem.dense + 30 * (1 + len(problem.block_sizes)))
    return likelihood + 6 * problem.dense * len(problem.scale_of) * contrasts**2


def _laplace(
    problem: Problem,
    mode: Array,
    log_scale: Array,
    curvature: Curvature,
    distance: float,
    size: int,
    method: str,
    settings: sampling.Settings,
    learnt: bool,
) -> tuple[Array, Run]:
    half, log_density = curvature.noise(
        max(size // (2 * settings.chains), 1) * settings.chains, settings.rng()
    )
    problems = []
    if distance > 0.01 * mode.size + 0.1:
        problems.append("The search for the mode stalled. Fix a smaller scale, or rescale extreme features.")
    notes = ["The scale is a point estimate."] * learnt
    if method == "map":
        notes.append("The coefficients are the posterior mode, without uncertainty.")
    else:
        precision = problem.prior_precision(log_scale)
        tried = int(np.clip(2e9 / (problem.x.size * mode.shape[1]), 16, 400))
        losses = np.array([problem.loss(mode + each, precision)[0] for each in half[:tried]])
        log_ratio = problem.loss(mode, precision)[0] - losses - log_density[:tried]
        share = 1 / (softmax(log_ratio) ** 2).sum() / len(log_ratio)
        shortfall = abs(log_ratio.mean()) / mode.size
        quality = (
            "close to the exact posterior"
            if share > 0.5
            else "rough: use predictions, and treat coefficients' intervals as approximate"
        )
        notes.append(
            f"The Gaussian approximation is {quality}. Importance weights keep {share:.0%} of {len(log_ratio)} draws, "
            f"and the log posterior is off by {shortfall:.2g} per coefficient."
        )
        if not shortfall < _LARGEST_SHORTFALL:
            problems.append(
                'The posterior is too skewed for the Laplace approximation. Use method="nuts", or a smaller scale.'
            )
    # Mirrored draws have exactly the right mean.
    noise = np.stack([half, -half], axis=1).reshape(-1, *mode.shape)
    return settings.rng(1).permutation(noise), Run(
        Diagnostics("map" if method == "map" else "laplace", problems=problems, notes=notes)
    )


class _Whitening:
    """The map from `z` to the coefficients, as in `softmax.stan`."""

    def __init__(
        self,
        problem: Problem,
        mode: Array,
        log_scale: Array,
        log_scale_sd: Array,
        curvature: Curvature,
        prior: PositivePrior | float,
    ) -> None:
        self.problem, self.curvature, self.prior = problem, curvature, prior
        self.log_scale, self.log_scale_sd, self.start = log_scale, log_scale_sd, mode
        contrasts, levels = mode.shape[1], len(mode) - problem.dense
        is_slope = np.tile(np.arange(problem.dense) > 0, contrasts)
        share, self.axes = linalg.eigh(np.diag(is_slope * np.exp(-2 * log_scale[0])), curvature.marginal)
        share = share.clip(0, 1)
        self.information, self.penalised = 1 - share, share * np.exp(2 * log_scale[0])
        dense, effects = curvature.split(mode)
        self.mode = self.axes.T @ (curvature.marginal @ dense)
        values, self.level_axes = np.linalg.eigh(curvature.level_blocks)
        self.effect_information = values.T.ravel().clip(0)
        self.effect_scale = np.tile(problem.scale_of[problem.dense :], contrasts)
        self.turn = self._by_level(self.level_axes, levels)
        self.effect_mode, self.effect_slope = effects @ self.turn, self.turn.T @ (curvature.slope @ self.axes)

    @staticmethod
    def _by_level(matrices: Array, levels: int) -> sparse.csr_array:
        level, row, column = np.indices(matrices.shape).reshape(3, -1)
        size = levels * matrices.shape[1]
        return sparse.csr_array(
            (matrices.ravel(), (row * levels + level, column * levels + level)), (size, size)
        )

    def coef(self, output: sampling.Output) -> Array:
        prior_precision = np.exp(-2 * output["log_scale"])
        _, dense, effects = np.split(
            output["z"], np.cumsum([np.count_nonzero(self.log_scale_sd), len(self.mode)]), axis=1
        )
        precision = self.information + self.penalised * prior_precision[:, :1]
        position = self.mode / precision + dense / np.sqrt(precision)
        given = self.effect_information + prior_precision[:, self.effect_scale]
        centre = self.effect_information + np.exp(-2 * self.log_scale[self.effect_scale])
        place = (
            self.effect_mode + (position - self.mode) @ self.effect_slope.T
        ) * centre / given + effects / np.sqrt(given)
        return self.curvature.joined(position @ self.axes.T, place @ self.turn.T)

    def stan_data(self) -> dict[str, Any]:
        problem = self.problem
        contrast, x = problem.basis[:-1] - problem.basis[-1], problem.x.astype(float)
        logits = problem.logits(self.start)
        shift = logsumexp(logits - logits[-1], axis=0)
        shifted = shift.max() > 100
        family, parameters = self.prior.stan() if isinstance(self.prior, PositivePrior) else (0, [0, 0])
        return {
            "N": len(x),
            "D": problem.dense,
            "C": len(contrast),
            "x": x,
            "total": problem.total,
            "x_count": x.T @ problem.counts[:, :-1],
            "shifted": int(shifted),
            "shift": shift * shifted,
            "B": len(problem.block_sizes),
            "U": len(self.level_axes),
            "level": problem.level + 1,
            "value": problem.value,
            "level_count": problem.indexed.T @ problem.counts[:, :-1],
            "axes": (contrast @ self.axes.reshape(len(contrast), -1)).reshape(self.axes.shape),
            **{name: getattr(self, name) for name in ("mode", "information", "penalised")},
            **{name: getattr(self, name) for name in ("effect_mode", "effect_information", "effect_slope")},
            "effect_scale": self.effect_scale + 1,
            **sparse_data("effect_axes", self._by_level(contrast @ self.level_axes, len(self.level_axes))),
            "S": np.count_nonzero(self.log_scale_sd),
            "scale_centre": self.log_scale,
            "scale_map": np.diag(self.log_scale_sd)[:, self.log_scale_sd > 0],
            "family": family,
            "family_parameters": parameters,
            "intercept_scale": INTERCEPT_SCALE,
        }
