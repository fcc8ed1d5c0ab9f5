import numpy as np
import pytest
from arviz_stats.base import array_stats

from hbstan.mcmc.importance import left_out


@pytest.mark.parametrize("draws", [100, 230, 4000])
def test_smoothing_agrees_with_arviz(draws):
    rng = np.random.default_rng(draws)
    spreads = np.geomspace(0.01, 10, 12)[:, None]
    log_likelihood = np.vstack([spreads * rng.normal(size=(12, draws)), -spreads * rng.exponential(size=(12, draws))])
    ours = left_out(log_likelihood, smooth_all=True)
    log_weight, pareto_k = array_stats.psislw(log_likelihood)
    np.testing.assert_allclose(ours.pareto_k, pareto_k, atol=1e-8)
    np.testing.assert_allclose(ours.log_weight, log_weight, atol=1e-8)


def test_equal_weights_have_no_shape_and_stay_as_they_are():
    found = left_out(np.zeros((1, 400)), smooth_all=True)
    assert np.isnan(found.pareto_k).all() and found.reliable.all()
    np.testing.assert_allclose(np.exp(found.log_weight), 1 / 400)
