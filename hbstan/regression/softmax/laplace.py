"""The Laplace approximation to a softmax regression's posterior, and how good it is."""

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.mcmc.diagnostics import Diagnostics
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings
from hbstan.regression.softmax.mode import Mode

LARGEST_ERROR = 0.1  # in posterior sds, for any one coefficient's mean, sd or 95% limits
REMEDY = 'Use method="hmc", which may be slow, or method="map" for predictions without intervals.'
NO_GROUP_SCALES = f"A Gaussian approximation cannot learn the sd of groups' effects. {REMEDY}"


def at_mode(mode: Mode) -> Run:
    notes = [*_scale_note(mode), "The coefficients are the posterior mode, without uncertainty."]
    return Run(Diagnostics("map", problems=_stalled(mode), notes=notes))


def laplace(mode: Mode, size: int, settings: Settings) -> tuple[Array, Run]:
    half = mode.exact.noise(max(size // (2 * settings.chains), 1) * settings.chains, settings.rng())
    pairs = budgets.LAPLACE_CHECK_PAIRS.count_for(mode.problem.x.size * mode.coef.shape[1] + 20_000)
    trial = np.concatenate([half[:pairs], -half[:pairs]])
    centre, gradients = _recentred(mode, trial)
    steps = np.array([mode.exact.solve(gradient) for gradient in gradients])
    error, problems = np.abs(stein_errors(steps, trial, half.std(axis=0))).sum(axis=0).max(), _stalled(mode)
    note = f"The Gaussian approximation is off by about {error:.2g} sd at most, in any coefficient's mean or limits."
    if not error < LARGEST_ERROR:
        problems.append(f"The posterior is too skewed for the Laplace approximation. {REMEDY}")
    if mode.log_scale_sd[1:].any():
        problems.append(NO_GROUP_SCALES)
    draws = settings.rng(1).permutation(centre + np.concatenate([half, -half]))  # mirrored, for an exact mean
    return draws, Run(Diagnostics("laplace", problems=problems, notes=[*_scale_note(mode), note]))


def _recentred(mode: Mode, noise: Array) -> tuple[Array, Array]:
    """A skewed posterior's mean is not its mode: take a Newton step on the average gradient, if that helps."""
    losses, gradients = mode.losses(mode.coef + noise)
    step = mode.exact.solve(gradients.mean(axis=0))
    for length in (1, 1 / 3):
        moved, moved_gradients = mode.losses(mode.coef - length * step + noise)
        if moved.mean() < losses.mean():
            return mode.coef - length * step, moved_gradients
    return mode.coef, gradients


def stein_errors(steps: Array, noise: Array, sd: Array) -> Array:
    """How far each coefficient's 95% limits are moved, in sds, by errors in its mean, its sd and its skewness.

    Were the posterior this Gaussian, the Newton step from any draw would undo its noise. By Stein's identities, the
    rest gives the error in the mean by its average, in the variance by its slope, and in the skewness by its curve.
    """
    left, standard = (steps - noise) / sd, noise / sd
    return np.stack([(left * shape).mean(axis=0) for shape in (1, standard, (standard**2 - 1) / 2)])


def _stalled(mode: Mode) -> list[str]:
    stalled = mode.distance > 0.01 * mode.coef.size + 0.1
    return ["The search for the mode stalled. Fix a smaller scale, or rescale extreme features."] * stalled


def _scale_note(mode: Mode) -> list[str]:
    return ["The scale is a point estimate."] if mode.log_scale_sd.any() else []
