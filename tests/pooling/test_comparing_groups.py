import numpy as np
import pandas as pd
import pytest
import simulate
from exact import RateGrid, assert_within_error
from fitted import REGIONS
from rate_tables import counts, fit
from scipy import stats
from scipy.special import expit, logit, softmax

import hbstan as hb
from hbstan import priors

COLUMNS = {"successes": "successes", "trials": "trials"}


def test_nested_agrees_with_quadrature():
    data = pd.DataFrame(
        {
            "state": list("aaabbb"),
            "county": list("xyzxyw"),
            "successes": [1, 4, 0, 9, 14, 6],
            "trials": [20, 30, 5, 25, 40, 10],
        }
    )
    model = hb.HierarchicalBeta(base=priors.Beta(2, 4), concentration=priors.LogNormal(2.5, 0.8), random_state=1)
    model.fit(data, group=["state", "county"], **COLUMNS)
    base, log_c, x = (np.arange(60) + 0.5) / 60, np.linspace(-1, 6, 36), np.linspace(-12, 8, 250)
    rate, c = expit(x), np.exp(log_c)
    # Shapes at a concentration of 1 at the base, as (base, rate): the spread is shared, not the concentration.
    variance = (base * (1 - base))[:, None]
    a, b = (variance / (1 - rate))[..., None] * c, (variance / rate)[..., None] * c
    upper = stats.beta.pdf(rate, np.outer(base, c)[..., None], np.outer(1 - base, c)[..., None]) * rate * (1 - rate)
    lower = np.array([stats.betabinom.pmf(y, n, a, b) for y, n in data[["successes", "trials"]].to_numpy()])
    first, second = lower[:3].prod(axis=0), lower[3:].prod(axis=0)
    prior = stats.norm.pdf(log_c, 2.5, 0.8)
    rest = stats.beta.pdf(base, 2, 4)[:, None, None] * prior[:, None] * prior * (upper @ second)
    joint = rest * (upper @ first)
    posterior = model.to_arviz()["posterior"]
    assert_within_error(posterior["base"], joint.sum(axis=(1, 2)) @ base / joint.sum())
    assert_within_error(np.log(posterior["concentration"][..., 0]), joint.sum(axis=(0, 2)) @ log_c / joint.sum())
    assert_within_error(np.log(posterior["concentration"][..., 1]), joint.sum(axis=(0, 1)) @ log_c / joint.sum())
    state = (rest * (upper @ (first * rate[:, None]))).sum() / joint.sum()
    assert_within_error(model.draws([("a", "new")], allow_new=True).iloc[:, 0], state)
    assert model.predict([("a", "new")], allow_new=True).item() == pytest.approx(model.summary(by="state")["mean"]["a"])
    assert_within_error(model.draws([("new", "x")], allow_new=True).iloc[:, 0], posterior["base"].mean().item())
    assert len(model.summary()) == 6


def test_covariate_and_offset_agree_with_quadrature():
    y, n, x = REGIONS[["deaths", "operations", "teaching"]].to_numpy().T
    expected = REGIONS["expected"].to_numpy()
    model = hb.HierarchicalBeta(base=priors.Beta(1, 1), concentration=priors.LogNormal(4, 1), scale=1, random_state=1)
    model.fit(
        REGIONS, group="hospital", successes="deaths", trials="operations", covariates="teaching", expected="expected"
    )
    a, b, log_c = (
        each.ravel()
        for each in np.meshgrid(np.linspace(-3.8, -1, 45), np.linspace(-1.2, 1.2, 45), np.linspace(0.5, 8.5, 33))
    )
    mean = expit(
        a + np.outer((x - x.mean()) / x.std(), b) + (logit(expected / n) - logit(expected.sum() / n.sum()))[:, None]
    )
    c = np.exp(log_c) * expit(a) * expit(-a) / (mean * (1 - mean))
    density = stats.betabinom.logpmf(y[:, None], n[:, None], mean * c, (1 - mean) * c).sum(axis=0)
    weight = softmax(density + stats.logistic.logpdf(a) + stats.norm.logpdf(b) + stats.norm.logpdf(log_c, 4))
    assert_within_error(model.to_arviz()["posterior"]["coef"][..., 0], weight @ b / x.std())
    rate = weight @ ((mean[0] * c[0] + y[0]) / (c[0] + n[0]))
    assert_within_error(model.draws("A")["A"], rate)
    row = model.summary().loc["A"]
    assert row["ratio"] == pytest.approx(row["mean"] * n[0] / expected[0])
    assert logit(row["adjusted"]) - logit(row["mean"]) == pytest.approx(logit(expected.sum() / n.sum()) - logit(0.05))


@pytest.mark.slow
def test_intervals_cover_at_every_tier():
    data = simulate.nested_rates(300, 6, seed=0, slope=0.4)
    model = hb.HierarchicalBeta(random_state=1).fit(data, group=["state", "county"], covariates="x", **COLUMNS)
    for truth, by in ((data["rate"], None), (data.groupby("state")["state_rate"].first(), "state")):
        table = model.summary(by=by, interval=0.9)
        covered = (table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy())
        assert covered.mean() == pytest.approx(0.9, abs=4 * 0.3 / np.sqrt(len(truth)))


def test_three_tiers():
    data = simulate.nested_rates(12, 8, seed=1).assign(region=lambda table: table["state"] // 4)
    model = hb.HierarchicalBeta(random_state=1).fit(data, group=["region", "state", "county"], **COLUMNS)
    assert model.summary(by="state")["trials"].tolist() == data.groupby("state")["trials"].sum().tolist()
    assert model.population().filter(like="spread", axis=0).shape == (3, 3)


def test_structure_errors():
    columns = {"group": "region", "successes": "deaths", "trials": "operations"}
    with pytest.raises(hb.DataError, match="'teaching' has the values .* group 'n'"):
        hb.HierarchicalBeta().fit(REGIONS, covariates="teaching", **columns)
    for not_a_count in (0, 0.07):
        with pytest.raises(hb.DataError, match="expected count"):
            hb.HierarchicalBeta().fit(REGIONS.assign(expected=not_a_count), expected="expected", **columns)


@pytest.mark.parametrize(("pseudocounts", "expected"), [(0.5, 0.742), (1, 0.632)])
def test_probability_of_being_best(pseudocounts, expected):
    """The expected values integrate one Beta's density against the other's distribution function."""
    model = fit([461, 0], [1172, 1], pseudocounts=pseudocounts)
    assert model.best(higher_is_better=True)["probability"][0] == pytest.approx(expected, abs=0.004)
    assert model.best(higher_is_better=False)["probability"][1] == pytest.approx(expected, abs=0.004)
    assert model.difference(0, 1)["p_higher"].item() == pytest.approx(expected, abs=0.005)
    assert model.ranks(higher_is_better=True)["rank"][0] == pytest.approx(2 - expected, abs=0.032)
    with pytest.raises(TypeError, match="higher_is_better"):
        model.best()


def test_thresholds_lifts_and_losses():
    model = fit([30, 45], [200, 210], pseudocounts=1)
    first, second = stats.beta(31, 171), stats.beta(46, 166)
    assert model.exceedance(0.2)["probability"].tolist() == pytest.approx([first.sf(0.2), second.sf(0.2)], abs=2e-4)
    within = first.expect(lambda rate: second.cdf(1.1 * rate) - second.cdf(0.9 * rate))
    assert model.lift(1, 0, equivalence=0.1)["p_equivalent"].item() == pytest.approx(within, abs=0.004)
    loss = model.best(higher_is_better=True)["expected_loss"]
    assert loss[0] - loss[1] == pytest.approx(second.mean() - first.mean(), abs=3e-4)


def test_leave_one_out_is_close_to_exact_refits(fitted):
    successes, trials = counts("surgical")
    grid, table = RateGrid(successes, trials), fitted("rates").outliers().join(fitted("rates").loo()["elpd"])
    for row in range(len(trials)):
        assert table["elpd"].iloc[row] == pytest.approx(
            np.log(grid.mean(np.exp(grid.each[row]), without=row)), abs=0.15
        )
    upper = 1 - grid.mean(stats.betabinom.pmf(np.arange(31)[:, None, None], 215, grid.a, grid.b).sum(axis=0), without=7)
    assert table["p_value"]["H"] == pytest.approx(2 * upper, rel=0.2)
    assert not table["outlier"].any() and table["reliable"].all()


def test_outliers_keep_their_false_discovery_rate():
    false_shares, found = [], 0
    for seed in range(25):
        data = simulate.rates(300, seed)
        data.loc[:3, ["successes", "trials"]] = 160, 200
        flagged = fit(data["successes"], data["trials"]).outliers(0.1, max_refits=0)["outlier"]
        false_shares.append(flagged[4:].sum() / max(flagged.sum(), 1))
        found += flagged[:4].sum()
    assert np.mean(false_shares) < 0.1 and found > 90


def test_a_group_with_no_events_can_be_an_outlier():
    table = fit([0, *[98, 105, 93, 110] * 5], 1000).outliers()
    assert table["direction"].tolist() == ["low", *[""] * 20]


def test_funnel_limits():
    limits = fit([3], [10], pseudocounts=(20, 80)).funnel_limits([400]).iloc[0] * 400
    for kind, exact in (("binomial", stats.binom(400, 0.2)), ("overdispersed", stats.betabinom(400, 20, 80))):
        ours = limits[[f"{kind}_{end}" for end in ("lower_99.8", "lower_95", "upper_95", "upper_99.8")]]
        assert ours.tolist() == pytest.approx(exact.ppf([0.001, 0.025, 0.975, 0.999]), abs=0.51)


def test_pooling_comparison_agrees_with_arviz():
    from arviz_stats import compare, loo

    options = {"partial pooling": {}, "complete pooling": {"concentration": np.inf}, "no pooling": {"pseudocounts": 1}}
    models = {name: fit(*counts("rats"), **each) for name, each in options.items()}
    trees = {name: model.to_arviz(log_likelihood=True) for name, model in models.items()}
    theirs = compare(trees)
    ours = models["partial pooling"].compare_pooling()
    assert ours.index.tolist() == theirs.index.tolist() == list(options)
    np.testing.assert_allclose(ours["elpd"], [loo(tree).elpd for tree in trees.values()], atol=0.3)


def test_leave_one_out_is_arvizs(fitted):
    from arviz_stats import loo

    ours, theirs = (
        fitted("rates").loo(max_refits=0),
        loo(fitted("rates").to_arviz(log_likelihood=True), pointwise=True, reff=1),
    )
    np.testing.assert_allclose(ours["pareto_k"], theirs.pareto_k, atol=1e-6)
    np.testing.assert_allclose(ours["elpd"], theirs.elpd_i, atol=1e-6)


def test_checks_notice_a_wrong_model(fitted):
    assert fitted("rates").check()["p_value"].between(0.01, 0.99).all()
    assert fit(*counts("rats"), concentration=np.inf).check()["p_value"]["sd of raw rates"] < 0.01
    shifts = fitted("rates").sensitivity({"none": {"pseudocounts": 1}})["largest_shift"]
    assert shifts["in force"] == 0 and shifts["none"] > 1


def test_nested_groups_before_the_data():
    columns = {"group": ["region", "hospital"], "successes": "deaths", "trials": "operations"}
    assert hb.HierarchicalBeta(method="prior").fit(REGIONS, **columns, covariates="teaching").diagnostics().ok
    model = hb.HierarchicalBeta(method="prior", base=0.2, concentration=priors.Gamma(3, 1), random_state=1)
    first, sibling, other = model.fit(REGIONS, **columns).draws([("n", "A"), ("n", "B"), ("e", "L")]).to_numpy().T - 0.2
    shared = stats.gamma(3).expect(lambda concentration: 1 / (1 + concentration))
    assert_within_error(first, 0)
    assert_within_error(first**2, 0.16 * (1 - (1 - shared) ** 2))
    assert_within_error(first * sibling, 0.16 * shared)
    assert_within_error(first * other, 0)


@pytest.mark.filterwarnings("ignore::hbstan.ConvergenceWarning")
def test_a_refit_that_fails_its_checks_is_not_reliable():
    data = [0, *[500] * 7], 1000
    assert not fit(*data).loo(max_refits=0)["reliable"][0] and fit(*data).loo()["reliable"][0]
    short = fit(*data, n_draws=200)
    assert not short.loo()["reliable"][0]
