"""The Stan densities against high-precision and plain twins."""

from dataclasses import replace

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import expit, log_softmax

from hbstan import priors
from hbstan.analysis import mixtures
from hbstan.analysis.outliers import upper_tail
from hbstan.arrays import quantiles
from hbstan.engine.run import log_density
from hbstan.inference import dirichlet, nested, structured
from hbstan.inference.hyperprior import Hyperprior, Layout
from hbstan.inference.last_layer import likelihood_gradient
from hbstan.inference.likelihood import Statistics
from hbstan.inference.network import Task
from hbstan.inference.rising import log_beta_binomial, log_rising, pooled_nodes
from hbstan.inference.softmax_mode import Peak
from hbstan.inference.softmax_problem import Problem
from hbstan.inference.softmax_whitening import Whitening as SoftmaxWhitening
from hbstan.inference.whitening import find_mode, whiten
from hbstan.posterior.convergence import convergence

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

    assert value == pytest.approx(float(along(directions[0], 0)), abs=1e-5)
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
    assert value[0] == pytest.approx(-3.67992, abs=1e-5)


@pytest.mark.parametrize("prior", POSITIVE, ids=repr)
def test_priors_match_scipy(prior):
    x = np.array([2.5, 4, 11])
    np.testing.assert_allclose(prior.log_density(np.log(x)), POSITIVE[prior].logpdf(x) + np.log(x))
    assert stats.kstest(np.exp(prior.log_draws((4000,), np.random.default_rng(0))), POSITIVE[prior].cdf).pvalue > 1e-4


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
        jacobian = np.linalg.slogdet([natural(z + step) - natural(z - step) for step in 1e-5 * np.eye(levels)])[1]
        expected = statistics.log_likelihood(*whitening(z)) + prior.log_density(*whitening(z)) + jacobian
        gaps.append(
            log_density("dirichlet_multinomial", dirichlet.stan_data(statistics, whitening), {"z": z})[0] - expected[0]
        )
    assert np.ptp(gaps) < 1e-5


@pytest.mark.parametrize("concentration", [0.5, 40, 3e3, 1e7, 1e14])
def test_covariate_density_at_any_concentration(concentration):
    successes, trials, x = (
        np.array([0.0, 7, 300, 1]),
        np.array([9.0, 80, 2000, 1]),
        np.array([[-1.0], [0], [0.5], [1]]),
    )
    structure = structured.Structure([], np.zeros(4, dtype=int), x, np.zeros(4))
    data = structured.stan_data(successes, trials, structure, Hyperprior.of([pd.RangeIndex(2)], 0.2, concentration), 1)
    gaps = []
    for z in (-1.0, 0.0, 2.0):
        coef = data["centre"][1] + data["map"][1, 0] * z
        expected = log_beta_binomial(
            successes, trials, expit(np.log(0.25) + x[:, 0] * coef), np.array(concentration)
        ).sum()
        gaps.append(log_density("structured_rates", data, {"z": [z]})[0] - expected + coef**2 / 2)
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize("varying", [1, 2, 4])
def test_nested_density_is_a_dense_gaussian_with_uniform_correlations(varying):
    rng, group, outer = np.random.default_rng(0), np.repeat(range(5), 3), np.array([0, 0, 1, 1, 1])
    values = np.column_stack([np.ones(15), rng.normal(size=(15, 4))])
    x, y, pairs = values[:, :-1], values[:, -1], np.tril_indices(varying, -1)
    products = np.array([values[group == each].T @ values[group == each] for each in range(5)])
    data = nested.stan_data(nested.Hierarchy(products, [np.zeros(2, int), outer], varying), priors.HalfNormal(3), None)

    def correlation(angles):
        partial = np.eye(varying)
        partial[pairs] = np.tanh(angles)
        root = partial * np.sqrt(np.cumprod(np.c_[np.ones(varying), 1 - partial[:, :-1] ** 2], axis=1))
        return root @ root.T

    gaps = []
    for _ in range(3):
        log_sigma, z_scale, z = rng.normal(), rng.normal(size=(2, varying)), rng.normal(size=(2, len(pairs[0])))
        covariance = np.exp(2 * log_sigma) * np.eye(15) + nested.COEF_SCALE**2 * x @ x.T
        expected = stats.t(3).logpdf(np.exp(log_sigma)) + log_sigma
        for member, log_scale, angles in zip(
            (group, outer[group]), *(each / np.sqrt([[5], [2]]) for each in (z_scale, z))
        ):
            scaled = x[:, :varying] * np.exp(log_scale)
            covariance += (member[:, None] == member) * (scaled @ correlation(angles) @ scaled.T)
            moves = [
                (correlation(angles + step) - correlation(angles - step))[pairs] for step in 1e-5 * np.eye(len(angles))
            ]
            expected += np.linalg.slogdet(np.reshape(moves, (len(angles),) * 2))[1]
            expected += (stats.halfnorm(scale=3).logpdf(np.exp(log_scale)) + log_scale).sum()
        expected += stats.multivariate_normal(cov=covariance).logpdf(y)
        parameters = {"log_sigma": log_sigma, "z_scale": z_scale, "z_correlation": z}
        gaps.append(log_density("nested_regression", data, parameters)[0] - expected)
    assert np.ptp(gaps) < 1e-6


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
    np.testing.assert_allclose(log_density("neural", task.stan_data(2.0), standard)[1], np.concatenate(expected, None))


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
    table = mixtures.summarise(
        lambda rows: mixtures.updated(base, concentration, count[rows], total[rows]), 3, 4000, 0.9
    )
    for row, (y, n) in enumerate(zip(count, total)):
        parts = stats.beta(base * concentration + y, (1 - base) * concentration + n - y)
        assert table["mean"][row] == pytest.approx(parts.mean().mean())
        assert table["sd"][row] == pytest.approx(np.sqrt(parts.var().mean() + parts.mean().var()))
        assert [parts.cdf(table[end][row]).mean() for end in ("lower", "upper")] == pytest.approx(
            [0.05, 0.95], abs=1e-3
        )


@pytest.mark.parametrize("shape", [(1,), (3, 41), (2, 3, 100)])
def test_quantiles_are_numpys(shape):
    values, probabilities = np.random.default_rng(0).normal(size=shape), [0, 0.025, 0.5, 0.9, 1]
    np.testing.assert_allclose(quantiles(values, probabilities), np.quantile(values, probabilities, axis=-1))


def test_conjugate_prior_is_refused_exactly_when_improper():
    assert priors.BetaConjugate(0.249, 0.25, 2).m == 2
    for p, q, m in [(0.25, 0.25, 2), (1, 0.5, 0), (0.5, 0.5, -1)]:
        with pytest.raises(ValueError, match="improper"):
            priors.BetaConjugate(p, q, m)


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


@pytest.mark.parametrize("blocks", [0, 2])
def test_softmax_density(blocks):
    """Stan's density of z is SciPy's of the coefficients and scales, times the Jacobian of the map between them."""
    rng = np.random.default_rng(0)
    x, counts = np.column_stack([np.ones(40), rng.normal(size=(40, 2))]), rng.poisson(1.0, (40, 3)) * 0.5 + 0.1
    level, value = rng.integers(3, size=(blocks, 40)) + 3 * np.arange(blocks)[:, None], rng.normal(size=(blocks, 40))
    problem, prior = Problem(x, counts, level, value, [3] * blocks), priors.HalfNormal(2.5)
    whitening = SoftmaxWhitening(Peak.of(problem, prior), prior)
    design = np.column_stack(
        [x, *((level[b, :, None] == 3 * b + np.arange(3)) * value[b, :, None] for b in range(blocks))]
    )
    scales, size = 1 + blocks, 1 + blocks + 2 * design.shape[1]

    def mapped(z):
        log_scale = whitening.log_scale + whitening.log_scale_sd * z[:scales]
        return log_scale, whitening.coef({"z": z[None], "log_scale": log_scale[None]})[0]

    def expected(z):
        log_scale, coef = mapped(z)
        sd = np.concatenate([[100], np.repeat(np.exp(log_scale), [2, *[3] * blocks])])
        # Given the scales, the map is linear.
        jacobian = [(mapped(z + step)[1] - coef).ravel() for step in np.eye(size)[scales:]]
        density = (counts * log_softmax(design @ coef @ problem.basis.T, axis=1)).sum()
        density += stats.norm.logpdf(coef, 0, sd[:, None]).sum() + np.linalg.slogdet(jacobian)[1]
        return density + (stats.halfnorm.logpdf(np.exp(log_scale), scale=2.5) + log_scale).sum()

    points = rng.normal(size=(4, size))
    gaps = [log_density("softmax", whitening.stan_data(), {"z": z})[0] - expected(z) for z in points]
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-7)
