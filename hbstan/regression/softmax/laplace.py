"""The Laplace approximation to a softmax regression's posterior, and how good it is."""

import numpy as np
from scipy.special import softmax

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.mcmc.diagnostics import Diagnostics
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings
from hbstan.regression.softmax.mode import Mode

# How far a draw's log posterior may fall short of the Gaussian's, per coefficient.
_LARGEST_SHORTFALL = 0.1


def at_mode(mode: Mode, settings: Settings) -> tuple[Array, Run]:
    """The mode's diagnostics, with a few draws around it for the held-out checks."""
    notes = [*_scale_note(mode), "The coefficients are the posterior mode, without uncertainty."]
    return mode.coef + mode.curvature.noise(256, settings.rng())[0], Run(
        Diagnostics("map", problems=_stalled(mode), notes=notes)
    )


def laplace(mode: Mode, size: int, settings: Settings) -> tuple[Array, Run]:
    half, log_density = mode.curvature.noise(max(size // (2 * settings.chains), 1) * settings.chains, settings.rng())
    pairs = budgets.LAPLACE_CHECK_PAIRS.count_for(mode.problem.x.size * mode.coef.shape[1] + 20_000)
    trial = np.concatenate([half[:pairs], -half[:pairs]])
    centre, losses = _recentred(mode, trial)
    log_ratio = mode.loss(mode.coef)[0] - losses - np.tile(log_density[:pairs], 2)
    share = 1 / (softmax(log_ratio) ** 2).sum() / len(log_ratio)
    shortfall = abs(log_ratio.mean()) / mode.coef.size
    quality = "close to the exact posterior" if share > 0.5 else "rough, so coefficients' intervals are approximate"
    note = (
        f"The Gaussian approximation is {quality}. Importance weights keep {share:.0%} of "
        f"{len(log_ratio)} draws, and the log posterior is off by {shortfall:.2g} per coefficient."
    )
    problems = _stalled(mode)
    if not shortfall < _LARGEST_SHORTFALL:
        problems.append(
            'The posterior is too skewed for the Laplace approximation. Use method="nuts", or a smaller scale.'
        )
    draws = settings.rng(1).permutation(centre + np.concatenate([half, -half]))  # mirrored, for an exact mean
    return draws, Run(Diagnostics("laplace", problems=problems, notes=[*_scale_note(mode), note]))


def _recentred(mode: Mode, noise: Array) -> tuple[Array, Array]:
    """A skewed posterior's mean is not its mode: take a Newton step on the average gradient, if that helps."""
    losses, gradients = zip(*(mode.loss(mode.coef + each) for each in noise))
    step = mode.curvature.solve(np.mean(gradients, axis=0))
    for length in (1, 1 / 3):
        moved = np.array([mode.loss(mode.coef - length * step + each)[0] for each in noise])
        if moved.mean() < np.mean(losses):
            return mode.coef - length * step, moved
    return mode.coef, np.array(losses)


def _stalled(mode: Mode) -> list[str]:
    stalled = mode.distance > 0.01 * mode.coef.size + 0.1
    return ["The search for the mode stalled. Fix a smaller scale, or rescale extreme features."] * stalled


def _scale_note(mode: Mode) -> list[str]:
    return ["The scale is a point estimate."] if mode.log_scale_sd.any() else []
