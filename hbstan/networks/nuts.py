"""Sample all of a network's weights by NUTS."""

import numpy as np

from hbstan.arrays import Array
from hbstan.mcmc import sampling
from hbstan.mcmc.diagnostics import FOR_PREDICTIONS
from hbstan.mcmc.draws import Run
from hbstan.networks.density import Density

_ATTEMPTS = (
    sampling.Attempt(200, 0.99, "unit_e", depth=6),
    sampling.Attempt(300, 0.999, depth=7),
    sampling.Attempt(500, 0.9999, depth=9),
)


def by_nuts(density: Density, start: Array | None, settings: sampling.Settings) -> tuple[Array, Run]:
    def monitor(output: sampling.Output) -> tuple[list[str], Array]:
        return density.watched(output["z"])

    def init(rng: np.random.Generator) -> dict[str, Array]:
        return {"z": density.starts(1, start, rng)[0].astype(float)}

    output, run = sampling.sample("neural", density.stan_data(), init, monitor, settings, _ATTEMPTS, FOR_PREDICTIONS)
    return output["z"], run
