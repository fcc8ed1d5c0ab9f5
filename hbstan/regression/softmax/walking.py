"""Sample a softmax regression with walkers, refitting their Gaussian until it suits the posterior."""

import numpy as np

from hbstan import budgets
from hbstan.arrays import blocks, single_threaded_blas
from hbstan.engine.progress import progress
from hbstan.mcmc import hamiltonian
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings
from hbstan.mcmc.walkers import Walkers
from hbstan.priors import PositivePrior
from hbstan.regression.softmax.density import Density
from hbstan.regression.softmax.mode import Mode
from hbstan.regression.softmax.terms import Reduced, SoftmaxDraws

_PILOT_MOVES, _MOST_PILOTS = 24, 5
_MOST_WALKERS = 8  # in a chain
_GAUSSIAN_STEP = 0.9  # a posterior that allows such steps has nothing to gain from another pilot


def walk(mode: Mode, scale: PositivePrior | float, reduced: Reduced, settings: Settings) -> tuple[SoftmaxDraws, Run]:
    with single_threaded_blas, progress("sampling"):
        density, walkers = _tuned(mode, scale, settings)
        per_chain = min(
            budgets.WALKERS_MULTIPLY_ADDS / density.cost / settings.chains, settings.draws / 50, _MOST_WALKERS
        )
        plan = hamiltonian.Plan(
            reduced.watched_names(density.learnt),
            lambda z: reduced.watched(density.coef(z), density.log_scale(z), density.learnt),
            int(per_chain) * settings.chains,
            budgets.KEPT_DRAWS.count_for(reduced.stored),
        )
        z, run = hamiltonian.sample(walkers, plan, settings)
    coef = np.concatenate([density.coef(z[block]) for block in blocks(len(z), density.size, budgets.PRODUCT_CELLS)])
    return reduced.labelled(coef, density.log_scale(z)), run


def _tuned(mode: Mode, scale: PositivePrior | float, settings: Settings) -> tuple[Density, Walkers]:
    step = 0.7
    for pilot in range(_MOST_PILOTS):
        density, rng = Density(mode, scale), settings.rng(20, pilot)
        per_chain = 4 if density.cost < 4e5 else 2 if density.cost < 1e7 else 1  # cheap walkers come almost free
        starts = rng.standard_normal((settings.chains * per_chain, density.size), density.kind)
        walkers = Walkers(density, starts, rng, step)
        z, gradients = walkers.explore(_PILOT_MOVES)
        step = walkers.step
        scales = np.expm1(density.log_scale(z) - density.scale_centre)[:, : density.learnt] / density.scale_sd
        has_arrived = (np.abs(scales.mean(axis=0)) < np.maximum(scales.std(axis=0), 1)).all()
        if has_arrived and (pilot or step > _GAUSSIAN_STEP):
            break
        mode = mode.around(density.coef(z), density.log_scale(z))
    if step < _GAUSSIAN_STEP:
        walkers.adapt(*walkers.explore(30), slice(None), longest=3)
        walkers.explore(10)
    else:  # a longer move would swing the coefficients from side to side, and leave their spread as it was
        walkers.adapt(z, gradients, slice(density.learnt), longest=1.15)
        walkers.explore(10, acceptance=0.9)  # a second step costs less than the draws that rejections would waste
    return density, walkers
