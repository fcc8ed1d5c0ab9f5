"""Sample one or two parameters by Metropolis, with proposals from a grid that has closed in on their posterior."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import softmax

from hbstan.arrays import Array
from hbstan.mcmc.diagnostics import diagnose
from hbstan.mcmc.draws import Run
from hbstan.mcmc.independence import WARMUP, independence_chains
from hbstan.mcmc.sampling import Settings, first_to_pass

Density = Callable[[Array], Array]  # the log posterior of (points, parameters)
_SEARCH_SIDE, _SIDES = 20, (40, 100, 250)
_MOST_SEARCHES = 40
_NEGLIGIBLE = 16.0  # below the highest log density
_SPREAD_EVENLY = 0.02  # of the proposals, in case a cell's middle says too little of it


def sample_on_grid(log_density: Density, starts: Array, names: Sequence[str], settings: Settings) -> tuple[Array, Run]:
    """(draws, parameters). The search begins in the box that holds `starts`."""
    box = _closed_in(log_density, np.array([starts.min(axis=0), starts.max(axis=0)]))
    return first_to_pass((_sample(log_density, box, side, names, settings) for side in _SIDES), settings.can_pass())


def _cells(box: Array, side: int) -> tuple[Array, Array]:
    """Their middles, and the widths that they share."""
    width = (box[1] - box[0]) / side
    return box[0] + width * (np.indices([side] * len(width)).reshape(len(width), -1).T + 0.5), width


def _closed_in(log_density: Density, box: Array) -> Array:
    """Lowest and highest corners. A side moves in to the cells that matter, or out if they reach it."""
    for _ in range(_MOST_SEARCHES):
        middles, width = _cells(box, _SEARCH_SIDE)
        logs = log_density(middles)
        held = middles[logs >= logs.max() - _NEGLIGIBLE]
        ends, outwards = np.array([held.min(axis=0), held.max(axis=0)]), np.array([[-1], [1]])
        reaches_side = np.abs(ends - box) < width
        box = ends + outwards * width * np.where(reaches_side, _SEARCH_SIDE / 4, 2)
        if not reaches_side.any() and (box[1] - box[0] > width * _SEARCH_SIDE / 2).all():
            break
    return box


def _sample(log_density: Density, box: Array, side: int, names: Sequence[str], settings: Settings) -> tuple[Array, Run]:
    rng, (middles, width) = settings.rng(side), _cells(box, side)
    chance = (1 - _SPREAD_EVENLY) * softmax(log_density(middles)) + _SPREAD_EVENLY / len(middles)
    cell = rng.choice(len(middles), (WARMUP + settings.draws, settings.chains), p=chance)
    points = middles[cell] + width * rng.uniform(-0.5, 0.5, (*cell.shape, len(width)))
    logs = log_density(points.reshape(cell.size, -1)).reshape(cell.shape)
    held = independence_chains(logs - np.log(chance[cell]), rng)[WARMUP:].T, np.arange(settings.chains)[:, None]
    run = Run(diagnose("metropolis", names, points[held]), {"lp": logs[held]})
    return points[held].reshape(settings.total, -1), run
