"""Approximate a population without tiers, slice by slice along its log precision.

Given that one number, the base and the coefficients are nearly Gaussian. So Laplace's method on each slice gives a
close approximation, whatever the shape of the spread's own posterior, and it follows any funnel.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.pooling.groups.problem import Problem

_NEGLIGIBLE = 11  # below the highest log mass
_FEWEST = 11
_MOST = 160
_WIDEST_STEP = 0.5
_CELLS = 2048  # of even density, from which the log precision is drawn


@dataclass(frozen=True)
class Slices:
    log_precision: Array  # evenly spaced
    mode: Array
    root: Array  # of the covariance, and triangular
    log_mass: Array

    def reach(self) -> tuple[float, float]:
        """From just below the slices that matter to just above, and further where they run to an end."""
        grid, kept = self.log_precision, np.flatnonzero(self.log_mass > self.log_mass.max() - _NEGLIGIBLE)
        wider = np.concatenate([[grid[0] - np.ptp(grid)], grid, [grid[-1] + np.ptp(grid)]])
        return wider[kept[0]], wider[kept[-1] + 2]

    def draws(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """The coefficients, the log precision, and the log of their normalised density."""
        edges, width = np.linspace(*self.reach(), _CELLS, endpoint=False, retstep=True)
        log_chance = log_softmax(self._at(self.log_mass, edges + width / 2))
        cell = rng.choice(_CELLS, size, p=np.exp(log_chance))
        log_precision = edges[cell] + width * rng.random(size)
        z, root = rng.standard_normal((size, self.mode.shape[1])), self._at(self.root, log_precision)
        coef = self._at(self.mode, log_precision) + np.einsum("dij,dj->di", root, z)
        log_gaussian = -0.5 * (z**2 + np.log(2 * np.pi)).sum(axis=1) - _log_determinant(root)
        return coef, log_precision, log_chance[cell] - np.log(width) + log_gaussian

    def modes_at(self, log_precision: Array) -> Array:
        return np.column_stack([np.interp(log_precision, self.log_precision, column) for column in self.mode.T])

    def _at(self, values: Array, log_precision: Array) -> Array:
        """By the cubic through the nearest four. Importing SciPy's splines takes longer than the whole fit."""
        grid = self.log_precision
        place = (log_precision - grid[0]) / (grid[1] - grid[0])
        first = (np.floor(place).astype(int) - 1).clip(0, len(grid) - 4)
        a, b, c, d = (place - first - node for node in range(4))
        weights = np.array([-b * c * d / 6, a * c * d / 2, -a * b * d / 2, a * b * c / 6])
        return np.einsum("kd,kd...->d...", weights, values[first + np.arange(4)[:, None]])


def find_slices(problem: Problem) -> Slices | None:
    """Scan a wide range with some of the groups, and close in with them all. None if that does not settle."""
    some = problem.sampled(budgets.GROUPS_TO_FIND_THE_SPREAD)
    grid, start = (
        np.arange(-8.0, 40, 2) - 2 * np.log(problem.prior.unit),
        np.zeros(1 + problem.structure.design.shape[1]),
    )
    start[0] = some.overall
    try:
        with np.errstate(all="raise", under="ignore"):
            found = _refined(some, _sliced(some, grid, np.tile(start, (len(grid), 1))))
            return found if found is None or some is problem else _refined(problem, found)
    except np.linalg.LinAlgError, FloatingPointError:
        return None


def _refined(problem: Problem, slices: Slices) -> Slices | None:
    for _ in range(10):
        low, high = slices.reach()
        grid, step = np.linspace(low, high, np.clip(int((high - low) / _WIDEST_STEP) + 2, _FEWEST, _MOST), retstep=True)
        slices = _sliced(problem, grid, slices.modes_at(grid))
        new_low, new_high = slices.reach()
        # A cubic's error grows as the number of groups times the fourth power of the step.
        is_fine = step <= max((new_high - new_low) / 6, (5 / len(problem)) ** 0.25)
        if low <= new_low and new_high <= high and is_fine:
            return slices
    return None


def _sliced(problem: Problem, grid: Array, start: Array) -> Slices:
    """Newton's method on every slice at once. The more groups, the further off its last step may start."""
    mode, curvature, active = start.copy(), np.empty((*start.shape, start.shape[1])), np.arange(len(grid))
    for _ in range(20):
        gradient, curvature[active] = problem.slopes(mode[active], grid[active])
        step = np.linalg.solve(curvature[active], gradient[..., None])[..., 0]
        mode[active] += step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / (2 * problem.prior.unit), 1)
        active = active[(step * gradient).sum(axis=1) > 0.003 * np.sqrt(len(problem))]
        if not len(active):
            break
    root = np.linalg.inv(np.linalg.cholesky(curvature)).mT
    return Slices(grid, mode, root, problem.log_posterior(mode, grid) + _log_determinant(root))


def _log_determinant(root: Array) -> Array:
    return np.log(np.abs(np.diagonal(root, axis1=1, axis2=2))).sum(axis=1)
