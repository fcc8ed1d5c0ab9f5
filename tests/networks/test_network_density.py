import numpy as np
import pytest
from scipy import stats

from hbstan.engine.run import log_density
from hbstan.networks.last_layer import likelihood_gradient
from hbstan.networks.network import Task


@pytest.mark.parametrize("many_labels", [False, True])
def test_the_networks_gradient_is_stans(many_labels):
    rng = np.random.default_rng(0)
    counts = rng.integers(3, size=(7, 4)).astype(float)
    task = Task(rng.normal(size=(7, 2)), counts, counts.sum(axis=1) + many_labels, many_labels, hidden=3)
    network = task.first_guess(None, rng)
    standard = task.standardised(network, 2.0)
    ours = np.split(likelihood_gradient(task, network.input[0], network.output[0]), [9])
    first, second = (part.reshape(len(sd), -1) * sd[:, None] for part, sd in zip(ours, task.sds(2.0)))
    expected = [-(part + z).T for part, z in zip((first, second[1:], second[0]), standard.values())]
    chance = task.probabilities(network)[..., 0]
    fit = counts * np.log(chance) + many_labels * (task.total[:, None] - counts) * np.log1p(-chance)
    prior = stats.norm.logpdf(np.concatenate(list(standard.values()), None))
    assert log_density("neural", task.stan_data(2.0), standard)[0] == pytest.approx(fit.sum() + prior.sum())
    np.testing.assert_allclose(log_density("neural", task.stan_data(2.0), standard)[1], np.concatenate(expected, None))
