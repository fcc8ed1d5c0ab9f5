"""The densities that Stan and the walkers sample, against SciPy's of the coefficients and a numerical Jacobian."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import log_softmax

from hbstan import priors
from hbstan.engine.run import log_density
from hbstan.regression.likelihoods import Softmax, softmax_loss
from hbstan.regression.softmax.density import Density
from hbstan.regression.softmax.mode import Mode
from hbstan.regression.softmax.precision import Precision
from hbstan.regression.softmax.problem import Problem
from hbstan.regression.softmax.whitening import CoefficientMap

PRIOR = priors.HalfNormal(2.5)


def problem_with(blocks, words=0):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(40), rng.normal(size=(40, 2))])
    counts = rng.poisson(np.exp(np.outer(x[:, 1], [1, 0, -1]))) * 0.5 + 0.1
    parts = [np.eye(3)[rng.integers(3, size=40)] * rng.normal(size=(40, 1)) for _ in range(blocks)]
    indexed = sparse.csr_array(np.hstack([rng.poisson(0.3, (40, words)), *parts]).astype(float))
    return Problem(x, Softmax(counts), indexed, [3] * blocks)


def log_posterior(problem, coef, log_scale):
    """Of the coefficients and the log scales."""
    design, sd = np.hstack([problem.x, problem.indexed.toarray()]), np.exp(log_scale)[problem.scale_of]
    fit = (problem.likelihood.counts * log_softmax(design @ coef @ problem.likelihood.basis.T, axis=1)).sum()
    prior = stats.norm.logpdf(coef, 0, np.append(100, sd[1:])[:, None]).sum()
    return fit + prior + (stats.halfnorm.logpdf(np.exp(log_scale), scale=2.5) + log_scale).sum()


def slopes(function, z):
    return np.array([(function(z + step) - function(z - step)) / 2e-5 for step in 1e-5 * np.eye(len(z))])


def density_through(mapped, problem, z):
    jacobian = slopes(lambda z: np.concatenate(mapped(z), axis=None), z)
    return log_posterior(problem, *mapped(z)) + np.linalg.slogdet(jacobian)[1]


@pytest.mark.parametrize("blocks", [0, 2])
def test_stans_density(blocks):
    problem, scales = problem_with(blocks), 1 + blocks
    whitening = CoefficientMap(Mode.of(problem, PRIOR), PRIOR)

    def mapped(z):
        log_scale = whitening.log_scale + whitening.log_scale_sd * z[:scales]
        return whitening.unfolded(np.exp(-2 * log_scale)[None], z[None, scales:])[0][0], log_scale

    for z in np.random.default_rng(1).normal(size=(4, scales + np.prod(problem.shape))):
        assert log_density("softmax", whitening.stan_data(), {"z": z})[0] == pytest.approx(
            density_through(mapped, problem, z), abs=1e-6
        )


@pytest.mark.parametrize(("blocks", "words", "is_exact"), [(0, 0, True), (2, 0, True), (2, 0, False), (0, 5, False)])
def test_the_walkers_density_and_gradient(blocks, words, is_exact, monkeypatch):
    monkeypatch.setattr("hbstan.regression.softmax.density.lightest_type", lambda total: np.float64)
    monkeypatch.setattr("hbstan.arrays.THREAD_CELLS", 30)
    problem = problem_with(blocks, words)
    density = Density(Mode.of(problem, PRIOR, is_exact), PRIOR)
    assert density.growth > 0.01

    def mapped(z):
        return density.coef(z[None])[0], density.log_scale(z[None])[0]

    points = np.random.default_rng(1).normal(size=(4, density.size))
    points[0, 0] = -8  # past zero, where the scale's sign is ignored
    losses, gradients = density(points)
    assert np.ptp(losses + [density_through(mapped, problem, z) for z in points]) < 1e-5
    for z, gradient in zip(points, gradients):
        np.testing.assert_allclose(gradient, slopes(lambda z: density(z[None])[0][0], z), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_the_loss_holds_for_huge_logits(size, kind):
    rng = np.random.default_rng(0)
    contrasts, counts = (rng.normal(size=(2, 3, 9)) * size).astype(kind), rng.random((4, 9)).astype(kind)
    logs = log_softmax(np.pad(contrasts.astype(float), [(0, 0), (0, 1), (0, 0)]), axis=1)
    loss, gradient = softmax_loss(contrasts, counts[:-1], counts.sum(axis=0))
    np.testing.assert_allclose(loss, -(counts * logs).sum(axis=(1, 2)), rtol=1e-5)
    np.testing.assert_allclose(gradient, (np.exp(logs) * counts.sum(axis=0) - counts)[:, :-1], atol=1e-5)


def test_conjugate_gradients_draw_from_the_inverse_hessian():
    problem = problem_with(0, words=4)
    mode = Mode.of(problem, 0.8, is_exact=False)
    hessian = slopes(lambda flat: mode.losses(flat.reshape(1, *problem.shape))[1].ravel(), mode.coef.ravel())
    noise = Precision(problem, mode.coef, mode.log_scale).noise(list(range(1000)), 15).reshape(4000, -1)
    standard = noise @ np.linalg.cholesky(hessian)
    np.testing.assert_allclose(standard.T @ standard / 4000, np.eye(len(hessian)), atol=4 * (2 / 4000) ** 0.5)
