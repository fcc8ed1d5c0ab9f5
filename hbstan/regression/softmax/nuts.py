"""Sample a softmax regression by NUTS, along the axes of its Gaussian approximation."""

from collections.abc import Sequence

import numpy as np

from hbstan.arrays import Array
from hbstan.mcmc import sampling
from hbstan.mcmc.draws import Run
from hbstan.priors import PositivePrior
from hbstan.regression.softmax.mode import Mode
from hbstan.regression.softmax.terms import Reduced, SoftmaxDraws
from hbstan.regression.softmax.whitening import CoefficientMap

# Separable classes under a wide prior make a cliff in the density, at which even small steps can diverge.
_FOR_SEPARABLE_CLASSES = sampling.Attempt(1000, 0.9997, depth=12)


def by_nuts(
    mode: Mode, scale: PositivePrior | float, reduced: Reduced, settings: sampling.Settings
) -> tuple[SoftmaxDraws, Run]:
    whitening, learnt = CoefficientMap(mode, scale), mode.learnt

    def drawn(output: sampling.Output) -> tuple[Array, Array]:
        return whitening.unfolded(np.exp(-2 * output["log_scale"]), output["z"][:, learnt:])[0], output["log_scale"]

    def monitor(output: sampling.Output) -> tuple[Sequence[str], Array]:
        return reduced.watched_names(learnt), reduced.watched(*drawn(output), learnt)

    # With few rows per coefficient, the posterior is far from Gaussian and needs a metric of its own.
    gaussian = mode.problem.likelihood.total.sum() > 20 * mode.coef.size and mode.log_scale_sd.max() < 0.2
    first = sampling.Attempt(75, 0.8, "unit_e") if gaussian else sampling.Attempt(250, 0.85)
    start = sampling.near_origin(learnt + mode.coef.size)
    output, run = sampling.sample(
        "softmax", whitening.stan_data(), start, monitor, settings, (first, *sampling.CAREFUL, _FOR_SEPARABLE_CLASSES)
    )
    return reduced.labelled(*drawn(output)), run
