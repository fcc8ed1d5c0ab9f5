"""Evidence against quadrature and closed forms, within four and a half of its own standard errors."""

import numpy as np
import pandas as pd
import pytest
import simulate
from exact import RateGrid, log_two_level_evidence
from scipy import stats
from scipy.special import expit, gammaln, log_expit, logsumexp

import hbstan as hb
from hbstan import priors

RATS, RAT_COLUMNS = hb.example("rats"), {"group": "study", "successes": "tumours", "trials": "rats"}
SCHOOLS, SCHOOL_COLUMNS = hb.example("schools"), {"group": "school", "estimate": "effect", "se": "se"}
PUMPS, PUMP_COLUMNS = hb.example("pumps"), {"group": "pump", "events": "failures", "exposure": "thousand_hours"}
BAGS = np.array([[9, 1], [2, 7], [5, 5], [0, 6], [8, 0], [1, 3]])
PAPER = {"concentration": priors.Exponential(1), "random_state": 1}


def assert_evidence(model, expected):
    estimate, se = model.log_evidence()
    assert se < 0.05 and estimate == pytest.approx(expected, abs=4.5 * se + 1e-3)


def rats_by_quadrature():
    grid = RateGrid(RATS["tumours"].to_numpy(), RATS["rats"].to_numpy())
    # The grid's prior lacks a half-t's factor of 2 and the spread's Jacobian of 1 / 2, which cancel.
    return logsumexp(grid.log_prior + grid.each.sum(axis=0)) + np.log(0.03 * 0.08)


def test_rates_and_that_the_stated_error_is_the_real_one():
    results = pd.DataFrame(
        [hb.HierarchicalBeta(random_state=seed).fit(RATS, **RAT_COLUMNS).log_evidence() for seed in range(20)]
    )
    scores = (results["estimate"] - rats_by_quadrature()) / results["se"]
    assert stats.chi2.ppf(1e-4, 20) < (scores**2).sum() < stats.chi2.ppf(1 - 1e-4, 20)


def test_fixed_priors_are_exact():
    evidence = hb.HierarchicalBeta(pseudocounts=(2, 9)).fit(RATS, **RAT_COLUMNS).log_evidence()
    assert evidence.tolist() == pytest.approx([stats.betabinom.logpmf(RATS["tumours"], RATS["rats"], 2, 9).sum(), 0])
    counts = np.random.default_rng(0).poisson(4, (5, 3))
    expected = stats.dirichlet_multinomial.logpmf(counts, [0.5] * 3, counts.sum(axis=1)).sum()
    assert hb.DirichletMultinomial(pseudocounts=0.5).fit(counts).log_evidence().tolist() == pytest.approx([expected, 0])


def test_rates_with_a_covariate():
    table = RATS[:25].assign(x=stats.zscore(np.arange(25)))
    model = hb.HierarchicalBeta(base=0.1, concentration=priors.Spread(priors.HalfNormal(1)), scale=0.7, random_state=1)
    coef, spread = np.linspace(-3, 3, 301)[:, None, None], np.arange(0.005, 4, 0.01)[:, None]
    mean = expit(np.log(1 / 9) + coef * table["x"].to_numpy())
    size = 1 / (spread**2 * mean * (1 - mean))
    density = stats.betabinom.logpmf(table["tumours"], table["rats"], mean * size, (1 - mean) * size).sum(axis=2)
    density += stats.norm.logpdf(coef[..., 0], 0, 0.7) + stats.halfnorm.logpdf(spread[:, 0])
    assert_evidence(model.fit(table, **RAT_COLUMNS, covariates="x"), logsumexp(density) + np.log(0.02 * 0.01))


def schools(scale):
    return hb.HierarchicalNormal(base=priors.Normal(0, 10), scale=scale, random_state=1).fit(SCHOOLS, **SCHOOL_COLUMNS)


def schools_given(scale):
    return stats.multivariate_normal.logpdf(SCHOOLS["effect"], cov=100 + np.diag(SCHOOLS["se"] ** 2 + scale**2))


def test_means():
    assert_evidence(schools(0), schools_given(0))
    density = [schools_given(scale) + stats.halfnorm.logpdf(scale, 0, 5) for scale in np.arange(0.05, 40, 0.1)]
    assert_evidence(schools(priors.HalfNormal(5)), logsumexp(density) + np.log(0.1))


def test_events():
    model = hb.HierarchicalPoisson(base=priors.LogNormal(0, 1), concentration=priors.Gamma(2, 1), random_state=1)
    log_base, log_size = np.meshgrid(np.arange(-5, 5, 0.04), np.arange(-7, 4, 0.04))
    base, size = np.exp(log_base), np.exp(log_size)
    density = stats.norm.logpdf(log_base) + stats.gamma.logpdf(size, 2) + log_size
    for events, exposure in PUMPS[["failures", "thousand_hours"]].to_numpy():
        density += stats.nbinom.logpmf(events, base * size, size / (size + exposure))
    assert_evidence(model.fit(PUMPS, **PUMP_COLUMNS), logsumexp(density) + 2 * np.log(0.04))


def test_bags_of_known_kinds():
    table = pd.DataFrame(BAGS, columns=["black", "white"]).assign(bag=range(6), kind=list("aaabbb"))
    orderings = (gammaln(BAGS.sum(axis=1) + 1) - gammaln(BAGS + 1).sum(axis=1)).sum()
    assert_evidence(hb.DirichletMultinomial(**PAPER).fit(BAGS), log_two_level_evidence(BAGS) + orderings)
    expected = log_two_level_evidence(BAGS[:3]) + log_two_level_evidence(BAGS[3:]) + orderings
    assert_evidence(hb.DirichletMultinomial(**PAPER).fit(table, group="bag", kind="kind"), expected)


def test_objects_and_naive_bayes():
    group, colour = np.divmod(np.arange(12).repeat(BAGS.ravel()), 2)
    objects = pd.DataFrame({"group": group, "colour": colour.astype(str), "shape": (group % 2).astype(str)})
    expected = log_two_level_evidence(BAGS) + log_two_level_evidence(pd.crosstab(group, group % 2).to_numpy())
    assert_evidence(hb.Overhypothesis(**PAPER).fit(objects, group="group"), expected)
    of_classes = gammaln(6) - gammaln(6 + len(objects)) + gammaln(1 + BAGS.sum(axis=1)).sum()
    assert_evidence(hb.NaiveBayes(**PAPER).fit(objects, "group"), expected + of_classes)


@pytest.mark.parametrize("scale", [0.8, priors.HalfNormal(1)])
def test_softmax(scale):
    rng = np.random.default_rng(0)
    x = stats.zscore(rng.normal(size=60))
    y = rng.logistic(x) > 0
    intercept, slope = np.arange(-4, 4, 0.05)[:, None], np.arange(-3, 6, 0.02)
    density = sum(log_expit((2 * own - 1) * (intercept + slope * value)) for value, own in zip(x, y))
    scales = np.array([[scale]]) if scale == 0.8 else stats.halfnorm.ppf(np.arange(0.0005, 1, 0.001))[:, None]
    density += np.log(stats.norm.pdf(slope, 0, scales * 2**0.5).mean(axis=0)) + stats.norm.logpdf(
        intercept, 0, 100 * 2**0.5
    )
    assert_evidence(
        hb.SoftmaxRegression(scale=scale, random_state=1).fit(x[:, None], y), logsumexp(density) + np.log(0.001)
    )


def test_softmax_under_the_narrowed_prior_is_an_average_over_fixed_scales():
    X, y = simulate.softmax(150, 9, 3, seed=0)
    scales = np.arange(0.08, 1.3, 0.08)
    fixed = pd.DataFrame([hb.SoftmaxRegression(scale=each, random_state=1).fit(X, y).log_evidence() for each in scales])
    expected = logsumexp(fixed["estimate"] + stats.halfnorm.logpdf(scales, 0, 5 / 3)) + np.log(0.08)
    estimate, se = hb.SoftmaxRegression(random_state=1).fit(X, y).log_evidence()
    assert estimate == pytest.approx(expected, abs=4.5 * np.hypot(se, fixed["se"].max()))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("events", "Give base= from"),
        ("means", "base= and scale="),
        ("structured", "nested groups"),
        ("kinds", "learnt kinds"),
        ("discovery", "discovered categories"),
        ("sparse_softmax", "never for words"),
        ("neural", "NeuralClassifier"),
    ],
)
def test_undefined_evidence_is_refused(name, reason, fitted):
    with pytest.raises(hb.OptionError, match=reason):
        fitted(name).log_evidence()


def test_unreliable_evidence_is_refused(fitted):
    for options, reason in (
        ({"method": "empirical_bayes"}, "needs draws"),
        ({"prior": priors.BetaConjugate(0.1, 0.6, 1)}, "constant"),
    ):
        with pytest.raises(hb.OptionError, match=reason):
            hb.HierarchicalBeta(**options, random_state=1).fit(RATS, **RAT_COLUMNS).log_evidence()
    with pytest.raises(hb.OptionError, match="too few for 400 parameters"):
        hb.DirichletMultinomial(random_state=1).fit(simulate.bags(30, 400, 0)[0]).log_evidence()
    with pytest.warns(hb.ConvergenceWarning):
        short = hb.HierarchicalBeta(n_draws=40).fit(RATS, **RAT_COLUMNS)
    with pytest.raises(hb.OptionError, match="failed its checks"):
        short.log_evidence()


def test_compare():
    models = {"pooled": schools(0), "apart": schools(30)}
    table = hb.compare(models)
    assert table.index.tolist() == ["pooled", "apart"] and not table["unreliable"].any()
    assert table.loc["pooled", "probability"] == pytest.approx(expit(schools_given(0) - schools_given(30)), abs=1e-3)
    assert table.loc["apart", "elpd"] == pytest.approx(models["apart"].loo()["elpd"].sum())
    table = hb.compare(models | {"default": hb.HierarchicalNormal(random_state=1).fit(SCHOOLS[::-1], **SCHOOL_COLUMNS)})
    assert "probability" not in table and "same data" in table.loc["default", "no_evidence"]


def test_compare_by_rows_and_bags():
    X, y = simulate.softmax(300, 3, 3, seed=0)
    models = {size: hb.SoftmaxRegression(random_state=1).fit(X[:, :size], y) for size in (1, 3)}
    table = hb.compare(models)
    assert table.index[0] == 3 and table.loc[3, "probability"] > 0.99
    assert -table.loc[3, "elpd"] / 300 == pytest.approx(models[3].held_out_.scores["log loss"].item(), abs=0.005)
    bags = {
        "learnt": hb.DirichletMultinomial(random_state=1).fit(BAGS),
        "even": hb.DirichletMultinomial(pseudocounts=50).fit(BAGS),
    }
    expected = stats.dirichlet_multinomial.logpmf(BAGS, [50, 50], BAGS.sum(axis=1)).sum()
    assert hb.compare(bags).loc["even", ["elpd", "log_evidence"]].tolist() == pytest.approx([expected] * 2)


def test_models_of_different_data_are_refused(fitted):
    rats = hb.HierarchicalBeta(pseudocounts=(2, 9)).fit(RATS, **RAT_COLUMNS)
    others = [
        hb.HierarchicalBeta(pseudocounts=(2, 9)).fit(data, **RAT_COLUMNS)
        for data in (RATS[1:], RATS.assign(rats=RATS["rats"] + (RATS.index == 3)))
    ]
    for other in (*others, fitted("counts"), fitted("softmax"), fitted("multilevel")):
        with pytest.raises(hb.DataError, match="different data"):
            hb.compare({"rats": rats, "other": other})
    assert hb.compare({"a": fitted("multilevel"), "b": fitted("multilevel")})["difference"].tolist() == [0, 0]
    for models in ([rats, rats], {"rats": rats}, {"rats": rats, "text": fitted("ngram")}):
        with pytest.raises(hb.OptionError):
            hb.compare(models)
