import numpy as np
import pytest

from hbstan.arrays import quantiles
from hbstan.mcmc.convergence import convergence


@pytest.mark.parametrize("shape", [(1,), (3, 41), (2, 3, 100)])
def test_quantiles_are_numpys(shape):
    values, probabilities = np.random.default_rng(0).normal(size=shape), [0, 0.025, 0.5, 0.9, 1]
    np.testing.assert_allclose(quantiles(values, probabilities), np.quantile(values, probabilities, axis=-1))


@pytest.mark.parametrize("memory", [-0.3, 0, 0.9])
def test_convergence_statistics_match_arviz(memory):
    from arviz_stats.base import array_stats
    from scipy.signal import lfilter

    draws = lfilter([1], [1, -memory], np.random.default_rng(0).standard_t(3, (4, 1000, 3)), axis=1).round(2)
    draws[0, :, 1] += 1
    for ours, each in zip(convergence(draws), draws.transpose(2, 0, 1)):
        assert ours[0] == pytest.approx(array_stats.rhat(each), abs=1e-6)
        assert ours[1:] == pytest.approx(
            [float(array_stats.ess(each)), float(array_stats.ess(each, method="tail", prob=(0.05, 0.95)))], rel=0.06
        )
