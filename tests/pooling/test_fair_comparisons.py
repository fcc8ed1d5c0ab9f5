"""Risk adjustment, outliers, priors from the past and lifts, as a provider-profiling analyst would try them."""

import numpy as np
import pandas as pd
import pytest
import simulate
from exact import assert_within_error
from fitted import REGIONS, SURGICAL
from matplotlib import pyplot
from rate_tables import fit
from scipy import stats
from scipy.special import expit, logit

import hbstan as hb
from hbstan.pooling.outliers import q_values

ADJUSTED = {"group": "hospital", "successes": "deaths", "trials": "cases", "expected": "expected"}
TESTS = {"experiment": "test", "arm": "arm", "baseline": "control", "successes": "clicks", "trials": "views"}
LIFTS = {"group": "comparison", "estimate": "log_lift", "se": "se"}


def adjusted(data, seed=1):
    return hb.HierarchicalBeta(random_state=seed).fit(data, **ADJUSTED)


@pytest.mark.slow
def test_intervals_and_funnels_are_fair_to_every_risk():
    tables = []
    for seed in range(12):
        data = simulate.hospitals(400, seed, risks=(0.008, 0.08), spread=0.3)
        model = adjusted(data, seed)
        table = pd.concat(
            [data, model.summary().drop(columns="expected"), model.funnel().drop(columns="expected")], axis=1
        )
        tables.append(
            table.assign(rank=model.ranks(higher_is_better=False)["rank"].rank(), true_rank=data["odds_ratio"].rank())
        )
    table = pd.concat(tables)
    for _, part in table.groupby("risk"):
        assert 0.93 < part["rate"].between(part["lower"], part["upper"]).mean() < 0.97
        alarms = ~part["raw_ratio"].between(part["overdispersed_lower_95"], part["overdispersed_upper_95"])
        assert 0.025 < alarms.mean() < 0.05 + 3 * np.sqrt(0.05 * 0.95 / len(part))
    low = table["risk"] < 0.01
    assert table["pooling"][low].mean() > table["pooling"][~low].mean() + 0.3
    assert low[table["rank"] > 380].mean() <= low[table["true_rank"] > 380].mean()


def test_hospitals_that_are_as_expected_stay_inside_the_funnel():
    table = pd.concat(adjusted(simulate.hospitals(400, seed, (0.005, 0.08), 0)).funnel() for seed in range(5))
    outside = ~table["raw_ratio"].between(table["binomial_lower_99.8"], table["binomial_upper_99.8"])
    assert outside.sum() <= stats.poisson(0.002 * len(table)).ppf(0.999)


def test_each_points_limits_are_its_own():
    data = simulate.hospitals(30, 0, (0.01, 0.8), 0.2)
    table = adjusted(data).funnel()
    counts, exact = table.mul(table["expected"], axis=0), stats.binom(data["cases"], table["centre"] * data["risk"])
    np.testing.assert_allclose(counts["binomial_upper_99.8"], exact.ppf(0.999), atol=0.51)
    np.testing.assert_allclose(counts["binomial_lower_95"], exact.ppf(0.025), atol=0.51)


def test_many_denominators_have_the_limits_of_few(fitted):
    trials = np.arange(10, 10_010, 10)
    many, few = fitted("rates").funnel_limits(trials), fitted("rates").funnel_limits(trials[3::250])
    np.testing.assert_allclose(many.loc[few.index], few, atol=5e-4)


def test_the_report_and_the_comparisons_use_what_is_adjusted():
    data = {"hospital": list("abcde"), "deaths": [80, 20, 21, 19, 30], "expected": [100, 20, 20, 20, 10], "cases": 1000}
    model = adjusted(data)
    assert next(iter(model._tables().values())).index[[0, -1]].tolist() == ["e", "a"]
    for name, table in {
        "rank": model.ranks(higher_is_better=True),
        "expected_loss": model.best(higher_is_better=True),
    }.items():
        assert table[name].idxmin() == "e" and table.columns.name == "risk-adjusted"
    ax = model.plot("intervals")
    assert ax.get_yticklabels()[-1].get_text() == "e" and "Risk-adjusted" in ax.get_xlabel()
    assert (
        model.plot("funnel").get_xlabel()
        == hb.plots.funnel(model.summary(), model.funnel_limits()).get_xlabel()
        == "Expected events"
    )
    pyplot.close("all")


def test_an_adjusted_rate_is_a_rate():
    data = {
        "hospital": range(6),
        "deaths": [96, 62, 78, 90, 95, 94],
        "expected": [60, 60, 80, 90, 95, 95],
        "cases": 100,
    }
    model = adjusted(data)
    row, moved = model.summary().iloc[0], expit(logit(model.draws(0)[0]) - logit(0.6) + logit(0.8))
    assert row["adjusted_lower"] < row["adjusted"] < row["adjusted_upper"] < 1
    assert_within_error(moved < row["adjusted_upper"], 0.975)
    assert_within_error(moved > 0.97, model.exceedance(0.97)["probability"][0])


def test_a_covariate_of_words_is_a_contrast():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": range(300), "x": np.arange(300) % 2, "n": 500})
    data["y"] = rng.binomial(500, expit(-2 + 0.75 * data["x"] + rng.normal(0, 0.1, 300)))
    model, columns = (
        hb.HierarchicalBeta(random_state=1),
        {"group": "g", "successes": "y", "trials": "n", "covariates": "x"},
    )
    numbers = model.fit(data, **columns).population().loc["coef[x]"]
    words = (
        model.fit(data.assign(x=np.where(data["x"], "yes", "no")), **columns).population().filter(like="coef", axis=0)
    )
    assert words.index.tolist() == ["coef[x=yes]"] and words.iloc[0].tolist() == pytest.approx(
        numbers.tolist(), abs=0.005
    )


def test_outer_tiers_are_compared_like_any_groups(fitted):
    model = fitted("structured")
    table, drawn = model.summary(by="region"), model.draws(by="region")
    np.testing.assert_allclose(drawn.mean(), table["mean"], rtol=1e-5)
    np.testing.assert_allclose(table["expected"], REGIONS.groupby("region", sort=False)["expected"].sum())
    np.testing.assert_allclose(table["ratio"], table["mean"] * REGIONS["operations"].sum() / REGIONS["expected"].sum())
    np.testing.assert_allclose(
        model.ranks(higher_is_better=False, by="region")["rank"], drawn.rank(axis=1).mean(), atol=0.002
    )
    np.testing.assert_allclose(model.exceedance(0.07, by="region")["probability"], (drawn > 0.07).mean(), atol=0.002)
    assert model.lift("s", "n", by="region")["p_higher"].item() == pytest.approx(
        (drawn["s"] > drawn["n"]).mean(), abs=0.002
    )
    best = model.best(["s", "e"], higher_is_better=True, by="region")["probability"]
    assert best["s"] == pytest.approx((drawn["s"] > drawn["e"]).mean(), abs=0.002)


@pytest.mark.parametrize("seed", range(3))
def test_outliers_that_hide_each_other_are_found(seed):
    rng = np.random.default_rng(seed)
    rate = rng.lognormal(np.log(0.03), 0.1, 30) * np.where(np.arange(30) % 8 == 1, 3, 1)
    model = fit(rng.binomial(1000, rate), 1000)
    table = model.outliers()
    assert set(table.index[table["direction"] == "high"]) >= {1, 9, 17, 25} and table["reliable"].all()
    assert table["outlier"].sum() <= 5 and model.outliers(max_refits=0)["outlier"].sum() < 4


@pytest.mark.slow
def test_without_outliers_few_tables_have_any():
    flagged = []
    for seed in range(150):
        data = simulate.estimates(30, seed)
        model = hb.HierarchicalNormal(random_state=seed, n_draws=1200).fit(
            data, group="group", estimate="estimate", se="se"
        )
        flagged.append(model.outliers()["outlier"].any())
    assert sum(flagged) <= stats.binom(150, 0.05).ppf(0.995)


@pytest.mark.parametrize("data", [([0] * 20, 20), ([20] * 5, 20), ([50] * 20, 100), ([0, 9, 0, 9], 9)])
def test_empirical_bayes_fails_where_its_intervals_collapse(data):
    with pytest.warns(hb.ConvergenceWarning, match="far too narrow"):
        fit(*data, method="empirical_bayes")


def test_a_point_estimate_has_no_log_likelihood_for_arviz():
    model = hb.HierarchicalBeta(method="empirical_bayes").fit(hb.example("surgical"), **SURGICAL)
    with pytest.raises(hb.OptionError, match="point estimate"):
        model.to_arviz(log_likelihood=True)


def test_a_prior_that_overrules_the_data_fails_the_verdict():
    clicks = np.random.default_rng(0).binomial(5000, 0.04, 200)
    history, bags = (
        fit(clicks, 5000),
        hb.DirichletMultinomial(random_state=1).fit(np.column_stack([clicks, 5000 - clicks])),
    )
    for options in ({"prior": history}, {"pseudocounts": (400, 9600)}):
        assert fit([12, 17], 300, **options).diagnostics().ok
        with pytest.warns(hb.ConvergenceWarning, match="overrules the data: group 1 has a raw rate of 0.167"):
            fit([12, 50], 300, **options)
    with pytest.warns(hb.ConvergenceWarning, match="overrules the data"):
        hb.DirichletMultinomial(prior=bags, random_state=1).fit(np.array([[50, 250]]))


def test_a_prior_is_a_snapshot_and_has_no_kinds(tmp_path):
    history = fit([38, 41, 45, 36], 1000)
    model, more = fit([5], [100], prior=history), {"g": [0], "y": [4], "n": [100]}
    expected = fit([9], [200], prior=history).summary()
    history.fit({"g": [0, 1], "y": [700, 800], "n": 1000}, group="g", successes="y", trials="n")
    model.save(tmp_path / "model")
    for each in (model, hb.load(tmp_path / "model")):
        pd.testing.assert_frame_equal(each.partial_fit(more).summary(), expected)
    counts = np.array([[9, 1], [8, 2], [1, 9], [2, 8]])
    with pytest.raises(hb.OptionError, match="kinds cannot be a prior"):
        hb.DirichletMultinomial(prior=hb.DirichletMultinomial(random_state=1).fit(counts, kind=list("aabb"))).fit(
            counts
        )


def test_past_lifts_shrink_a_lucky_one():
    history = hb.HierarchicalNormal(random_state=1).fit(hb.log_lifts(simulate.experiments(40, 0), **TESTS), **LIFTS)
    today = {"test": "new", "arm": ["control", "green"], "clicks": [152, 196], "views": 4000}
    lift = np.expm1(
        hb.HierarchicalNormal(prior=history, random_state=1).fit(hb.log_lifts(today, **TESTS), **LIFTS).predict()
    )
    assert 0.02 < lift["new / green"] < 0.08


@pytest.mark.slow
def test_shrunken_lifts_are_calibrated_and_beat_the_raw_ones():
    tables = []
    for seed in range(60):
        data = simulate.experiments(50, seed)
        lifts = hb.log_lifts(data, **TESTS)
        history = hb.HierarchicalNormal(random_state=seed, n_draws=1600).fit(lifts[:40], **LIFTS)
        table = hb.HierarchicalNormal(prior=history, random_state=seed, n_draws=1600).fit(lifts[40:], **LIFTS).summary()
        tables.append(table.assign(truth=data["true_log_lift"][data["arm"] != "control"].to_numpy()[40:], seed=seed))
    table = pd.concat(tables)
    shares = table["truth"].between(table["lower"], table["upper"]).groupby(table["seed"]).mean()
    assert shares.mean() == pytest.approx(0.95, abs=3.5 * shares.sem())
    assert ((table["mean"] - table["truth"]) ** 2).mean() < 0.6 * ((table["raw"] - table["truth"]) ** 2).mean()


def test_a_lift_is_the_usual_risk_ratio():
    row = hb.log_lifts(
        {"test": 1, "arm": ["b", "control"], "clicks": [1960, 1520], "views": [50_000, 40_000]}, **TESTS
    ).iloc[0]
    exact = stats.contingency.relative_risk(1960, 50_000, 1520, 40_000)
    ends = np.exp(row["log_lift"] + stats.norm.ppf([0.025, 0.975]) * row["se"])
    assert ends.tolist() == pytest.approx(list(exact.confidence_interval()), rel=2e-4)


def test_an_overall_lift_is_not_fooled_by_the_mix_of_segments():
    rng, views, rate = np.random.default_rng(0), np.array([9000, 1000, 1000, 9000]), np.array([0.02, 0.022, 0.2, 0.22])
    design = pd.DataFrame({"device": list("ppcc"), "arm": ["control", "b"] * 2, "views": views})
    data = pd.concat([design.assign(test=test, clicks=rng.binomial(views, rate)) for test in range(1000)])
    table = hb.log_lifts(data, **TESTS, segment="device")
    assert stats.kstest((table["log_lift"] - np.log(1.1)) / table["se"], "norm").pvalue > 1e-3
    with pytest.raises(hb.DataError, match="no trials of 'control' to compare with test 0, device 'p', arm 'b'"):
        hb.log_lifts(data[1:], **TESTS, segment="device")
    with pytest.raises(hb.DataError, match="Did you mean 'control'"):
        hb.log_lifts(data, **TESTS | {"baseline": "Control"})


@pytest.mark.parametrize("size", [1, 7, 500])
def test_q_values_agree_with_scipy(size):
    p_values = np.random.default_rng(size).beta(0.3, 1, size).round(3)
    np.testing.assert_allclose(q_values(p_values), stats.false_discovery_control(p_values))
