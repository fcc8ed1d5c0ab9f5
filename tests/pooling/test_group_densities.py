"""The program and the closed forms for one value per group, against SciPy."""

import mpmath
import numpy as np
import pytest
from scipy import special, stats

from hbstan import priors
from hbstan.engine.run import GENERATE_ONCE, log_density, run
from hbstan.pooling import mixtures
from hbstan.pooling.beta import BETA
from hbstan.pooling.family import updated
from hbstan.pooling.gamma import GAMMA
from hbstan.pooling.groups import nuts
from hbstan.pooling.groups.pilot import find_pilot
from hbstan.pooling.groups.prior import GroupPrior
from hbstan.pooling.groups.problem import Problem, Structure
from hbstan.pooling.normal import NORMAL

TOTAL, SIZE = np.tile([2.0, 7, 30, 0], 4), np.tile([9.0, 80, 200, 3], 4) + np.arange(16)
FAMILIES = {"beta": BETA, "gamma": GAMMA, "normal": NORMAL}
BASES = {
    priors.Beta(2, 3): lambda x: stats.beta.logpdf(special.expit(x), 2, 3) + stats.logistic.logpdf(x),
    priors.HalfStudentT(3, 0.4): lambda x: stats.t.logpdf(np.exp(x), 3, 0, 0.4) + np.log(2) + x,
    priors.Normal(0.3, 2): stats.norm(0.3, 2).logpdf,
    priors.StudentT(4, 1, 3): stats.t(4, 1, 3).logpdf,
}


def population(name, linked, spread):
    """The log density of a child's link, and the population's own two parameters."""
    if name == "beta":
        a, b = (1 + np.exp(linked)) / spread**2, (1 + np.exp(-linked)) / spread**2
        return lambda x: stats.beta.logpdf(special.expit(x), a, b) + stats.logistic.logpdf(x), (a, b)
    if name == "gamma":
        law = stats.gamma(spread**-2, scale=np.exp(linked) * spread**2)
        return lambda x: law.logpdf(np.exp(x)) + x, (spread**-2, np.exp(-linked) / spread**2)
    return stats.norm(linked, spread).logpdf, (linked, spread)


def log_data(name, linked, spread):
    a, b = population(name, linked, spread)[1]
    if name == "beta":
        return special.betaln(a + TOTAL, b + SIZE - TOTAL) - special.betaln(a, b)
    if name == "gamma":
        return stats.nbinom.logpmf(TOTAL, a, b / (b + SIZE))
    return stats.norm.logpdf(TOTAL / SIZE, a, np.sqrt(b**2 + 1 / SIZE))


@pytest.mark.parametrize("covariates", [0, 1])
@pytest.mark.parametrize(("name", "base"), list(zip(["beta", "gamma", "normal", "normal"], BASES)))
def test_the_program_has_the_density_of_its_tiers(name, base, covariates):
    parent, x = np.repeat([1, 2], 8), np.linspace(-1, 1, 16)[:, None][:, :covariates]
    structure = Structure([np.zeros(2, dtype=int)], parent, x, 0.2 * x.sum(axis=1) ** 2)
    problem = Problem(
        GroupPrior(FAMILIES[name], base, priors.Spread(priors.HalfNormal(2))), 1.5, structure, TOTAL, SIZE
    )
    data, size = nuts.stan_data(problem, find_pilot(problem)), 5 + covariates

    def natural(z):
        output = run("pooled_groups", GENERATE_ONCE, data, [{"z": z}], 1)
        return np.concatenate([output["linked"], -0.5 * output["log_precision"], output.get("coef", [])], axis=None)

    z = np.random.default_rng(0).normal(size=size)
    linked, log_spread, coef = np.split(natural(z), [3, 5])
    outer, inner = np.exp(log_spread)
    expected = BASES[base](linked[0]) + (stats.halfnorm.logpdf([outer, inner], 0, 2) + log_spread).sum()
    expected += stats.norm.logpdf(coef, 0, 1.5).sum() + population(name, linked[0], outer)[0](linked[1:]).sum()
    expected += log_data(name, linked[parent] + x @ coef + structure.offset, inner).sum()
    expected += np.linalg.slogdet([(natural(z + step) - natural(z - step)) / 2e-4 for step in 1e-4 * np.eye(size)])[1]
    assert log_density("pooled_groups", data, {"z": z})[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("concentration", [0.5, 40, 3e3, 1e7, 1e14])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_program_and_numpy_agree_at_any_concentration(name, concentration):
    family, x = FAMILIES[name], np.linspace(-1, 1, 16)[:, None]
    problem = Problem(
        GroupPrior(family, 0.2, concentration), 1, Structure([], np.zeros(16, int), x, np.zeros(16)), TOTAL, SIZE
    )
    data, base = nuts.stan_data(problem, find_pilot(problem)), problem.prior.fixed_base
    orderings = (name == "beta") * np.log(special.comb(SIZE, TOTAL)).sum()
    for z in (-1.0, 0.0, 2.0):
        coef = data["centre"][1] + data["map"][1, 0] * z
        log_precision = np.log([concentration]) + family.log_unit_variance(np.array(base))
        expected = problem.log_likelihood(np.array([[base, coef]]), log_precision)[0] - orderings
        expected += stats.norm.logpdf(coef) + np.log(data["map"][1, 0])
        assert log_density("pooled_groups", data, {"z": [z]})[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shift", [-200, -45, 45])
def test_a_vast_shape_among_small_ones_costs_no_digits(shift):
    structure = Structure(
        [], np.zeros(16, int), np.zeros((16, 0)), np.linspace(0, 1, 16) + shift * (np.arange(16) == 3)
    )
    problem = Problem(GroupPrior(BETA, 0.2, priors.Spread(priors.HalfNormal(9))), 1, structure, TOTAL, SIZE)
    data = nuts.stan_data(problem, find_pilot(problem)) | {
        "centre": [np.log(0.25), -2],
        "map": [[0], [1]],
        "log_jacobian": 0,
    }
    expected = stats.halfnorm.logpdf(np.e, 0, 9) + 1 - np.log(2)
    with mpmath.workdps(150):
        for eta, y, n in zip(np.log(0.25) + structure.offset, TOTAL, SIZE):
            a, b = (mpmath.exp(-2) * (1 + mpmath.exp(side * eta)) for side in (1, -1))
            expected += float(mpmath.log(mpmath.beta(a + y, b + n - y) / mpmath.beta(a, b)))
    assert log_density("pooled_groups", data, {"z": [0.0]})[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_slopes(name):
    slope, curvature = FAMILIES[name].slopes(TOTAL, SIZE, np.array([-1.5]), np.array([1.4]))
    below, here, above = (log_data(name, -1.5 + step, np.exp(-0.7)) for step in (-1e-3, 0, 1e-3))
    np.testing.assert_allclose(slope, (above - below) / 2e-3, atol=1e-4)
    np.testing.assert_allclose(curvature, (2 * here - below - above) / 1e-6, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_negative_binomial_tails_and_gamma_quantiles(seed):
    rng = np.random.default_rng(seed)
    (a, b, exposure), counts = np.exp(rng.uniform(-1, 7, (3, 1))), np.arange(400.0)
    exact = stats.nbinom(a, b / (b + exposure))
    np.testing.assert_allclose(GAMMA.tail(counts, exposure, a, b, False), exact.sf(counts - 1), atol=1e-10)
    np.testing.assert_allclose(GAMMA.tail(counts, exposure, a, b, True), exact.cdf(counts), atol=1e-10)
    shapes = np.array([0.3, 20, 201, 1e6])
    gaps = GAMMA.quantile(shapes, b, 0.975) * b - stats.gamma.ppf(0.975, shapes)
    assert (np.abs(gaps) < 0.001 * np.sqrt(shapes)).all()


@pytest.mark.parametrize("spread", [0.02, 0.3, 1.5])
@pytest.mark.parametrize("name", ["gamma", "normal"])
def test_mixture_summaries(name, spread):
    rng = np.random.default_rng(0)
    base, concentration = rng.lognormal(-2, spread / 4, 4000), rng.lognormal(4, spread, 4000)
    total, size = np.array([[0.0], [5], [900]]), np.array([[12.0], [30], [4000]])
    table = mixtures.summarise(
        FAMILIES[name], lambda rows: updated(base, concentration, total[rows], size[rows]), 3, 4000, 0.9
    )
    for row, (a, b) in enumerate(zip(base * concentration + total, concentration + size)):
        parts = stats.gamma(a, scale=1 / b) if name == "gamma" else stats.norm(a / b, b**-0.5)
        assert table["sd"][row] == pytest.approx(np.sqrt(parts.var().mean() + parts.mean().var()))
        for end, probability in (("lower", 0.05), ("upper", 0.95)):
            below = parts.cdf(table[end][row])  # merging draws may cost no more than their own Monte Carlo error
            assert below.mean() == pytest.approx(probability, abs=max(stats.sem(below), 1e-4))
