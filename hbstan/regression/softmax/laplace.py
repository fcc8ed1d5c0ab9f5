"""The Laplace approximation to a softmax regression's posterior, and how good it is."""

from collections.abc import Sequence

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.mcmc.diagnostics import Diagnostics
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings
from hbstan.regression.softmax.mode import Mode

_LARGEST_ERROR = 0.1  # in posterior sds, for any one coefficient's mean, sd or 95% limits
_LARGEST_SHORTFALL = 0.1  # of a draw's log posterior from the Gaussian's, per coefficient
_REMEDY = 'Use method="nuts", which may be slow, or method="map" for predictions without intervals.'


def at_mode(mode: Mode, settings: Settings) -> tuple[Array, Run]:
    """The mode's diagnostics, with a few draws around it for the held-out checks."""
    notes = [*_scale_note(mode), "The coefficients are the posterior mode, without uncertainty."]
    return mode.coef + mode.curvature.noise(256, settings.rng()), Run(
        Diagnostics("map", problems=_stalled(mode), notes=notes)
    )


def laplace(mode: Mode, size: int, settings: Settings, is_reported: bool) -> tuple[Array, Run]:
    """Coefficients that are not reported, such as a network's, are checked only on average."""
    half = mode.curvature.noise(max(size // (2 * settings.chains), 1) * settings.chains, settings.rng())
    pairs = budgets.LAPLACE_CHECK_PAIRS.count_for(mode.problem.x.size * mode.coef.shape[1] + 20_000)
    trial = np.concatenate([half[:pairs], -half[:pairs]])
    centre, losses, gradients = _recentred(mode, trial)
    if is_reported:
        error, limit = _largest_error(mode, trial, gradients, half.std(axis=0)), _LARGEST_ERROR
        note = (
            f"The Gaussian approximation is off by about {error:.2g} sd at most, in any coefficient's mean or limits."
        )
    else:
        error, limit = abs((np.mean(losses) - mode.loss(mode.coef)[0]) / mode.coef.size - 0.5), _LARGEST_SHORTFALL
        note = f"The Gaussian approximation's log posterior is off by {error:.2g} per weight."
    problems = _stalled(mode)
    if not error < limit:
        problems.append(f"The posterior is too skewed for the Laplace approximation. {_REMEDY}")
    if mode.log_scale_sd[1:].any():
        problems.append(f"The Laplace approximation cannot learn the sd of groups' effects. {_REMEDY}")
    draws = settings.rng(1).permutation(centre + np.concatenate([half, -half]))  # mirrored, for an exact mean
    return draws, Run(Diagnostics("laplace", problems=problems, notes=[*_scale_note(mode), note]))


def _recentred(mode: Mode, noise: Array) -> tuple[Array, Sequence[float], Sequence[Array]]:
    """A skewed posterior's mean is not its mode: take a Newton step on the average gradient, if that helps."""
    losses, gradients = zip(*(mode.loss(mode.coef + each) for each in noise))
    step = mode.curvature.solve(np.mean(gradients, axis=0))
    for length in (1, 1 / 3):
        moved, moved_gradients = zip(*(mode.loss(mode.coef - length * step + each) for each in noise))
        if np.mean(moved) < np.mean(losses):
            return mode.coef - length * step, moved, moved_gradients
    return mode.coef, losses, gradients


def _largest_error(mode: Mode, noise: Array, gradients: Sequence[Array], sd: Array) -> float:
    """Were the posterior this Gaussian, a Newton step from any draw would lead to its centre.

    By Stein's identities, what is left over gives each coefficient's errors: in the mean by its average, in the
    variance by its slope, and in the skewness by its curve. A skewness moves the 95% limits by about half as much.
    """
    left, standard = (np.array([mode.curvature.solve(gradient) for gradient in gradients]) - noise) / sd, noise / sd
    in_mean = np.abs(left.mean(axis=0))
    in_sd, skewness = (np.abs((left * shape).mean(axis=0)) for shape in (standard / 2, standard**2 - 1))
    return float((in_mean + 2 * in_sd + skewness / 2).max())


def _stalled(mode: Mode) -> list[str]:
    stalled = mode.distance > 0.01 * mode.coef.size + 0.1
    return ["The search for the mode stalled. Fix a smaller scale, or rescale extreme features."] * stalled


def _scale_note(mode: Mode) -> list[str]:
    return ["The scale is a point estimate."] if mode.log_scale_sd.any() else []
