import numpy as np
import pytest
from scipy import stats

from hbstan.engine.run import log_density
from hbstan.networks.density import Density
from hbstan.networks.last_layer import likelihood_gradient
from hbstan.networks.network import Network, Task


def task_of(columns, many_labels):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 3, size=(7, columns)).astype(float)
    x = rng.normal(1, 1, size=(7, 3))
    return Task(x, counts, counts.sum(axis=1) + many_labels, many_labels, 3, feature_of=np.array([0, 1, 1]))


def log_likelihood(task, network):
    return -task.losses(task.probabilities(network)[..., 0]).sum()


@pytest.mark.parametrize(("columns", "many_labels"), [(2, False), (4, False), (4, True)])
@pytest.mark.parametrize("scale", [None, 2.0])
def test_the_networks_density_is_stans_and_that_of_its_predictions(columns, many_labels, scale, monkeypatch):
    monkeypatch.setattr("hbstan.networks.density.lightest_type", lambda total: np.float64)
    monkeypatch.setattr("hbstan.arrays.THREAD_CELLS", 10)
    density = Density(task := task_of(columns, many_labels), scale)
    points = np.random.default_rng(1).normal(0, 0.5, (2, density.size))
    for z, loss, gradient in zip(points, *density(points, density.rows(np.arange(7)))):
        expected = log_likelihood(task, density.drawn(z[None])[0]) + stats.norm.logpdf(z).sum()
        stans, stans_gradient = log_density("neural", density.stan_data(), {"z": z})
        assert stans == pytest.approx(expected) and -loss + stats.norm.logpdf(0) * len(z) == pytest.approx(expected)
        np.testing.assert_allclose(-gradient, stans_gradient, atol=1e-9)


@pytest.mark.parametrize("many_labels", [False, True])
def test_the_last_layer_routes_gradient(many_labels):
    task, weights = task_of(4, many_labels), np.random.default_rng(1).normal(size=12 + 16)

    def layers(weights):
        return weights[:12].reshape(4, 3), weights[12:].reshape(4, 4)

    def loss(weights):
        return -log_likelihood(task, Network(*(layer[None] for layer in layers(weights))))

    expected = [(loss(weights + step) - loss(weights - step)) / 2e-6 for step in 1e-6 * np.eye(len(weights))]
    np.testing.assert_allclose(likelihood_gradient(task, *layers(weights)), expected, atol=1e-5)


def test_a_start_is_the_given_layer():
    density, layer = Density(task_of(3, False), None), np.random.default_rng(1).normal(size=(4, 3))
    np.testing.assert_allclose(
        density.drawn(density.starts(2, layer, np.random.default_rng(2)))[0].input[1], layer, atol=1e-5
    )
