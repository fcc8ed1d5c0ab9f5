"""Sample all of a network's weights by NUTS. Hidden units can swap, so convergence is judged on predictions."""

import numpy as np

from hbstan.arrays import Array, evenly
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
    task = density.task
    probe = task.taken(evenly(len(task.x), max(1, 60 // task.counts.shape[1])))
    names = [f"prediction[{row + 1}, {column + 1}]" for row, column in np.ndindex(probe.counts.shape)]

    def monitor(output: sampling.Output) -> tuple[list[str], Array]:
        return names, probe.probabilities(density.drawn(output["z"])[0]).reshape(len(names), -1).T

    def init(rng: np.random.Generator) -> dict[str, Array]:
        return {"z": density.starts(1, start, rng)[0].astype(float)}

    output, run = sampling.sample("neural", density.stan_data(), init, monitor, settings, _ATTEMPTS, FOR_PREDICTIONS)
    return output["z"], run
