"""The Laplace approximation to a softmax regression's posterior, and how good it is."""

import numpy as np
from scipy.special import softmax

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.inference.softmax_mode import Peak
from hbstan.posterior.diagnostics import Diagnostics
from hbstan.posterior.draws import Run
from hbstan.posterior.sampling import Settings

# How far a draw's log posterior may fall short of the Gaussian's, per coefficient.
_LARGEST_SHORTFALL = 0.1


def at_mode(peak: Peak, settings: Settings) -> tuple[Array, Run]:
    """The mode's diagnostics, with a few draws around it for the held-out checks."""
    notes = [*_scale_note(peak), "The coefficients are the posterior mode, without uncertainty."]
    return peak.coef + peak.curvature.noise(256, settings.rng())[0], Run(
        Diagnostics("map", problems=_stalled(peak), notes=notes)
    )


def laplace(peak: Peak, size: int, settings: Settings) -> tuple[Array, Run]:
    half, log_density = peak.curvature.noise(max(size // (2 * settings.chains), 1) * settings.chains, settings.rng())
    pairs = budgets.LAPLACE_CHECK_PAIRS.count_for(peak.problem.x.size * peak.coef.shape[1] + 20_000)
    trial = np.concatenate([half[:pairs], -half[:pairs]])
    centre, losses = _recentred(peak, trial)
    log_ratio = peak.loss(peak.coef)[0] - losses - np.tile(log_density[:pairs], 2)
    share = 1 / (softmax(log_ratio) ** 2).sum() / len(log_ratio)
    shortfall = abs(log_ratio.mean()) / peak.coef.size
    quality = "close to the exact posterior" if share > 0.5 else "rough, so coefficients' intervals are approximate"
    note = (
        f"The Gaussian approximation is {quality}. Importance weights keep {share:.0%} of "
        f"{len(log_ratio)} draws, and the log posterior is off by {shortfall:.2g} per coefficient."
    )
    problems = _stalled(peak)
    if not shortfall < _LARGEST_SHORTFALL:
        problems.append(
            'The posterior is too skewed for the Laplace approximation. Use method="nuts", or a smaller scale.'
        )
    draws = settings.rng(1).permutation(centre + np.concatenate([half, -half]))  # mirrored, for an exact mean
    return draws, Run(Diagnostics("laplace", problems=problems, notes=[*_scale_note(peak), note]))


def _recentred(peak: Peak, noise: Array) -> tuple[Array, Array]:
    """A skewed posterior's mean is not its mode: take a Newton step on the average gradient, if that helps."""
    losses, gradients = zip(*(peak.loss(peak.coef + each) for each in noise))
    step = peak.curvature.solve(np.mean(gradients, axis=0))
    for length in (1, 1 / 3):
        moved = np.array([peak.loss(peak.coef - length * step + each)[0] for each in noise])
        if moved.mean() < np.mean(losses):
            return peak.coef - length * step, moved
    return peak.coef, np.array(losses)


def _stalled(peak: Peak) -> list[str]:
    stalled = peak.distance > 0.01 * peak.coef.size + 0.1
    return ["The search for the mode stalled. Fix a smaller scale, or rescale extreme features."] * stalled


def _scale_note(peak: Peak) -> list[str]:
    return ["The scale is a point estimate."] if peak.log_scale_sd.any() else []
