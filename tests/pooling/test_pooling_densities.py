"""The Stan densities and the closed forms against SciPy and high precision."""

from dataclasses import replace

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import expit

from hbstan import priors
from hbstan.engine.run import log_density
from hbstan.pooling import mixtures
from hbstan.pooling.beta import BETA, upper_tail
from hbstan.pooling.dirichlet import hyperparameters as dirichlet
from hbstan.pooling.dirichlet.hyperprior import Hyperprior, Layout
from hbstan.pooling.dirichlet.likelihood import Statistics
from hbstan.pooling.dirichlet.rising import log_beta_binomial, log_rising, pooled_nodes
from hbstan.pooling.dirichlet.whitening import find_mode, whiten
from hbstan.pooling.family import updated

mp.mp.dps = 60
COUNTS = np.array([[0, 3, 44], [18, 130, 1], [5000, 70000, 900], [2, 0, 0], [3e6, 9e6, 1e5]])
POSITIVE = {
    priors.Gamma(2, 0.1): stats.gamma(2, scale=10),
    priors.Exponential(0.5): stats.expon(scale=2),
    priors.LogNormal(1, 2): stats.lognorm(2, scale=np.e),
    priors.Pareto(2, 1.5): stats.pareto(1.5, scale=2),
    priors.HalfNormal(3): stats.halfnorm(scale=3),
    priors.HalfStudentT(1, 2): stats.halfcauchy(scale=2),
    priors.LogLogistic(2, 1.5): stats.fisk(1.5, scale=2),
}


def precise(logits, log_concentration):
    shares = [mp.exp(each) for each in logits]
    concentration = mp.exp(log_concentration)
    shapes = [concentration * each / sum(shares) for each in shares]
    rising = lambda a, n: mp.loggamma(a + int(n)) - mp.loggamma(a)  # noqa: E731
    return sum(sum(map(rising, shapes, row)) - rising(concentration, row.sum()) for row in COUNTS)


@pytest.mark.parametrize("power", [-6, -3, 0, 2, 4, 6, 9, 12, 15])
def test_density_and_gradient_at_any_concentration(power):
    flat = Hyperprior(Layout(np.array([3])))
    statistics = Statistics.of(sparse.csr_array(COUNTS), flat.layout)
    whitening = whiten(statistics, flat, find_mode(statistics, flat))
    whitening = replace(whitening, funnel=False, free_centre=np.log([10.0**power]), free_sd=np.ones(1))
    value, gradient = log_density(
        "dirichlet_multinomial", dirichlet.stan_data(statistics, whitening), {"z": np.zeros(3)}
    )
    directions = np.vstack([whitening.matrix.toarray(), [0, 0, 1]]).T
    point = [mp.mpf(each) for each in [*whitening.centre, *whitening.free_centre]]

    def along(direction, step):
        moved = [start + step * float(change) for start, change in zip(point, direction)]
        return precise(moved[:3], moved[3])

    assert value - whitening.log_jacobian == pytest.approx(float(along(directions[0], 0)), abs=1e-5)
    slopes = [float(mp.diff(lambda step, each=each: along(each, step), 0)) for each in directions]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-7, atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_nodes_reproduce_any_counts(seed):
    rng = np.random.default_rng(seed)
    counts = np.floor(np.exp(rng.uniform(0, 2 + 2 * seed, 300)))
    owner = rng.integers(3, size=300)
    nodes = pooled_nodes(owner, counts)
    assert len(nodes.owner) < 200
    for shape in 10.0 ** rng.uniform(-5, 13, 6):
        direct = np.bincount(owner, log_rising(np.full(300, shape), counts))
        np.testing.assert_allclose(nodes.sums(np.log1p(nodes.position / shape), 3), direct, atol=1e-5, rtol=1e-13)


def test_huge_shapes_give_the_binomial():
    value = log_beta_binomial(np.array([500.0]), np.array([1000.0]), np.array([0.5]), np.array([1e19]))
    assert value[0] == pytest.approx(stats.binom.logpmf(500, 1000, 0.5), abs=1e-5)


@pytest.mark.parametrize("prior", POSITIVE, ids=repr)
def test_priors_match_scipy(prior):
    x = np.array([2.5, 4, 11])
    np.testing.assert_allclose(prior.log_density(np.log(x)), POSITIVE[prior].logpdf(x) + np.log(x))
    assert (
        stats.kstest(np.exp(prior.linked_draws((4000,), np.random.default_rng(0))), POSITIVE[prior].cdf).pvalue > 1e-4
    )


@pytest.mark.parametrize("concentration", [*POSITIVE, priors.Spread(priors.HalfStudentT(3, 1))], ids=repr)
@pytest.mark.parametrize("levels", [2, 3])
def test_stan_has_the_prior_and_the_jacobian_of_its_map(concentration, levels):
    base = priors.LogitStudentT(3, 1, 2) if levels == 2 else priors.Dirichlet((1, 2, 3))
    prior = Hyperprior.of([pd.RangeIndex(levels)], base, concentration)
    statistics = Statistics.of(sparse.csr_array(COUNTS[:3, :levels]), prior.layout)
    whitening = whiten(statistics, prior, find_mode(statistics, prior))
    assert whitening.funnel

    def natural(z):
        log_base, log_concentration = whitening(z)
        return np.append(log_base[1:] - log_base[0], log_concentration)

    gaps = []
    for z in np.random.default_rng(0).normal(size=(3, levels)):
        jacobian = np.linalg.slogdet(
            [(natural(z + step) - natural(z - step)) / 2e-5 for step in 1e-5 * np.eye(levels)]
        )[1]
        expected = statistics.log_likelihood(*whitening(z)) + prior.log_density(*whitening(z)) + jacobian
        gaps.append(
            log_density("dirichlet_multinomial", dirichlet.stan_data(statistics, whitening), {"z": z})[0] - expected[0]
        )
    assert np.abs(gaps).max() < 1e-5


@pytest.mark.parametrize("seed", range(6))
def test_beta_binomial_tails(seed):
    rng = np.random.default_rng(seed)
    a, b, trials = *np.exp(rng.uniform(-1, 8, 2)), int(np.exp(rng.uniform(1, 8)))
    counts = np.arange(trials + 1)
    exact = stats.betabinom.pmf(counts, trials, a, b)[::-1].cumsum()[::-1]
    np.testing.assert_allclose(upper_tail(counts * 1.0, trials, a, b), exact, rtol=0.01, atol=1e-8)


@pytest.mark.parametrize("spread", [0.02, 0.3, 1.5])
def test_mixture_summaries(spread):
    rng = np.random.default_rng(0)
    base, concentration = expit(rng.normal(-2, spread / 4, 4000)), np.exp(rng.normal(4, spread, 4000))
    count, total = np.array([[0.0], [5], [900]]), np.array([[12.0], [30], [4000]])
    table = mixtures.summarise(BETA, lambda rows: updated(base, concentration, count[rows], total[rows]), 3, 4000, 0.9)
    for row, (y, n) in enumerate(zip(count, total)):
        parts = stats.beta(base * concentration + y, (1 - base) * concentration + n - y)
        assert table["mean"][row] == pytest.approx(parts.mean().mean())
        assert table["sd"][row] == pytest.approx(np.sqrt(parts.var().mean() + parts.mean().var()))
        assert [parts.cdf(table[end][row]).mean() for end in ("lower", "upper")] == pytest.approx(
            [0.05, 0.95], abs=1e-3
        )


def test_conjugate_prior_is_refused_exactly_when_improper():
    assert priors.BetaConjugate(0.249, 0.25, 2).m == 2
    for p, q, m in [(0.25, 0.25, 2), (1, 0.5, 0), (0.5, 0.5, -1)]:
        with pytest.raises(ValueError, match="improper"):
            priors.BetaConjugate(p, q, m)
