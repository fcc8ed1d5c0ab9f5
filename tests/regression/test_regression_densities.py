"""The Stan densities against SciPy."""

import numpy as np
import pytest
from scipy import stats

from hbstan import priors
from hbstan.engine.run import log_density
from hbstan.regression.nested import collapsed as nested


@pytest.mark.parametrize("varying", [1, 2, 4])
def test_nested_density_is_a_dense_gaussian_with_uniform_correlations(varying):
    rng, group, outer = np.random.default_rng(0), np.repeat(range(5), 3), np.array([0, 0, 1, 1, 1])
    values = np.column_stack([np.ones(15), rng.normal(size=(15, 4))])
    x, y, pairs = values[:, :-1], values[:, -1], np.tril_indices(varying, -1)
    products = np.array([values[group == each].T @ values[group == each] for each in range(5)])
    data = nested.stan_data(
        nested.Hierarchy(products, [np.zeros(2, int), outer], varying), priors.HalfNormal(3), np.zeros(4)
    )

    # The volume of the correlation matrices of each size (Rousseeuw and Molenberghs 1994).
    volume = {1: 1, 2: 2, 4: 32 * np.pi**2 / 27}[varying]

    def correlation(angles):
        partial = np.eye(varying)
        partial[pairs] = np.tanh(angles)
        root = partial * np.sqrt(np.cumprod(np.c_[np.ones(varying), 1 - partial[:, :-1] ** 2], axis=1))
        return root @ root.T

    gaps = []
    for _ in range(3):
        log_sigma, z_scale, z = rng.normal(), rng.normal(size=(2, varying)), rng.normal(size=(2, len(pairs[0])))
        covariance = np.exp(2 * log_sigma) * np.eye(15) + nested.COEF_SCALE**2 * x @ x.T
        expected = stats.t(3).logpdf(np.exp(log_sigma)) + np.log(2) + log_sigma - np.log(15) / 2
        for member, log_scale, angles in zip(
            (group, outer[group]), *(each / np.sqrt([[5], [2]]) for each in (z_scale, z))
        ):
            scaled = x[:, :varying] * np.exp(log_scale)
            covariance += (member[:, None] == member) * (scaled @ correlation(angles) @ scaled.T)
            moves = [
                (correlation(angles + step) - correlation(angles - step))[pairs] for step in 1e-5 * np.eye(len(angles))
            ]
            expected += np.linalg.slogdet(np.reshape(moves, (len(angles),) * 2) / 2e-5)[1] - np.log(volume)
            expected -= (varying + len(angles)) * np.log(member.max() + 1) / 2
            expected += (stats.halfnorm(scale=3).logpdf(np.exp(log_scale)) + log_scale).sum()
        expected += stats.multivariate_normal(cov=covariance).logpdf(y)
        parameters = {"log_sigma": log_sigma, "z_scale": z_scale, "z_correlation": z}
        gaps.append(log_density("nested_regression", data, parameters)[0] - expected)
    assert np.abs(gaps).max() < 1e-6
