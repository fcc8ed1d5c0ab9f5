"""A multilevel regression's evidence, against likelihoods in closed form or by quadrature, averaged over the prior."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import hbstan as hb
from hbstan.priors import HalfNormal, LogNormal, Normal

SIZE = 100_000
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(24)


def assert_evidence(model, logs):
    """`logs` are the likelihoods of draws from the prior."""
    shares = np.exp(logs - logsumexp(logs))
    estimate, se = model.log_evidence()
    error = np.hypot(se, np.sqrt((shares**2).sum()))
    assert error < 0.06 and estimate == pytest.approx(logsumexp(logs) - np.log(len(logs)), abs=4.5 * error)


def with_effects(log_density, table, predictor, sd):
    """Each group's effect is integrated out by Gauss and Hermite's rule."""
    logs = 0
    for _, rows in table.groupby("g"):
        each = sum(log_density(y, predictor[:, None] + sd[:, None] * NODES) for y in rows["y"])
        logs = logs + logsumexp(each, axis=1, b=WEIGHTS / WEIGHTS.sum())
    return logs


def test_correlated_and_crossed_normal_effects():
    rng, basis = np.random.default_rng(0), np.array([[1, 1, 1, 1], [-1, -1, 1, 1], [-1, 1, -1, 1]]).T
    table = pd.DataFrame(np.tile(basis[:, 1:], (3, 1)), columns=["a", "b"]).assign(
        g=np.arange(12) // 4, h=np.arange(12) % 3
    )
    table["y"] = (
        5 + 3 * (rng.normal(size=(3, 3))[table["g"]] * np.tile(basis, (3, 1))).sum(axis=1) + rng.normal(size=12)
    )
    stated = {"coef": {"Intercept": Normal(3, 4), "a": Normal(0, 2)}, "scale": {"g": HalfNormal(3), "h": 0.5}}
    model = hb.MultilevelRegression("y ~ a + (a + b | g) + (1 | h)", noise=LogNormal(0, 0.3), random_state=1, **stated)

    wishart = stats.wishart.rvs(4, np.eye(3), SIZE, rng)  # whose correlations are uniform
    factor = np.abs(rng.normal(0, 3, (SIZE, 3))) / np.sqrt(wishart.diagonal(0, 1, 2))
    within = basis @ (wishart * factor[:, None] * factor[..., None]) @ basis.T
    a, h = table["a"].to_numpy(), table["h"].to_numpy()
    covariance = np.kron(np.eye(3), within) + 16 + 4 * np.outer(a, a) + 0.25 * np.equal.outer(h, h)
    covariance += rng.lognormal(0, 0.3, (SIZE, 1, 1)) ** 2 * np.eye(12)
    residual = table["y"].to_numpy() - 3
    squares = np.linalg.solve(covariance, residual) @ residual
    assert_evidence(model.fit(table), -(squares + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "student", "ordinal"])
def test_a_varying_intercept_in_each_family(family):
    rng, size = np.random.default_rng(0), SIZE * (3 if family == "ordinal" else 1) // 4
    table = pd.DataFrame({"g": np.arange(8) // 2, "y": [0, 0, 2, 1, 2, 2, 0, 1], "n": 3})
    intercept, sd, noise = rng.normal(0, 1, size), np.abs(rng.normal(0, 0.7, size)), rng.lognormal(0, 0.3, (size, 1))
    df, cuts = 1 + rng.gamma(2, 10, (size, 1)), np.sort(rng.normal(0, 10, (size, 2)))
    ends = np.pad(cuts, [(0, 0), (1, 1)], constant_values=[(0, 0), (-np.inf, np.inf)])
    log_density = {
        "binomial": lambda y, eta: stats.binom.logpmf(y, 3, expit(eta)),
        "poisson": lambda y, eta: stats.poisson.logpmf(y, np.exp(eta)),
        "negative_binomial": lambda y, eta: stats.nbinom.logpmf(y, noise**-2, 1 / (1 + np.exp(eta) * noise**2)),
        "student": lambda y, eta: stats.t.logpdf(y, df, eta, noise),
        "ordinal": lambda y, eta: np.log(expit(ends[:, [y + 1]] - eta) - expit(ends[:, [y]] - eta) + 1e-300),
    }[family]
    options = {} if family == "ordinal" else {"coef": {"Intercept": Normal(0, 1)}}
    options |= {"noise": LogNormal(0, 0.3)} if family in ("negative_binomial", "student") else {}
    model = hb.MultilevelRegression("y ~ (1 | g)", family=family, scale=HalfNormal(0.7), random_state=1, **options)
    model.fit(table, trials="n" if family == "binomial" else None)
    assert_evidence(model, with_effects(log_density, table, intercept * (family != "ordinal"), sd))


def test_known_errors_and_no_effects_have_a_closed_form():
    table = hb.example("schools")
    model = hb.MultilevelRegression("effect ~ 1", coef={"Intercept": Normal(0, 20)}, random_state=1).fit(table, se="se")
    estimate, se = model.log_evidence()
    exact = stats.multivariate_normal.logpdf(table["effect"], cov=400 + np.diag(table["se"] ** 2))
    assert estimate == pytest.approx(exact, abs=4.5 * se)


def test_priors_set_from_the_data_are_refused():
    table = pd.DataFrame({"g": np.arange(8) // 2, "y": [0, 0, 2, 1, 2, 2, 0, 1]})
    for family, remedy in (("normal", "coef= for 'Intercept', scale=, noise= from"), ("poisson", "'Intercept' from")):
        with pytest.raises(hb.OptionError, match=remedy):
            hb.MultilevelRegression("y ~ (1 | g)", family=family, random_state=1).fit(table).log_evidence()
