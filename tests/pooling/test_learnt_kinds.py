import functools

import numpy as np
import pandas as pd
import pytest
import simulate
from exact import chance_together, log_crp, log_many_level_evidence, probability_error, set_partitions
from scipy import optimize, sparse, stats
from scipy.special import gammaln, logsumexp, softmax

import hbstan as hb
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.pooling.dirichlet.hyperprior import DEFAULT_BASE, DEFAULT_CONCENTRATION, Hyperprior, Layout
from hbstan.pooling.kinds.hamiltonian import Glide
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.pooling.kinds.partitions import without_fleeting
from hbstan.pooling.kinds.pools import Pools
from hbstan.pooling.kinds.search import Search

PRIOR = {"concentration": hb.priors.LogNormal(3, 1), "random_state": 1}
POINT = {"method": "empirical_bayes", "random_state": 1}


def leaning_bags(lean):
    """Eight bags of 24 levels. Four favour the first twelve by this factor, and four the rest."""
    weights = np.where((np.arange(24) < 12) == (np.arange(8) < 4)[:, None], lean, 1.0)
    return np.random.default_rng(0).multinomial(25, weights / weights.sum(axis=1, keepdims=True))


def enumerated(bags, limit=None):
    """Every partition, and the log of its prior times the probability of one ordering of the counts."""
    of_kind = functools.cache(lambda members: log_many_level_evidence(bags[list(members)]))
    options = [each for each in set_partitions(len(bags)) if limit is None or max(each) < limit]

    def log_prior(each):
        if limit is None:
            return log_crp(each, 0.5) + gammaln(0.5) - gammaln(0.5 + len(bags))
        numberings = gammaln(limit + 1) - gammaln(limit - max(each))
        return numberings + gammaln(np.bincount(each) + 1).sum() + gammaln(limit) - gammaln(limit + len(bags))

    return options, np.array(
        [
            log_prior(each) + sum(of_kind(tuple(np.flatnonzero(np.equal(each, kind)))) for kind in set(each))
            for each in options
        ]
    )


@pytest.mark.parametrize("largest", [1, 5, 9, 3000, 10_000_000])
@pytest.mark.parametrize("dense_cells", [0, 10**6])
def test_pooled_likelihoods_agree_with_scipy(largest, dense_cells, monkeypatch):
    monkeypatch.setattr("hbstan.budgets.DENSE_POOL_CELLS", dense_cells)
    rng = np.random.default_rng(largest)
    counts = np.round(largest ** rng.random((12, 6)) * (rng.random((12, 6)) < 0.7)).astype(int)
    counts[:, 0] += 1
    base, concentration = rng.dirichlet(np.ones(6), 5), np.array([0.001, 0.3, 10, 500, 1e5])
    totals = counts.sum(axis=1)
    expected = np.array(
        [stats.dirichlet_multinomial.logpmf(counts, each, totals) for each in base * concentration[:, None]]
    )
    expected -= gammaln(totals + 1) - gammaln(counts + 1).sum(axis=1)
    pools = Pools(sparse.csr_array(counts * 1.0), Layout(np.array([6])))
    values, shares = Hyperparameters(np.log(base), np.log(concentration)[:, None]), rng.random((5, 12))
    np.testing.assert_allclose(pools.log_likelihoods(values), expected, rtol=0, atol=0.01)
    np.testing.assert_allclose(
        pools.pooled(shares).log_likelihood(values)[:, 0], (shares * expected).sum(axis=1), rtol=0, atol=0.01
    )


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize("summed_out_only", [False, True])
def test_a_near_tie_with_many_levels_agrees_with_enumeration(limit, summed_out_only, monkeypatch):
    if summed_out_only:
        monkeypatch.setattr("hbstan.pooling.kinds.chains.sweeps_between_splits", lambda groups: 10**9)
        monkeypatch.setattr("hbstan.pooling.kinds.hamiltonian._LEAST_OVERLAP", -1)
    bags = leaning_bags(2.5)
    options, evidence = enumerated(bags, limit)
    one, two = np.bincount([max(each) for each in options], softmax(evidence))[:2]
    assert min(one, two) > 0.1
    model = hb.DirichletMultinomial(kinds=limit or "learn", n_draws=16_000, **PRIOR).fit(bags)
    error = probability_error(0.5, model)
    assert model.n_kinds()[[1, 2]].tolist() == pytest.approx([one, two], abs=error)
    np.testing.assert_allclose(model.same_kind(), chance_together(options, evidence), atol=error)


@pytest.mark.parametrize("limit", [None, 2])
def test_the_density_with_assignments_summed_out_and_its_gradient(limit):
    bags, rng = leaning_bags(5), np.random.default_rng(0)
    prior = Hyperprior.of([pd.RangeIndex(24)], DEFAULT_BASE, DEFAULT_CONCENTRATION)
    problem = Pools(sparse.csr_array(bags * 1.0), prior.layout), prior, PartitionPrior(0.5, limit)
    glide = Glide(*problem, Search(*problem, rng).up_to(2)[1], rng)
    rows, log_orderings = glide.centre + rng.normal(0, 0.3, (4, 2, 25)), gammaln(26) - gammaln(bags + 1).sum(axis=1)
    log_rest = rng.normal(-75, 2, (4, 8))

    def log_density(kinds, rest):
        shapes, weight = np.exp(kinds[:, :-1]), np.exp(kinds[:, -1])
        fits = np.array([stats.dirichlet_multinomial.logpmf(bags, each, 25) - log_orderings for each in shapes])
        base = shapes / shapes.sum(axis=1, keepdims=True)
        spread = (shapes.sum(axis=1) * np.mean(base * (1 - base), axis=1)) ** -0.5
        of_values = np.log(base).sum() + np.log(stats.t.pdf(spread, 3) * spread).sum()
        of_weights = -weight.sum() + (np.log(weight).sum() if limit else 0)
        return np.log(weight @ np.exp(fits) + np.exp(rest)).sum() + of_values + of_weights

    loss, gradient = glide._loss(rows, log_rest)
    assert np.ptp(loss + list(map(log_density, rows, log_rest))) < 1e-3
    numerical = optimize.approx_fprime(rows[0].ravel(), lambda x: log_density(x.reshape(2, 25), log_rest[0]), 1e-6)
    np.testing.assert_allclose(-gradient[0], numerical, atol=1e-3)


def test_chains_start_apart_and_fail_unless_they_can_cross(monkeypatch):
    counts = simulate.bags(30, 60, seed=0, kinds=2, size=400)[0]
    model = hb.DirichletMultinomial(kinds=2, n_draws=2000, random_state=1)
    monkeypatch.setattr("hbstan.pooling.kinds.sampler._NEAR_TIE", np.inf)
    monkeypatch.setattr("hbstan.pooling.kinds.chains.sweeps_between_splits", lambda groups: 10**9)
    assert model.fit(counts).n_kinds().to_dict() == {2: 1}
    monkeypatch.setattr("hbstan.pooling.kinds.chains._MOST_JUMPS", 0)
    monkeypatch.setattr("hbstan.pooling.kinds.split_merge.SplitMerge.step", lambda *_: None)
    monkeypatch.setattr("hbstan.mcmc.sampling._MOST_THINNING", 1)
    with pytest.warns(hb.ConvergenceWarning):
        model.fit(counts)
    assert model.diagnostics().table.loc["number of kinds", "r_hat"] > 1.1


def test_a_point_estimate_is_the_posterior_mode():
    counts = simulate.bags(80, 4, seed=3, kinds=2, size=30)[0]
    model = hb.DirichletMultinomial(kinds=2, **POINT | PRIOR).fit(counts)
    totals = counts.sum(axis=1)

    def log_likelihood(x):
        weights = np.log(softmax([0, x[8]]))
        kinds = [stats.dirichlet_multinomial.logpmf(counts, shapes, totals) for shapes in np.exp(x[:8]).reshape(2, 4)]
        return logsumexp(kinds + weights[:, None], axis=0).sum()

    def loss(x):
        log_shapes = x[:8].reshape(2, 4)
        log_concentration = logsumexp(log_shapes, axis=1)
        of_base = (log_shapes - log_concentration[:, None]).sum()
        return -log_likelihood(x) - of_base - stats.norm.logpdf(log_concentration, 3, 1).sum()

    posterior = model.to_arviz()["posterior"]
    shapes = (posterior["base"] * posterior["concentration"]).to_numpy()[0, 0]
    share = (model.partition() == 2).mean()
    ours = np.append(np.log(shapes), np.log(share / (1 - share)))
    assert loss(ours) - optimize.minimize(loss, ours).fun < 0.1
    assert model.compare_kinds(2).loc[2, "log_likelihood"] == pytest.approx(log_likelihood(ours), abs=0.3)


@pytest.mark.parametrize("kinds", [3, "learn"])
def test_a_point_estimate_finds_planted_kinds_and_claims_no_certainty(kinds, tmp_path):
    rng, kind = np.random.default_rng(2), np.arange(150) % 3
    shapes = np.where(np.arange(30) % 3 == kind[:, None], 3, 0.3)
    counts = rng.multinomial(300, [rng.dirichlet(each) for each in shapes])
    model = hb.DirichletMultinomial(kinds=kinds, **POINT).fit(counts[:120])
    model.save(tmp_path / "kinds.hbstan")
    model = hb.load(tmp_path / "kinds.hbstan")
    found = np.append(model.partition(), model.predict_kind(counts[120:]).idxmax(axis=1))
    assert len(set(zip(found, kind))) == len(set(found)) == 3
    assert model.contrast_kinds(1, 2)["lower"].isna().all()
    assert "point estimates" in str(model.diagnostics())
    for method in (model.n_kinds, model.same_kind, model.partitions):
        with pytest.raises(hb.OptionError, match="point estimate"):
            method()
    model.report(tmp_path / "kinds.html")
    assert "representative partition" in (tmp_path / "kinds.html").read_text()


def test_the_comparison_of_numbers_of_kinds_is_near_the_exact_evidence():
    bags = leaning_bags(5)
    table = hb.DirichletMultinomial(**POINT | PRIOR).fit(bags).compare_kinds(2)
    orderings = (gammaln(bags.sum(axis=1) + 1) - gammaln(bags + 1).sum(axis=1)).sum()
    exact = [logsumexp(enumerated(bags, limit)[1]) + orderings for limit in (1, 2)]
    # Stirling's formula is out by up to 0.08 for each of a kind's 24 levels.
    assert table["log_evidence"].tolist() == pytest.approx(exact, abs=2)
    assert table["behind_best"].idxmin() == 2


def test_strays_do_not_make_kinds_of_the_representative_partition():
    partition = np.repeat([0, 1, 2, 3], [98, 98, 2, 2])
    draws = np.tile(partition, (10, 1))
    draws[1:, 196:198] = 1
    assert np.bincount(without_fleeting(draws, partition, 0.02)).tolist() == [98, 100, 2]
